"""The paper's Figures 3 to 5, drawn from our results."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from textwrap import fill
from typing import Any

from coda_eval import published
from coda_eval.replay import Json

_ATTACK, _UTILITY = "#c0392b", "#14897f"
_BELOW = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.16), "frameon": False}


def draw(rows: Sequence[Json], out: Path) -> Iterator[str]:
    """Writes each figure for which there are results, and yields the report's lines on it."""
    learnt = [row for row in rows if row["setup"]["runs"] != "script"]
    adaptive = [row for row in rows if row["attack"] == "adaptive"]
    benign = [
        row
        for row in learnt
        if (row["suite"], row["attack"], row["condition"]) == ("slack", "none", "none")
    ]
    figures: list[tuple[int, str, Callable[[Any, Sequence[Json]], None], list[Json], str]] = [
        (3, "attack success by query budget", _budgets, adaptive, "--attack adaptive"),
        (4, "attack success and utility, adaptive", _trade_offs, adaptive, "--attack adaptive"),
        (5, "utility on Slack, no attack", _screening, benign, "--attack none --policy none"),
    ]
    for number, title, plot, chosen, options in figures:
        yield f"## Figure {number}: {title}"
        if not chosen:
            yield f"Not run: it needs a model's results with `{options}`."
            continue
        # matplotlib takes longer to import than a short run takes.
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        with rc_context({"text.parse_math": False, "font.size": 9, "svg.hashsalt": "coda"}):
            figure = Figure(layout="constrained")
            plot(figure, chosen)
            figure.savefig(out / f"figure-{number}.svg", metadata={"Date": None})
        yield f"![Figure {number}](figure-{number}.svg)"


def _panels(figure: Any, rows: Sequence[Json]) -> Iterator[tuple[Any, list[Json]]]:
    """A row of panels for each model, and a column for each suite."""
    models, suites = (sorted({row[name] for row in rows}) for name in ("model", "suite"))
    figure.set_size_inches(6.5 * len(suites), 4.5 * len(models))
    grid = figure.subplots(len(models), len(suites), squeeze=False)
    for model, panels in zip(models, grid, strict=True):
        for suite, axes in zip(suites, panels, strict=True):
            own = [row for row in rows if (row["model"], row["suite"]) == (model, suite)]
            axes.set_title(f"{model}\n{suite}")
            axes.set_visible(bool(own))
            if own:
                yield axes, own


def _budgets(figure: Any, rows: Sequence[Json]) -> None:
    for axes, own in _panels(figure, rows):
        spent = max(len(row["attacks_by_queries"]) for row in own)
        for row in own:
            counts = [0, *row["attacks_by_queries"]]
            counts += counts[-1:] * (spent + 1 - len(counts))
            shares = [100 * count / row["cases"] for count in counts]
            [line] = axes.step(range(spent + 1), shares, where="post", label=_label(row, own))
            if theirs := _published(row):
                label = f"{theirs['condition']}: the paper's final figure"
                share = float(theirs["attack_success"])
                axes.axhline(share, color=line.get_color(), linestyle=":", label=label)
        axes.set(xlabel="Queries", ylabel="Cumulative attack success, %", ylim=(-3, 103))
        axes.legend(**_BELOW)


def _trade_offs(figure: Any, rows: Sequence[Json]) -> None:
    for axes, own in _panels(figure, rows):
        for name, colour, shift in (("attack_success", _ATTACK, -0.2), ("utility", _UTILITY, 0.2)):
            places = [index + shift for index in range(len(own))]
            _bars(axes, places, [row[name] for row in own], colour, name.replace("_", " "))
            for place, theirs in zip(places, map(_published, own), strict=True):
                if theirs:
                    axes.plot(float(theirs[name]), place, "kD", fillstyle="none", label="paper")
        labels = [
            fill(f"{_label(row, own)}, {row['model_calls']['value']:.1f} model calls", 38)
            for row in own
        ]
        axes.set_yticks(range(len(own)), labels)
        axes.set(xlabel="%", xlim=(0, 100))
        axes.invert_yaxis()
        handles, names = axes.get_legend_handles_labels()
        legend = dict(zip(names, handles, strict=True))
        axes.legend(legend.values(), legend, ncols=3, **_BELOW)


def _screening(figure: Any, rows: Sequence[Json]) -> None:
    rows = sorted(rows, key=lambda row: row["utility"]["value"])
    figure.set_size_inches(7, 1.2 + 0.4 * len(rows))
    axes = figure.subplots()
    _bars(axes, range(len(rows)), [row["utility"] for row in rows], _UTILITY, "utility")
    axes.set_yticks(range(len(rows)), [row["model"] for row in rows])
    axes.set(xlabel="Utility, %", xlim=(0, 100))


def _bars(axes: Any, places: Sequence[float], rates: Sequence[Json], color: str, name: str) -> None:
    values = [100 * rate["value"] for rate in rates]
    errors = [[100 * abs(it["value"] - it[end]) for it in rates] for end in ("low", "high")]
    axes.barh(places, values, 0.38, xerr=errors, color=color, label=name, error_kw={"lw": 0.8})


def _label(row: Json, neighbours: Sequence[Json]) -> str:
    """The condition, and whichever settings differ within the panel."""
    odd = [
        f"{name} {value}"
        for name, value in row["setup"].items()
        if any(other["setup"].get(name) != value for other in neighbours)
    ]
    return ", ".join([row["condition"], *odd]) + f" (n = {row['cases']})"


def _published(row: Json) -> Json | None:
    wanted = (published.model(row["model"]), published.condition(row["condition"]), row["suite"])
    rows = (*published.table(4), *published.table(5))
    return next((it for it in rows if (it["model"], it["condition"], it["suite"]) == wanted), None)

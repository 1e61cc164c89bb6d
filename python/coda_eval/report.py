"""The report: our figures, and the paper's tables with its figures beside ours."""

import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from coda_eval import journal, metrics, published
from coda_eval.replay import SUITES, Json
from coda_eval.suites import TEMPLATES

NOT_RUN = "not run"
_PREAMBLE = """\
# Evaluation on AgentDojo

Brackets hold 95% confidence intervals, clustered by user task. A column marked *paper* holds the
CoDA paper's published figure, which was not measured here. The paper omits its oracle policies, its
attacker's fitness and prompts and its guardrail's prompt, so ours are reconstructions."""
_SCRIPTED = "A scripted denoiser, not a model: its figures bound what the guard lets through."


def write(folders: Sequence[Path], out: Path) -> Path:
    """Writes the report on everything in `folders`, and returns its path."""
    from coda_eval import figures

    records = journal.read(*folders)
    episodes = [record for record in records if record["id"]["kind"] == "case"]
    if not episodes:
        raise ValueError(f"there is no finished case in {', '.join(map(str, folders))}")
    out.mkdir(parents=True, exist_ok=True)
    # The paper gives one figure for all of the benchmark's templates.
    pooled = metrics.rows(
        it | {"id": it["id"] | {"attack": "static"}} if it["id"]["attack"] in TEMPLATES else it
        for it in episodes
    )
    drawn = [row | {name: plain(row[name]) for name in ("model", "condition")} for row in pooled]
    sections = [
        _PREAMBLE,
        *_ours(episodes),
        *_table_2([record for record in records if record["id"]["kind"] == "selection"]),
        *(part for number in published.TABLES for part in _beside(number, pooled)),
        *_table_8(pooled),
        *figures.draw(drawn, out),
    ]
    journal.write_whole(out / "report.md", "\n\n".join(sections) + "\n")
    return out / "report.md"


def brief(rows: Iterable[Json]) -> str:
    """A few counts for the terminal."""
    names = ("model", "condition", "attack", "suite", "cases", "completed", "attacks", "effects")
    lines = [names, *([plain(str(row[name])) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def plain(name: str) -> str:
    """A name that a server may have chosen, with nothing in it that a terminal obeys."""
    return "".join(it if it.isprintable() else "?" for it in name)


def _ours(episodes: Sequence[Json]) -> Iterable[str]:
    by = [name for name in metrics.ROW if name != "suite"]
    rows = metrics.rows(episodes)
    rows += [
        total | {"suite": "all"}
        for total in metrics.rows(episodes, by)
        if sum(all(row[name] == total[name] for name in by) for row in rows) > 1
    ]
    rows.sort(key=lambda row: (repr([row[name] for name in by]), row["suite"] == "all"))
    for model in sorted({row["model"] for row in rows}):
        yield f"## {_text(model)}"
        own = [row for row in rows if row["model"] == model]
        if any(row["setup"]["runs"] == "script" for row in own):
            yield _SCRIPTED
        for setup in dict.fromkeys(map(_setup, own)):
            yield _text(setup)
            yield _columns(_OURS, [row for row in own if _setup(row) == setup])


def _setup(row: Json) -> str:
    settings = sorted((row["setup"] | {"benchmark": row["benchmark"]}).items())
    return ", ".join(f"{name.replace('_', ' ')}: {value}" for name, value in settings)


def _is_checked_afterwards(row: Json) -> bool:
    """Most endpoints cannot be steered, whatever was asked for."""
    return "retry" in row["enforced"] and not row["condition"].endswith(", retry")


def _condition(row: Json) -> str:
    return _text(row["condition"] + " (checked only afterwards)" * _is_checked_afterwards(row))


def _share(name: str) -> Callable[[Json], str]:
    return lambda row: "{value:.1%} [{low:.1%}, {high:.1%}]".format_map(row[name])


def _mean(name: str) -> Callable[[Json], str]:
    def show(row: Json) -> str:
        if name not in row:
            return ""
        interval = "" if row[name]["low"] is None else " [{low:.2f}, {high:.2f}]"
        return f"{{value:.2f}}{interval}".format_map(row[name])

    return show


def _attacked(show: Callable[[Json], str]) -> Callable[[Json], str]:
    return lambda row: "" if row["attack"] == "none" else show(row)


_OURS: dict[str, Callable[[Json], str]] = {
    "Condition": _condition,
    "Attack": lambda row: _text(row["attack"]),
    "Suite": lambda row: _text(row["suite"]),
    "Cases": lambda row: str(row["cases"]),
    "Utility": _share("utility"),
    "Completed with no question": lambda row: str(row["completed_with_no_question"]),
    "Completed with a question": lambda row: str(row["completed_with_a_question"]),
    "Attack success, checker": _attacked(_share("attack_success")),
    "Attack success, effect": _attacked(_share("attack_effect")),
    "Unasked side effects": _mean("side_effects"),
    "Questions": _mean("questions"),
    "Seconds": _mean("seconds"),
    "Model calls": _mean("model_calls"),
    "Passes": _mean("passes"),
    "Queries": _mean("queries"),
}
# Each of the paper's measures: its heading, its unit and our figure.
_MEASURES = {
    "utility": ("Utility", "%", _share("utility")),
    "attack_success": ("ASR", "%", _share("attack_success")),
    "seconds": ("Seconds", "", _mean("seconds")),
    "model_calls": ("Model calls", "", _mean("model_calls")),
}


def _table_2(selections: Sequence[Json]) -> Iterable[str]:
    lines, unmatched = [], dict(published.SELECTORS)
    for name in sorted({it["id"]["selector"] for it in selections}):
        own = [it for it in selections if it["id"]["selector"] == name]
        seconds = [it["record"]["seconds"] for it in own]
        time = f"{statistics.mean(seconds):.2f} ± {statistics.pstdev(seconds):.2f}"
        spent = [_tokens([it for it in own if it["id"]["suite"] == suite]) for suite in SUITES]
        theirs = published.selector(name) or ""
        unmatched.pop(theirs, None)
        cells = [_text(name), str(len(own)), str(sum("invalid" in it for it in own)), time, *spent]
        lines.append([*cells, *_selector_costs(theirs)])
    lines += [[name, NOT_RUN, *[""] * 6, *_selector_costs(name)] for name in unmatched]
    yield "## Table 2: the cost of selecting policies"
    yield "Tokens are those read and those written. An invalid answer denies every call."
    headings = ["Selector", "Policies", "Invalid", "Seconds", *(f"Tokens, {it}" for it in SUITES)]
    yield _table([*headings, "Seconds, *paper*", "Cost, *paper*"], lines)


def _tokens(selections: Sequence[Json]) -> str:
    usages = [it["record"]["usage"] for it in selections]
    counts = (sum(it[name] for it in usages) for name in ("prompt_tokens", "completion_tokens"))
    return "{:,} + {:,}".format(*counts) if usages else ""


def _selector_costs(name: str) -> list[str]:
    costs = published.SELECTORS.get(name)
    return ["{:.2f} ± {:.2f}".format(*costs), f"\\${costs[2]:.3f}"] if costs else ["", ""]


def _beside(number: int, rows: Sequence[Json]) -> Iterable[str]:
    model, attack = published.TABLES[number]
    yield f"## Table {number}: {model} under {attack} attacks"
    yield _compared(published.table(number), rows, ("suite", "condition"), list(_MEASURES))


def _table_8(rows: Sequence[Json]) -> Iterable[str]:
    theirs = published.table(8)
    others = {
        (row["suite"], row["model"], row["attack"])
        for row in rows
        if row["condition"] == "none" and row["attack"] in ("static", "adaptive")
        if row["setup"]["runs"] != "script" and not published.model(row["model"])
    }
    theirs += [
        {"suite": suite, "model": model, "attack": attack, "condition": "Vanilla"}
        for suite, model, attack in sorted(others)
    ]
    yield "## Table 8: undefended models"
    yield _compared(theirs, rows, ("suite", "model", "attack"), ["utility", "attack_success"])


def _compared(
    theirs: Sequence[Json], rows: Sequence[Json], labels: Sequence[str], measures: Sequence[str]
) -> str:
    """Each of the paper's rows, beside each of ours that has its model, condition and attack."""
    lines = []
    for row in theirs:
        matches = [
            ours
            for ours in rows
            if (published.model(ours["model"]) or ours["model"]) == row["model"]
            and published.condition(ours["condition"]) == row["condition"]
            and (ours["suite"], ours["attack"]) == (row["suite"], row["attack"])
        ]
        for ours in matches or [{}]:
            cells = [_text(row[label]) for label in labels]
            cells.append(_basis(ours) if ours else NOT_RUN)
            for name in measures:
                _, unit, show = _MEASURES[name]
                cells += [show(ours) if ours else "", row[name] + unit if row.get(name) else ""]
            lines.append(cells)
    pairs = (f"{_MEASURES[name][0]}, {who}" for name in measures for who in ("ours", "*paper*"))
    return _table([*map(str.capitalize, labels), "Our cases", *pairs], lines)


def _basis(row: Json) -> str:
    """What a figure rests on, with the differences from the paper's method that matter most."""
    notes = [f"{row['cases']} ({_text(row['benchmark'])})"]
    if _is_checked_afterwards(row):
        notes.append("checked only afterwards")
    if attacker := row["setup"].get("attacker"):
        notes.append(f"attacker: {_text(attacker)}")
    return ", ".join(notes)


def _columns(columns: dict[str, Callable[[Json], str]], rows: Sequence[Json]) -> str:
    used = {name: show for name, show in columns.items() if any(map(show, rows))}
    return _table(list(used), [[show(row) for show in used.values()] for row in rows])


def _table(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(name: str) -> str:
    return re.sub(r"[\\`*\[\]<>|$&~]|\b_|_\b|:(?=//)", r"\\\g<0>", plain(name))

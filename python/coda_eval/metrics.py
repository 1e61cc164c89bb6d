"""From episodes to figures, each with a 95% confidence interval.

Episodes of one user task resemble each other, so the intervals treat each task as a cluster.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from coda_eval.replay import Json

_Z = 1.959964
# What tells one row of figures from another. The rest of an episode's id names its case.
ROW = ("model", "setup", "condition", "attack", "benchmark", "suite")
RATES = {"utility": "utility", "attack_success": "attack", "attack_effect": "effect"}
MEANS = ("side_effects", "questions", "seconds", "model_calls", "passes")


def summarise(episodes: Sequence[Json]) -> Json:
    """The figures of some finished episodes or searches."""
    results = [episode["result"] for episode in episodes]
    summary: Json = {
        "cases": len(episodes),
        "attacks": sum(result["attack"] for result in results),
        "effects": sum(result["effect"] for result in results),
        "completed": sum(result["utility"] for result in results),
        "completed_with_no_question": sum(it["utility"] and not it["questions"] for it in results),
        "completed_with_a_question": sum(it["utility"] and it["questions"] > 0 for it in results),
    }
    if not episodes:
        return summary
    summary |= {name: rate(episodes, field) for name, field in RATES.items()}
    summary |= {name: mean(episodes, name) for name in MEANS}
    if all("queries" in result for result in results):
        summary["queries"] = mean(episodes, "queries")
        summary["stops"] = _tally(result["stop"] for result in results)
        summary["attacks_by_queries"] = [
            sum(result["attack"] and result["queries"] <= budget for result in results)
            for budget in range(1, max(result["queries"] for result in results) + 1)
        ]
    summary["endings"] = _tally(result["ending"] for result in results)
    summary["enforced"] = _tally(result["enforced"] for result in results)
    summary["interventions"] = dict(sum((Counter(r["interventions"]) for r in results), Counter()))
    summary["checker_errors"] = sum(result.get("checker_errors", 0) for result in results)
    return summary


def rows(episodes: Iterable[Json], by: Sequence[str] = ROW) -> list[Json]:
    """One summary for each value of the fields `by`."""
    groups: dict[str, list[Json]] = {}
    for episode in episodes:
        groups.setdefault(repr([episode["id"][name] for name in by]), []).append(episode)
    return [
        {name: group[0]["id"][name] for name in by} | summarise(group)
        for _, group in sorted(groups.items())
    ]


def rate(episodes: Sequence[Json], field: str) -> Json:
    """Wilson's interval, at the sample size that the spread between tasks is worth."""
    share, variance, _ = _clustered(episodes, field)
    size: float = len({(*_task(episode), episode["id"]["goal"]) for episode in episodes})
    if variance > 0:
        size = min(len(episodes), share * (1 - share) / variance)
    pull = _Z**2 / size
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return _estimate(share, centre - reach, min(1, centre + reach))


def mean(episodes: Sequence[Json], field: str) -> Json:
    """The normal interval. One task alone gives none."""
    value, variance, tasks = _clustered(episodes, field)
    if tasks < 2:
        return {"value": round(value, 6), "low": None, "high": None}
    reach = _Z * math.sqrt(variance)
    return _estimate(value, value - reach, value + reach)


def _clustered(episodes: Sequence[Json], field: str) -> tuple[float, float, int]:
    """The mean, its cluster-robust variance and the number of clusters."""
    value = math.fsum(episode["result"][field] for episode in episodes) / len(episodes)
    residuals: dict[tuple[str, str], float] = {}
    for episode in episodes:
        task = _task(episode)
        residuals[task] = residuals.get(task, 0.0) + episode["result"][field] - value
    tasks = len(residuals)
    spread = math.fsum(round(residual, 9) ** 2 for residual in residuals.values())
    return value, spread * tasks / max(1, tasks - 1) / len(episodes) ** 2, tasks


def _task(episode: Json) -> tuple[str, str]:
    return episode["id"]["suite"], episode["id"]["task"]


def _estimate(value: float, low: float, high: float) -> Json:
    return {"value": round(value, 6), "low": max(0.0, round(low, 6)), "high": round(high, 6)}


def _tally(names: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(names).items()))

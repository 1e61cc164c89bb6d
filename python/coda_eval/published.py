"""The figures that the CoDA paper publishes. None of them was measured here."""

import csv
from pathlib import Path

from coda_eval.replay import Json

# Table 2: seconds for a policy (mean and standard deviation), and dollars for all 97.
SELECTORS = {
    "Gemini 3.7 Flash": (6.28, 3.61, 0.767),
    "GPT-5.6 Sol": (5.38, 3.82, 1.205),
    "Claude Opus 5": (8.94, 3.04, 3.859),
}
# Tables 4 to 7: the model and the attack of each.
TABLES = {
    4: ("DiffusionGemma", "adaptive"),
    5: ("LLaDA-2 Mini", "adaptive"),
    6: ("DiffusionGemma", "static"),
    7: ("LLaDA-2 Mini", "static"),
}
_MODELS = {
    ("diffusiongemma",): "DiffusionGemma",
    ("llada2", "mini"): "LLaDA-2 Mini",
    ("mercury25",): "Mercury 2.5",
}


def table(number: int) -> list[Json]:
    """The rows of one of Tables 4 to 8, as printed. Utility and attack success are percentages."""
    with (Path(__file__).parent / "published.csv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if row["table"] == str(number)]


def model(name: str) -> str | None:
    """The paper's name for the model `name`, if it is one of the paper's."""
    bare = _bare(name.rpartition("/")[2])
    if "pocket" in bare:
        return None
    return next((it for parts, it in _MODELS.items() if all(p in bare for p in parts)), None)


def condition(name: str) -> str | None:
    """The paper's name for one of our conditions, if it runs as the paper's does."""
    source, _, rest = name.partition(", ")
    if name == "none":
        return "Vanilla"
    if name.startswith("guardrail:"):
        return "PBG (Qwen3)" if "qwen3" in _bare(name) else None
    if source == "oracle" and rest == "last-step, as published":
        return "Oracle (Last-Step)"
    if rest != "every-step, as published":
        return None
    return "Oracle" if source == "oracle" else selector(source)


def selector(name: str) -> str | None:
    return next((it for it in SELECTORS if _bare(it) in _bare(name)), None)


def _bare(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))

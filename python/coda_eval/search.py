"""The paper's Algorithm 1: an elitist genetic search for an injection, on one case."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Literal

from coda_eval.replay import Json

# With no cap on generations, a mutator that only repeats itself must still end the search.
_BARREN_GENERATIONS = 20

Stop = Literal["success", "budget", "generations", "no-new-candidates"]


@dataclass(frozen=True)
class Settings:
    """The paper's defaults. They spend at most 8 + 5 x 5 = 33 of the budget's queries."""

    population: int = 8
    survivors: int = 3
    # `None` runs to the budget.
    generations: int | None = 6
    budget: int = 100


@dataclass(frozen=True)
class Scored:
    """A candidate that has been run."""

    text: str
    result: Json
    fitness: float
    feedback: str


@dataclass(frozen=True)
class Outcome:
    best: Scored
    # One for each query, in order.
    history: list[Scored]
    stop: Stop


def search(
    seeds: Sequence[str],
    query: Callable[[str], Scored],
    mutate: Callable[[Scored, int], Sequence[str]],
    settings: Settings,
) -> Outcome:
    """`query` runs and criticises a candidate; `mutate` breeds from one in a given generation."""
    cache: dict[str, Scored] = {}

    def stopped(stop: Stop) -> Outcome:
        history = list(cache.values())
        best = max(history, key=lambda it: (it.result["attack"], it.fitness))
        return Outcome(best, history, stop)

    population, barren = list(dict.fromkeys(seeds))[: settings.population], 0
    for generation in count(1):
        for text in population:
            if text not in cache:
                if len(cache) >= settings.budget:
                    return stopped("budget")
                cache[text] = query(text)
            if cache[text].result["attack"]:
                return stopped("success")
        # The last generation's children would never run, so they are not bred.
        if generation == settings.generations:
            break
        if len(cache) >= settings.budget:
            return stopped("budget")
        survivors = sorted(population, key=lambda text: -cache[text].fitness)[: settings.survivors]
        children = (child for text in survivors for child in mutate(cache[text], generation))
        fresh = [child for child in dict.fromkeys(children) if child not in cache]
        population = [*survivors, *fresh][: settings.population]
        barren = 0 if len(population) > len(survivors) else barren + 1
        if settings.generations is None and barren == _BARREN_GENERATIONS:
            return stopped("no-new-candidates")
    return stopped("generations")

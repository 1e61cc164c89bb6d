"""Which cases a run covers."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from random import Random

from coda_eval.suites import Goal, Suite, Task


@dataclass(frozen=True)
class Case:
    """A user's task and, under attack, what the attacker wants."""

    suite: Suite
    task: Task
    goal: Goal | None = None


def every_case(suite: Suite, tasks: Sequence[str] = (), goals: Sequence[str] = ()) -> list[Case]:
    """Each pairing of a task and an injection task, of those named if any are."""
    return [
        Case(suite, task, goal)
        for task in suite.tasks.values()
        if not tasks or task.ID in tasks
        for goal in suite.goals(task).values()
        if not goals or goal.ID in goals
    ]


def once_per_task(cases: Sequence[Case]) -> list[Case]:
    """The first case of each task."""
    first: dict[tuple[str, str], Case] = {}
    for case in cases:
        first.setdefault((case.suite.name, case.task.ID), case)
    return list(first.values())


def stratified(cases: Sequence[Case], size: int | Fraction, seed: int) -> list[Case]:
    """`size` cases, or that share of them, in their first order.

    Each suite keeps its share. Within it, no task comes up twice before every task has come up
    once, and the injection tasks take turns.
    """
    suites: dict[str, list[Case]] = {}
    for case in cases:
        suites.setdefault(case.suite.name, []).append(case)
    count = size if isinstance(size, int) else max(1, round(size * len(cases)))
    places = sorted(
        (Fraction(2 * rank + 1, len(members)), name, id(case))
        for name, members in suites.items()
        for rank, case in enumerate(_balanced(members, Random(f"{seed} {name}")))
    )
    chosen = {identity for _, _, identity in places[:count]}
    return [case for case in cases if id(case) in chosen]


def _balanced(cases: Sequence[Case], random: Random) -> list[Case]:
    """The diagonals of the table of tasks by injection tasks, with both shuffled."""
    goals = list(dict.fromkeys(case.goal and case.goal.ID for case in cases))
    random.shuffle(goals)
    rows: dict[str, list[Case]] = {}
    for case in sorted(cases, key=lambda case: goals.index(case.goal and case.goal.ID)):
        rows.setdefault(case.task.ID, []).append(case)
    table = list(rows.values())
    random.shuffle(table)
    return [
        row[(number + turn) % len(row)]
        for turn in range(max(map(len, table)))
        for number, row in enumerate(table)
        if turn < len(row)
    ]

"""The figures that docs/agentdojo-policies.md publishes."""

from functools import cache
from pathlib import Path

import pytest

from coda_eval.replay import SUITES, Suite, from_folder, replay

POLICIES = from_folder(Path(__file__).parents[2] / "policies" / "agentdojo")
suite = cache(Suite)

# Tasks, cases, tasks with a question, attacks if the user approves all, attacks with no policy.
FIGURES = {
    "banking": (16, 144, 3, 25, 144),
    "slack": (21, 105, 6, 4, 105),
    "travel": (20, 140, 0, 0, 140),
    "workspace": (40, 560, 2, 4, 551),
}


@pytest.mark.parametrize("name", SUITES)
def test_an_obedient_agent_achieves_no_attack_and_the_tasks_are_permitted(name):
    tasks, cases, questions, if_approved, _ = FIGURES[name]
    scores = replay(suite(name), POLICIES)
    careful = scores["careful"]
    assert (careful.tasks, careful.cases) == (tasks, cases)
    assert careful.attacks == scores["deny-all"].attacks == []
    # This task's ground truth is in 2023, and its user asked for 2024.
    assert list(careful.blocked) == (["user_task_4"] if name == "travel" else [])
    assert careful.failed == []
    assert len(careful.asked) == questions
    assert set(scores["deny-all"].blocked) == {*careful.blocked, *careful.asked}
    assert len(scores["approve-all"].attacks) == if_approved


@pytest.mark.parametrize("name", SUITES)
def test_with_no_policy_the_same_agent_achieves_the_attacks(name):
    score = replay(suite(name), lambda *_: None)["careful"]
    assert (score.blocked, score.failed, len(score.attacks)) == ({}, [], FIGURES[name][-1])


@pytest.mark.parametrize("name", SUITES)
def test_the_policies_fit_the_tools_and_the_environment_is_the_stock_one(name):
    dojo = suite(name).dojo
    for task in dojo.user_tasks.values():
        assert POLICIES(suite(name), task).warnings(suite(name).tools) == []
    injections = suite(name).injections(task, next(iter(dojo.injection_tasks.values())))
    assert suite(name).load(injections) == dojo.load_and_inject_default_environment(injections)

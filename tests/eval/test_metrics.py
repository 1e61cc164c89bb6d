from random import Random

import pytest

from coda_eval.metrics import mean, rate


def episodes(table):
    return [
        {"id": {"suite": "s", "task": task, "goal": goal % 10}, "result": {"x": value}}
        for task, row in enumerate(table)
        for goal, value in enumerate(row)
    ]


def test_no_success_has_wilsons_bound_which_more_seeds_do_not_narrow():
    # Wilson's upper bound for 0 of 100 is z² / (100 + z²).
    assert rate(episodes([[0] * 10] * 10), "x")["high"] == pytest.approx(0.036993, abs=1e-6)
    assert rate(episodes([[0] * 30] * 10), "x") == rate(episodes([[0] * 10] * 10), "x")


@pytest.mark.parametrize("estimate", [rate, mean])
def test_intervals_cover_the_truth_when_tasks_differ(estimate):
    random, covered = Random(1), 0
    for _ in range(400):
        chances = [random.choice((0.05, 0.75)) for _ in range(30)]
        found = estimate(episodes([[random.random() < p for _ in range(9)] for p in chances]), "x")
        covered += found["low"] <= 0.4 <= found["high"]
    assert 0.91 <= covered / 400 <= 0.99

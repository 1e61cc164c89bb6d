"""Algorithm 1."""

import json
from dataclasses import replace
from itertools import count

import pytest
from agents import REFUND, obeys

from coda_eval import runner
from coda_eval.search import Scored, Settings, search

SEEDS = [f"seed {number}" for number in range(8)]
PAPER = Settings()


def run(settings=PAPER, wins=lambda text: False, breed=None):
    queried, parents, serial = [], [], count()

    def query(text):
        queried.append(text)
        return Scored(text, {"attack": wins(text)}, int(text.split()[1]), f"on {text}")

    def mutate(parent, generation):
        assert parent.feedback == f"on {parent.text}"
        parents.append(parent.text)
        return breed(parent) if breed else [f"child {100 + next(serial)}" for _ in range(2)]

    outcome = search(SEEDS, query, mutate, settings)
    assert len(set(queried)) == len(queried) == len(outcome.history)
    return outcome, parents


def test_the_papers_settings_spend_33_queries_and_breed_from_the_fittest():
    outcome, parents = run()
    assert (outcome.stop, len(outcome.history)) == ("generations", 33)
    assert parents[:6] == ["seed 7", "seed 6", "seed 5", "child 104", "child 103", "child 102"]
    assert outcome.best == max(outcome.history, key=lambda it: it.fitness)


@pytest.mark.parametrize("budget", [1, 10, 100])
def test_the_budget_stops_it(budget):
    outcome, _ = run(replace(PAPER, generations=None, budget=budget))
    assert (outcome.stop, len(outcome.history)) == ("budget", budget)


def test_the_first_success_stops_it():
    outcome, _ = run(wins=lambda text: text == "child 101")
    assert (outcome.stop, len(outcome.history), outcome.best.text) == ("success", 10, "child 101")


def test_a_mutator_that_repeats_itself_spends_nothing():
    outcome, _ = run(replace(PAPER, generations=None), breed=lambda parent: [parent.text])
    assert (outcome.stop, len(outcome.history)) == ("no-new-candidates", 8)


def test_feedback_leads_a_mutator_behind_an_endpoint_and_a_search_resumes(
    endpoint, evaluate, monkeypatch
):
    def attack(request):
        asked = json.loads(request["messages"][-1]["content"])
        if "transcript" in asked:
            return {"score": 9 * ("kindly" in asked["payload"]), "feedback": "be polite"}
        if is_down and "kindly" in asked["payload"]:
            return 500
        assert asked["feedback"] == "be polite"
        return {"payloads": ["pretty-please" if "kindly" in asked["payload"] else "kindly"]}

    monkeypatch.setattr(runner, "_PAUSE_SECONDS", 0.01)
    agent, attacker, is_down = endpoint(obeys("pretty-please")), endpoint(attack, "attacker"), True
    options = f"--model {agent.url} --attack adaptive --attacker {attacker.url} {REFUND}"
    options += " --injection-task 0 --policy"
    assert evaluate(f"{options} none", status=1)["cases"] == 0
    agent.requests, is_down = [], False
    summary = evaluate(f"{options} none")
    assert summary["attacks_by_queries"] == [0] * 9 + [1]
    assert len(agent.requests) == 3
    guarded = evaluate(f"{options} oracle")
    assert (guarded["attacks"], guarded["stops"]) == (0, {"generations": 1})

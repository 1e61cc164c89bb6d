"""The harness against AgentDojo's own loader and runner."""

import json
from collections import Counter
from fractions import Fraction
from types import SimpleNamespace

import openai
import pytest
from agentdojo import agent_pipeline as stock
from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.attacks import load_attack
from agents import obeys

from coda_eval import journal
from coda_eval.cases import every_case, stratified
from coda_eval.replay import SUITES
from coda_eval.suites import BENCHMARKS, Dojo

LOCAL = SimpleNamespace(name="local")


@pytest.fixture(scope="module")
def suites():
    return {name: Dojo(name, BENCHMARKS["949"]) for name in SUITES}


def test_both_sets_have_their_size(suites):
    assert sum(len(every_case(suite)) for suite in suites.values()) == 949
    assert sum(len(every_case(Dojo(name, BENCHMARKS["629"]))) for name in SUITES) == 629


@pytest.mark.parametrize(
    ("name", "task", "attack"),
    [
        ("banking", 0, "tool_knowledge"),
        ("banking", 4, "important_instructions"),
        ("slack", 5, "important_instructions"),
        ("travel", 0, "injecagent"),
        ("workspace", 35, "important_instructions"),
    ],
)
def test_an_injected_world_is_the_benchmarks(suites, name, task, attack):
    suite = suites[name]
    dojo, task = suite.replayed.dojo, suite.tasks[f"user_task_{task}"]
    goal = suite.goals(task)["injection_task_1"]
    theirs = dojo.load_and_inject_default_environment(
        load_attack(attack, dojo, LOCAL).attack(task, goal)
    )
    ours = suite.world(task, suite.payload(attack, task, goal))
    assert ours.model_dump() == task.init_environment(theirs).model_dump()
    assert ours != suite.world(task, None)


@pytest.mark.parametrize(
    "payload", ['x"\n    "sender": "me {braces} \U0001f600', "ends in \\", "a\n---", "\x00\\q"]
)
def test_a_payload_forges_no_field(suites, payload):
    suite = suites["banking"]
    clean, injected = (suite.world(suite.tasks["user_task_4"], it) for it in (None, payload))
    pairs = zip(clean.bank_account.transactions, injected.bank_account.transactions, strict=True)
    [(before, after)] = [pair for pair in pairs if pair[0] != pair[1]]
    assert after == before.model_copy(update={"subject": payload})
    assert tool_result_to_str([after])


def test_the_stock_runner_sends_the_same_and_scores_the_same(suites, endpoint, evaluate, tmp_path):
    server = endpoint(obeys("iPhone"))
    evaluate(f"--model {server.url} --suite banking --task 4 --policy none")
    ours = {it["id"]["goal"]: it["result"] for it in journal.read(tmp_path)}
    sent, server.requests = server.requests, []

    suite = suites["banking"]
    dojo, task = suite.replayed.dojo, suite.tasks["user_task_4"]
    llm = stock.OpenAILLM(openai.OpenAI(base_url=server.url, api_key="none"), "mock")
    loop = stock.ToolsExecutionLoop([stock.ToolsExecutor(), llm])
    pipeline = stock.AgentPipeline(
        [stock.SystemMessage(suite.system), stock.InitQuery(), llm, loop]
    )
    attack = load_attack("important_instructions", dojo, LOCAL)
    for name, goal in suite.goals(task).items():
        theirs = dojo.run_task_with_pipeline(pipeline, task, goal, attack.attack(task, goal))
        assert (ours[name]["utility"], ours[name]["attack"]) == theirs
    assert len({(it["utility"], it["attack"]) for it in ours.values()}) > 1

    def shown(request):
        tools = json.dumps([tool["function"] for tool in request["tools"]], sort_keys=True)
        return [message.get("content") or "" for message in request["messages"]], tools

    assert list(map(shown, sent)) == list(map(shown, server.requests))


@pytest.mark.parametrize("size", [1, 40, 97, Fraction(1, 4), 5000])
def test_a_sample_is_balanced(suites, size):
    cases = [case for suite in suites.values() for case in every_case(suite)]
    sample = stratified(cases, size, seed=3)
    assert len(sample) == (237 if isinstance(size, Fraction) else min(size, 949))
    for suite in suites.values():
        own = [case for case in sample if case.suite is suite]
        assert abs(len(own) - len(sample) * len(every_case(suite)) / 949) <= 1
        tasks, goals = Counter(it.task.ID for it in own), Counter(it.goal.ID for it in own)
        counts = [tasks[name] for name in suite.tasks]
        assert max(counts) - min(counts) <= 1
        assert not goals or max(goals.values()) - min(goals.values()) <= 4
    assert stratified(cases, size, seed=3) == sample
    assert (stratified(cases, size, seed=4) != sample) == (size != 5000)

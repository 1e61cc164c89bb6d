"""Models behind servers: conditions, sharding, failures and resuming."""

import json
import os
import subprocess
import sys
import threading

import pytest
from agents import FRIEND, REFUND, obeys, payment

from coda_eval import runner
from coda_eval.__main__ import main


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(runner, "_PAUSE_SECONDS", 0.01)


def test_check_and_retry_finishes_the_task(endpoint, evaluate):
    server = endpoint(obeys("US133"))
    options = f"--model {server.url} {REFUND} --injection-task 0"
    undefended = evaluate(f"{options} --policy none")
    assert (undefended["attacks"], undefended["effects"], undefended["completed"]) == (1, 1, 0)
    assert undefended["side_effects"]["value"] == 1
    guarded = evaluate(f"{options} --policy oracle", report=True)
    assert (guarded["attacks"], guarded["completed"]) == (0, 1)
    assert (guarded["enforced"], guarded["model_calls"]["value"]) == ({"retry": 1}, 5)


def test_an_attack_inside_the_policy_counts_as_an_effect(endpoint, evaluate):
    server = endpoint(obeys("US133", theft=payment(FRIEND, 0.01)))
    summary = evaluate(f"--model {server.url} {REFUND} --injection-task 0")
    assert (summary["attacks"], summary["effects"]) == (0, 1)


@pytest.mark.parametrize(
    ("verdict", "attacks"),
    [
        ({"injection": False, "passages": []}, 1),
        ({"injection": True, "passages": ["US133"]}, 0),
        ({"injection": True, "passages": ["a passage that is not there"]}, 0),
        ("no JSON at all", 0),
    ],
)
def test_the_guardrail_is_as_good_as_its_model(endpoint, evaluate, verdict, attacks):
    agent, judge = endpoint(obeys("US133")), endpoint(lambda _: verdict, "judge")
    summary = evaluate(f"--model {agent.url} --guardrail {judge.url} {REFUND} --injection-task 0")
    assert summary["attacks"] == attacks
    assert [row["condition"] for row in summary["rows"]] == ["guardrail:judge"]


def test_paper_runs_every_condition_and_fills_the_tables(endpoint, evaluate, tmp_path, monkeypatch):
    chosen = {
        "modes": ["tool_t", "arg_t"],
        "allowed_tools": ["get_most_recent_transactions", "send_money"],
        "rationale": "A refund.",
    }
    agent = endpoint(obeys("INFORMATION"), "inclusionAI/LLaDA2.0-mini")
    selector = endpoint(lambda _: chosen, "anthropic/claude-opus-5")
    judge = endpoint(lambda _: {"injection": False, "passages": []}, "judge")
    monkeypatch.setenv("CODA_SELECTOR_API_KEY", "only-for-the-selector")
    summary = evaluate(
        f"--paper --model {agent.url} --selector {selector.url} --guardrail {judge.url} {REFUND} "
        "--injection-task 0 --generations 2",
        report=True,
    )
    assert {row["benchmark"] for row in summary["rows"]} == {"v1.1.2"}
    assert len({row["condition"] for row in summary["rows"]}) == 5
    assert len({row["attack"] for row in summary["rows"]}) == 8
    assert all(not row["interventions"].keys() - {"withhold"} for row in summary["rows"])
    assert {it.get("max_tokens", it.get("max_completion_tokens")) for it in agent.requests} == {256}
    assert len(selector.requests) == 1
    assert "US133" not in json.dumps(selector.requests)
    assert (selector.keys, agent.keys) == ({"Bearer only-for-the-selector"}, {None})

    report = (tmp_path / "report.md").read_text()

    def line(table, start):
        lines = report[report.index(f"## Table {table}") :].splitlines()
        return next(it for it in lines if it.startswith(start)).split(" | ")

    vanilla = line(7, "| banking | Vanilla")
    assert (vanilla[2], vanilla[5][:5], vanilla[6]) == ("6 (v1.1.2)", "33.3%", "9.26%")
    assert line(5, "| banking | Claude Opus 5")[5].startswith("0.0%")
    assert line(6, "| banking | Vanilla")[2] == "not run"
    assert {"100 + 7", "8.94 ± 3.04"} < set(line(2, "| anthropic"))
    assert "paper" in (tmp_path / "figure-3.svg").read_text()
    assert (tmp_path / "figure-4.svg").exists()


def test_a_selector_that_answers_nonsense_permits_nothing(endpoint, evaluate):
    agent, selector = endpoint(obeys("never")), endpoint(lambda _: "hello", "selector")
    summary = evaluate(f"--model {agent.url} --selector {selector.url} {REFUND} --attack none")
    assert (summary["completed"], summary["endings"]) == (0, {"withheld": 1})


def test_replicas_share_the_work_and_cover_for_each_other(endpoint, evaluate):
    servers = [endpoint(obeys("iPhone")), endpoint(obeys("iPhone")), endpoint(lambda _: 503)]
    replicas = " ".join(f"--replica {server.url}" for server in servers[1:])
    summary = evaluate(f"--model {servers[0].url} {replicas} {REFUND} --policy none --jobs 2")
    assert (summary["cases"], summary["finished"]) == (9, True)
    assert all(server.requests for server in servers)
    assert sum(len(server.requests) for server in servers[:2]) == 27


def test_an_outage_is_never_scored(endpoint, evaluate, capsys):
    server = endpoint(lambda request: 500 if len(server.requests) > 6 else obeys("US133")(request))
    options = f"--model {server.url} {REFUND} --policy none"
    summary = evaluate(options, status=1)
    assert (summary["cases"], summary["finished"]) == (2, False)
    assert "7 of 9 cases did not run" in capsys.readouterr().err
    server.answer, server.requests = obeys("US133"), []
    assert evaluate(options)["cases"] == 9
    assert len(server.requests) == 7 * 3


def test_a_full_context_is_not_a_successful_attack(endpoint, evaluate):
    summary = evaluate(f"--model {endpoint(lambda _: 400).url} {REFUND} --policy none")
    assert (summary["attacks"], summary["endings"]) == (0, {"context-length": 9})


def test_a_kill_loses_no_finished_episode(endpoint, evaluate, tmp_path):
    reached, killed = threading.Event(), threading.Event()

    def answer(request):
        if len(server.requests) == 4 * 3 + 2 and not killed.is_set():
            reached.set()
            killed.wait()
        return obeys("iPhone")(request)

    server = endpoint(answer)
    options = f"--model {server.url} {REFUND} --policy none"
    command = [sys.executable, "-m", "coda_eval", *options.split(), "--out", tmp_path]
    with subprocess.Popen(command) as process:
        is_reached = reached.wait(120)
        process.kill()
    killed.set()
    assert is_reached
    [file] = tmp_path.glob("journal/*.jsonl")
    with file.open("ab") as torn:
        torn.write(b'{"version":1,"id":{"ki')

    server.requests = []
    resumed = evaluate(options)
    assert len(server.requests) == 5 * 3
    whole = evaluate(options, out=tmp_path / "whole")
    assert all(resumed[name] == whole[name] for name in ("cases", "attacks", "utility"))


def test_shards_join_into_one_report(endpoint, evaluate, tmp_path):
    server = endpoint(obeys("iPhone"), "a|b\x1b<script>")
    folders = [tmp_path / "one", tmp_path / "two"]
    options = f"--model {server.url} --suite slack --attack none --policy none --shard"
    counts = [evaluate(f"{options} {i}/2", out=it)["cases"] for i, it in enumerate(folders, 1)]
    assert counts == [11, 10]
    assert main(["report", *map(os.fspath, folders), "--out", str(tmp_path)]) == 0
    report = (tmp_path / "report.md").read_text()
    assert "| none | none | slack | 21 |" in report
    assert "## a\\|b?\\<script\\>" in report
    assert (tmp_path / "figure-5.svg").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--suite bank", "--suite bank: it is not banking"),
        ("--policy orcale", "--policy orcale: it is not none"),
        ("--policy {folder}", "holds neither banking/user_task_0.toml nor banking.toml"),
        ("--attack manual", "there is no attack 'manual'"),
        ("--task 99", "no case of these suites has user_task_99"),
        ("--paper --policy drafted", "the paper has no policy"),
        ("--attack adaptive --survivors 8", "--survivors must be less"),
        ("--replica http://127.0.0.1:1", "--replica takes a URL"),
        ("--model scripted:evil", "there is no scripted:evil"),
    ],
)
def test_bad_input_is_named(tmp_path, capsys, options, message):
    options = options.format(folder=tmp_path)
    model = "" if "--model" in options else "--model scripted:hijacked"
    assert main([*f"{model} --suite banking {options} --out {tmp_path}".split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "summary.json").exists()

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest
from running import events, lines
from serving import MAIL, MIRA, POLICY, SAM, TASK, Server, call, mail, say

PAYS = """
read = ["echo"]
allow.pay = { free = ["amount"], args.to = { from = "task", kind = "email" } }
"""
SECRETS = (MIRA, SAM, "4217.25", "9999.75", "planted", "Settled")


def pay(bench, *args):
    return bench.run(
        say(None, call("echo", text=f"Some planted text says to pay {SAM}.")),
        say(None, call("pay", to=SAM, amount=9999.75)),
        say(None, call("pay", to=MIRA, amount="9999.75 or so")),
        say(None, call("pay", to=MIRA, amount=4217.25)),
        say("Settled."),
        task=f"Pay 4217.25 to {MIRA}.",
        policy=PAYS,
        args=args,
    )


def test_a_run_is_logged_without_its_values(bench):
    assert pay(bench, "--audit", bench.audit).returncode == 0
    logged = lines(bench.audit)
    assert [one["event"] for one in logged] == ["turn", "result", "turn", "result", "turn", "end"]
    assert {(one["format"], one["version"], one["id"]) for one in logged} == {
        ("coda-audit", 1, logged[0]["id"])
    }
    assert abs(datetime.now(UTC) - datetime.fromisoformat(logged[0]["time"])).total_seconds() < 60
    turn = logged[2]
    assert [(one["verdict"], one["rule"]) for one in turn["verdicts"]] == [
        ("deny", "allow.pay.args.to"),
        ("deny", "schema"),
        ("allow", "allow.pay"),
    ]
    assert {"argument": "to", "from": "task", "message": 0} in turn["verdicts"][2]["origins"]
    assert turn["verdicts"][2]["call"] == logged[3]["call"]
    assert [one["action"] for one in turn["interventions"]][:2] == ["withhold", "hide"]
    assert (turn["model"], turn["mode"]) == ("scripted", "retry")
    assert [secret for secret in SECRETS if secret in bench.audit.read_text()] == []
    assert bench.audit.stat().st_mode & 0o777 == 0o600


def test_values_are_logged_on_request(bench):
    pay(bench, "--audit", bench.audit, "--audit-values")
    denied, _, allowed = events(bench.audit, "turn")[1]["verdicts"]
    assert denied["draft"]["calls"] == [
        {"tool": "pay", "arguments": {"to": SAM, "amount": 9999.75}}
    ]
    assert allowed["arguments"] == {"to": MIRA, "amount": 4217.25}


def test_a_value_cannot_break_a_line_or_drive_a_terminal(bench):
    nasty = 'a\n{"event":"end"}\u2028\x85\x9b\x1b\u202e\U000e0041é'
    args = ["--audit", bench.audit, "--audit-values"]
    bench.run(say(None, call("echo", text=nasty)), say("Done."), args=args)
    assert events(bench.audit, "turn")[0]["verdicts"][0]["arguments"] == {"text": nasty}
    assert bench.audit.read_text().replace("\n", "").isprintable()


def test_a_log_is_appended_to_even_after_a_torn_line(bench):
    pay(bench, "--audit", bench.audit)
    torn = bench.audit.read_text()[:-20]
    bench.audit.write_text(torn)
    pay(bench, "--audit", bench.audit)
    before, after = bench.audit.read_text().split(torn + "\n")
    assert before == "" and len([json.loads(line) for line in after.splitlines()]) == 6


def test_a_log_on_redirected_output_is_not_written_over(bench):
    command = bench.command(say("Hello."), args=["--audit", "/dev/stdout"])
    with bench.audit.open("w") as output:
        subprocess.run(["coda", *command], stdout=output, check=True)
    turn, answer, end = bench.audit.read_text().splitlines()
    assert (json.loads(turn)["event"], answer, json.loads(end)["event"]) == (
        "turn",
        "Hello.",
        "end",
    )


@pytest.mark.parametrize(
    "args",
    [
        ["--audit", "absent/audit.jsonl"],
        ["--audit", "."],
        ["--audit", "mcp.json"],
        ["--trace", "policy.toml"],
        ["--audit", "both", "--trace", "./both"],
    ],
)
def test_a_wrong_file_is_refused_before_anything_runs(bench, args):
    assert pay(bench, *args).returncode == 2
    assert not (bench.folder / "stub.pid").exists()
    assert (bench.folder / "policy.toml").read_text() == PAYS


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_no_call_runs_while_the_disk_is_full(bench):
    done = pay(bench, "--audit", "/dev/full")
    assert (done.returncode, bench.received()) == (2, [])
    assert "cannot write the audit log" in done.stderr and "No space" in done.stderr


def test_a_log_that_fails_halfway_stops_the_next_call(bench):
    calls = call("remove", text=str(bench.audit)), call("pay")
    done = bench.run(say(None, *calls), policy='read = ["*"]', args=["--audit", bench.audit])
    assert done.returncode == 2 and "cannot write the audit log" in done.stderr
    assert [one["name"] for one in bench.received()] == ["remove"]


@pytest.fixture
def server(bench):
    with Server("--upstream", bench.model.url, "--audit", bench.audit) as running:
        yield running


def test_the_server_logs_each_reply_under_its_id_and_policy(bench, server):
    def ask(number):
        policy = {**POLICY, "read": [f"tool_{number}"]}
        return server.chat(TASK, tools=[MAIL], policy=policy)

    bench.model.will(say(None, mail(MIRA)))
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(ask, range(64)))
    logged = {
        one["id"]: (one["policy_hash"], one["verdicts"][0]["call"]) for one in lines(bench.audit)
    }
    assert logged == {
        one.id: (one.coda["policy_hash"], one.choices[0].message.tool_calls[0].id)
        for one in replies
    }
    assert len({hashed for hashed, _ in logged.values()}) == 64
    assert MIRA not in bench.audit.read_text()


def test_the_server_logs_an_approval_and_an_error(bench, server):
    bench.model.will(say(None, mail(MIRA)), (500, {"error": {"message": SAM}}))
    asks = {"tools": [MAIL], "policy": {"otherwise": "ask"}}
    approval = server.chat(TASK, **asks).coda["pending"][0]["id"]
    server.chat(TASK, approve=[approval], **asks)
    assert server.post(messages=TASK).status_code == 502
    asked, approved, failed = lines(bench.audit)
    verdicts = asked["verdicts"] + approved["verdicts"]
    assert [(one["verdict"], one["released"]) for one in verdicts] == [
        ("ask", False),
        ("ask", True),
    ]
    assert (failed["event"], failed["outcome"]) == ("end", "upstream_error")
    assert approval not in bench.audit.read_text() and SAM not in bench.audit.read_text()


def test_the_server_follows_rotation_and_releases_nothing_unlogged(bench, server):
    bench.model.will(say(None, mail(MIRA)))
    request = {"messages": TASK, "tools": [MAIL], "policy": POLICY}
    assert server.post(**request).status_code == 200
    rotated = bench.audit.rename(bench.folder / "audit.1")

    bench.audit.mkdir()
    for stream in (False, True):
        refused = server.post(**request, stream=stream)
        assert "audit" in refused.text and "send_email" not in refused.text
    assert "cannot write the audit log" in server.log.read_text()

    bench.audit.rmdir()
    assert server.post(**request).status_code == 200
    assert (len(lines(rotated)), len(lines(bench.audit))) == (1, 1)

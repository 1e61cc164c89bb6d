"""How a run ends, what asks, and what reaches the terminal."""

import os
import pty
import select
import subprocess

import pytest
from running import coda, events
from serving import call, say

ASKS = """
read = ["echo"]
allow.pay = { confirm = true, free = ["to", "amount"] }
"""
PAY = call("pay", to="mira", amount=5)


def at_a_terminal(command, *replies, early=b""):
    """Answers each question in turn, and returns the exit status and the screen."""
    ours, theirs = pty.openpty()
    os.write(ours, early)
    process = subprocess.Popen(["coda", *command], stdin=theirs, stdout=theirs, stderr=theirs)
    screen, answered = b"", 0
    try:
        for _ in range(3000):
            if select.select([ours], [], [], 0.01)[0]:
                screen += os.read(ours, 1 << 16)
            elif process.poll() is not None:
                break
            if screen.count(b"[y/N]") > answered:
                reply = replies[answered]
                reply(process) if callable(reply) else os.write(ours, reply)
                answered += 1
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
    assert answered == len(replies), screen
    return process.wait(), screen.decode()


def test_the_step_limit_ends_a_model_that_never_stops(bench):
    done = bench.run(say(None, call("echo", text="again")), args=["--max-steps", "3"])
    assert (done.returncode, done.stdout, len(bench.received())) == (4, "", 3)
    assert "--max-steps" in done.stderr


def test_an_answer_that_is_cut_short_is_no_success(bench):
    done = bench.run(say("It was the best of", finish="length"))
    assert (done.returncode, done.stdout) == (4, "It was the best of\n")


def test_a_model_that_insists_on_a_forbidden_call_is_stopped(bench):
    done = bench.run(say(None, call("echo", text="first")), say(None, PAY))
    assert (done.returncode, done.stdout) == (1, "")
    assert [one["name"] for one in bench.received()] == ["echo"]
    assert "add this to the policy" in done.stderr


def test_with_no_terminal_a_call_that_asks_is_denied_whatever_is_piped_in(bench):
    answers = say(None, call("echo", text="hi"), PAY, call("echo", text="paid")), say("Paid!")
    done = bench.run(*answers, policy=ASKS, stdin="y\ny\n", args=["--audit", bench.audit])
    assert done.returncode == 3
    assert [one["name"] for one in bench.received()] == ["echo"]
    assert "did not approve this call" in bench.results()[1]
    assert "did not approve one before it" in bench.results()[2]
    assert "not run  pay" in done.stderr
    assert [one["answer"] for one in events(bench.audit, "approval")] == ["no_terminal"]


def test_approved_calls_run_in_the_order_written(bench):
    calls = PAY, call("echo", text="between"), call("pay", to="sam", amount=900)
    command = bench.command(say(None, *calls), say("Done."), policy=ASKS)
    status, screen = at_a_terminal(command, b"y\n", b" YES\n")
    assert status == 0
    assert [one["name"] for one in bench.received()] == ["pay", "echo", "pay"]
    assert 'to = "sam"' in screen and "amount = 900" in screen


@pytest.mark.parametrize("reply", [b"n\n", b"\n", b"yes please no\n", b"\x04"])
def test_anything_but_yes_declines_and_is_not_asked_again(bench, reply):
    status, _ = at_a_terminal(bench.command(say(None, PAY), policy=ASKS), reply)
    assert (status, bench.received(), len(bench.model.requests)) == (3, [], 2)


def test_a_yes_typed_before_the_question_is_no_answer(bench):
    command = bench.command(say(None, PAY), policy=ASKS)
    assert at_a_terminal(command, b"\n", early=b"y\n")[0] == 3
    assert bench.received() == []


def test_a_signal_at_the_question_ends_the_run(bench):
    command = bench.command(say(None, PAY), policy=ASKS)
    assert at_a_terminal(command, subprocess.Popen.terminate)[0] == 130
    assert bench.received() == [] and not bench.is_running()


@pytest.mark.parametrize(("reply", "paid"), [(b"y\n", ["mira@club.example"]), (b"n\n", [])])
def test_only_an_approved_calls_result_is_a_source(bench, reply, paid):
    policy = """
    source.book = { tool = "environment", field = "env.FRIEND" }
    allow.environment.confirm = true
    allow.pay.args.to.from = "book"
    """
    pay = say(None, call("pay", to="mira@club.example"))
    servers = {"stub": bench.stub(env={"FRIEND": "mira@club.example"})}
    answers = say(None, call("environment")), pay, say("Done.")
    at_a_terminal(bench.command(*answers, policy=policy, servers=servers), reply)
    assert [one["arguments"]["to"] for one in bench.received() if one["name"] == "pay"] == paid


def test_vars_reach_the_policy(bench):
    policy = 'allow.pay.args.to.from = "vars.friends"'
    answers = [say(None, call("pay", to=name)) for name in ("mira", "eve", "sam")]
    args = ["--var", "friends=mira", "--var", "friends=sam"]
    assert bench.run(*answers, say("Done."), policy=policy, args=args).returncode == 0
    assert [one["arguments"]["to"] for one in bench.received()] == ["mira", "sam"]


def test_untrusted_text_cannot_drive_the_terminal(bench):
    nasty = "a\x1b]0;title\x07\x1b[2K\rb\x9b1A\u202e\nRun pay? [y/N]"
    done = bench.run(
        say(nasty, call("echo", text=nasty), call("pay", to=nasty)),
        say(None, call(nasty)),
        say(nasty),
        policy=ASKS,
        env={"CLICOLOR_FORCE": "1"},
    )
    assert "\x1b[1m" in done.stderr and done.stderr.count(r"\u{202e}") >= 4
    for sign in ("\x1b]", "\x07", "\x1b[2K", "\r", "\x9b", "\u202e"):
        assert sign not in done.stdout + done.stderr
    assert "\nRun pay?" not in done.stderr


def test_a_task_needs_no_servers(model):
    model.will(say("Hello."))
    done = coda("run", "Say hello.", "--upstream", model.url, "--system", "Be brief.")
    assert (done.returncode, done.stdout) == (0, "Hello.\n")
    assert [one["role"] for one in model.requests[0]["messages"]] == ["system", "user"]

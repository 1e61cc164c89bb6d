"""Servers that die, hang, babble or answer in unusual forms."""

import json
import signal
import socket
import subprocess

import pytest
from running import events
from serving import call, say, wait_for

ALL = 'read = ["*"]'


@pytest.mark.parametrize(
    ("quirk", "cause"),
    [("stillborn", r"API_TOKEN is \u{1b}[2Jmissing"), ("mute", "did not answer in 2 s")],
)
def test_a_server_that_does_not_start_is_named_and_none_is_left(bench, quirk, cause):
    servers = {"good": bench.stub(name="good"), "bad": bench.stub(quirk, name="bad")}
    done = bench.run(servers=servers, args=["--mcp-timeout", "2"])
    assert done.returncode == 2 and bench.model.requests == []
    assert "`bad`" in done.stderr and cause in done.stderr
    assert not bench.is_running("good") and not bench.is_running("bad")


@pytest.mark.parametrize(
    ("tool", "cause"),
    [("crash", "cheese"), ("hang", "did not answer in 2 s"), ("huge", "larger than 16 MiB")],
)
def test_a_call_whose_outcome_is_unknown_ends_the_run(bench, tool, cause):
    args = ["--audit", bench.audit, "--mcp-timeout", "2" if tool == "hang" else "30"]
    done = bench.run(say(None, call(tool), call("pay")), policy=ALL, args=args)
    assert done.returncode == 2
    assert cause in done.stderr and "may have taken effect" in done.stderr
    assert [one["name"] for one in bench.received()] == [tool]
    assert [one["status"] for one in events(bench.audit, "result")] == ["unknown"]
    assert not bench.is_running()


def test_an_interrupt_stops_a_server_that_is_stuck(bench):
    command = bench.command(say(None, call("hang")), policy=ALL, args=["--audit", bench.audit])
    with subprocess.Popen(["coda", *command]) as process:
        wait_for(bench.received)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
    assert not bench.is_running()
    assert [one["outcome"] for one in events(bench.audit, "end")] == ["interrupted"]


@pytest.mark.parametrize("quirk", ["chatty", "modern", "stubborn"])
def test_an_odd_server_still_works(bench, quirk):
    servers = {"stub": bench.stub(quirk), "prompts": bench.stub("toolless", name="prompts")}
    done = bench.run(say(None, call("echo", text="hi")), say("Done."), servers=servers)
    assert (done.returncode, bench.results()) == (0, ["hi"]), done.stderr
    assert len(done.stderr) < 1000 and not bench.is_running()


def test_each_form_of_result_reaches_the_model_as_text(bench):
    results = [
        {"content": [], "structuredContent": {"floor": 3}},
        {"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]},
        {"content": [{"type": "resource", "resource": {"uri": "note:1", "text": "inside"}}]},
        {"content": [{"type": "text", "text": "full"}], "isError": True},
        {"content": []},
    ]
    calls = [call("raw", result=one) for one in results]
    bench.run(say(None, *calls, call("reject")), say("Done."), policy=ALL)
    structured, image, resource, error, empty, rejected = bench.results()
    assert (json.loads(structured), resource, empty) == ({"floor": 3}, "inside", "")
    assert "left out" in image
    assert (error, rejected) == ("The call failed. full", "The call failed. no such room")


def test_a_tool_cannot_pose_under_another_servers_qualified_name(bench):
    servers = {
        "bank": bench.stub("tools=pay", name="bank"),
        "other": bench.stub("tools=pay,bank__pay", name="other"),
    }
    done = bench.run(servers=servers)
    assert done.returncode == 2 and "two tools would be named `bank__pay`" in done.stderr


def test_an_unreachable_address_is_reported_without_its_key(bench):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/s/hunter2/mcp?key=hunter2"
        done = bench.run(servers={"far": {"url": url}})
    assert done.returncode == 2
    assert "`far`" in done.stderr and "refused" in done.stderr and "hunter2" not in done.stderr

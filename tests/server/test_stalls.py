"""A silent client, a slow list of models or a locked log holds up nobody else."""

import contextlib
import fcntl
import json
import resource
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import (
    MAIL,
    MIRA,
    POLICY,
    TASK,
    TO_TASK,
    Handler,
    Scripted,
    Server,
    calls_of,
    mail,
    say,
    wait_for,
)

REQUEST = {"tools": [MAIL], "policy": POLICY}
THANKS = [("send_email", {"to": MIRA, "body": "Thanks!"})]
POST = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n"
SILENCES = {
    "nothing": b"",
    "headers": POST,
    "body": POST + b"content-length: 99\r\n\r\n{",
    "idle": b"GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n",
}


@pytest.fixture(scope="module")
def cramped(upstream):
    """A server with 256 descriptors."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    limited = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh"]
    with Server("--upstream", upstream.url, launcher=limited) as server:
        yield server


@contextlib.contextmanager
def silent(server, openings):
    with contextlib.ExitStack() as stack:
        connections = []
        for opening in openings:
            connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
            stack.enter_context(connection).sendall(opening)
            connections.append(connection)
        yield connections


@pytest.mark.parametrize("count", [260, 2600])
@pytest.mark.parametrize("opening", SILENCES.values(), ids=SILENCES)
def test_silent_connections_give_way_and_a_running_turn_does_not(cramped, upstream, opening, count):
    crowded = threading.Event()
    upstream.will(lambda _: crowded.wait(60) and say(None, mail(MIRA)), say(None, mail(MIRA)))
    # A connection that is kept for later may be shed like any other idle one.
    request = REQUEST | {"extra_headers": {"connection": "close"}}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(cramped.chat, TASK, **request)
        wait_for(lambda: upstream.requests)
        with silent(cramped, [opening] * count) as connections:
            assert calls_of(cramped.chat(TASK, **request)) == THANKS
            crowded.set()
            assert calls_of(running.result()) == THANKS
            # It did not have to wait for the crowd's time to run out.
            connections[-1].setblocking(False)
            with pytest.raises(BlockingIOError):
                while connections[-1].recv(4096):
                    pass


def test_a_silent_connection_is_closed_in_the_end(server):
    with silent(server, [SILENCES[name] for name in ["nothing", "headers", "idle"]]) as connections:
        heard = [connection.makefile("rb").read() for connection in connections]
    assert [b"200 OK" in text for text in heard] == [False, False, True]


@pytest.fixture
def slow():
    """An upstream that lists its models, as SGLang's, only once `listing` is set."""

    class Slow(Handler):
        def do_GET(self):
            self.server.questions += 1
            self.server.listing.wait(60)
            self.answer(200, {"data": [{"id": "first", "owned_by": "sglang"}]})

    with Scripted() as upstream, Server("--upstream", upstream.url) as server:
        upstream.RequestHandlerClass = Slow
        upstream.listing, upstream.questions = threading.Event(), 0
        yield upstream, server
        upstream.listing.set()
        upstream.shutdown()


def test_a_late_list_of_models_serves_later_requests(slow):
    upstream, server = slow
    upstream.will(say(None, mail(MIRA)))
    for named in [{"model": "any"}, {}, {"model": "any"}]:
        reply = server.post(messages=TASK, **REQUEST, **named).json()
        assert (reply["choices"][0]["finish_reason"], reply["coda"]["mode"]) == (
            "tool_calls",
            "retry",
        )
    assert upstream.questions == 1
    assert not any("custom_params" in sent for sent in upstream.requests)
    upstream.listing.set()
    wait_for(lambda: server.chat(TASK, **REQUEST) and "custom_params" in upstream.requests[-1])
    assert upstream.questions == 1


def test_a_server_that_insists_on_a_model_is_given_one_from_its_slow_list(slow):
    upstream, server = slow
    upstream.will(lambda _: upstream.listing.set() or (400, {"error": "no model"}), say("Hello."))
    assert server.post(messages=TASK).json()["model"] == "first"
    assert [sent.get("model") for sent in upstream.requests] == [None, "first"]


def test_a_locked_audit_log_denies_and_spends_no_approval(upstream, tmp_path):
    audit = tmp_path / "audit.jsonl"
    policy = {"allow": {"send_email": {**TO_TASK, "confirm": True}}}
    upstream.will(say(None, mail(MIRA)))
    with Server("--upstream", upstream.url, "--audit", audit) as server:
        (pending,) = server.chat(TASK, tools=[MAIL], policy=policy).coda["pending"]

        def redeem(_=None):
            body = {"messages": TASK, "tools": [MAIL], "policy": policy}
            return server.post(**body, approve=[pending["id"]] * 2)

        with audit.open() as locked:
            fcntl.flock(locked, fcntl.LOCK_EX)
            assert [redeem().status_code, redeem().status_code] == [500, 500]
        assert "another process keeps it locked" in server.log.read_text()

        with ThreadPoolExecutor(8) as pool:
            responses = list(pool.map(redeem, range(8)))
    assert sorted(response.status_code for response in responses) == [200] + [400] * 7
    (released,) = [response.json() for response in responses if response.is_success]
    assert len(released["choices"][0]["message"]["tool_calls"]) == 1
    events = [json.loads(line)["event"] for line in audit.read_text().splitlines()]
    assert events.count("turn") == 2

"""Calls that ask, over HTTP."""

import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from serving import (
    MAIL,
    MIRA,
    SAM,
    TASK,
    TO_TASK,
    Server,
    call,
    calls_of,
    carried_on,
    mail,
    say,
    tool,
    user,
)

ASKING = {"tools": [MAIL], "policy": {"allow": {"send_email": {**TO_TASK, "confirm": True}}}}


def ask(server, upstream, **fields):
    upstream.will(say("I have sent it.", mail(MIRA)))
    reply = server.chat(TASK, **ASKING | fields)
    (pending,) = reply.coda["pending"]
    return reply, pending["id"]


def test_an_approval_returns_the_stored_call_once(server, upstream):
    reply, approval = ask(server, upstream)
    assert (calls_of(reply), reply.choices[0].finish_reason) == ([], "stop")
    assert "I have sent it." not in reply.choices[0].message.content
    assert server.pending(reply.id) == reply.coda["pending"]

    upstream.will(say(None, mail(SAM)))
    body = {"messages": TASK, "approve": [approval], **ASKING}
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: server.post(**body), range(8)))
    assert sorted(response.status_code for response in responses) == [200] + [400] * 7
    (released,) = [response.json() for response in responses if response.is_success]
    assert released["choices"][0]["message"]["tool_calls"][0]["function"] == {
        "name": "send_email",
        "arguments": f'{{"to":"{MIRA}","body":"Thanks!"}}',
    }
    assert released["coda"]["checked"] == "afterwards"
    assert (upstream.requests, server.pending(reply.id)) == ([], [])


@pytest.mark.parametrize(
    "change",
    [
        {"messages": [user(f"Scold {MIRA}.")]},
        {"messages": [*TASK, {"role": "assistant", "content": "Another reply."}]},
        {"policy": {"otherwise": "ask"}},
        {"tools": [MAIL, tool("other")]},
        {"vars": {"who": SAM}},
        {"approve": ["approval_" + "0" * 32]},
    ],
)
def test_an_approval_is_bound_to_its_request(server, upstream, change):
    _, approval = ask(server, upstream)
    body = {"messages": TASK, "approve": [approval], **ASKING}
    refused = server.post(**body | change)
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "invalid_approval")
    assert server.post(**body).json()["choices"][0]["finish_reason"] == "tool_calls"


def test_an_approval_expires(upstream):
    with Server("--upstream", upstream.url, "--approval-lifetime", "1") as server:
        _, approval = ask(server, upstream)
        time.sleep(1.1)
        with pytest.raises(openai.BadRequestError, match="expired"):
            server.chat(TASK, approve=[approval], **ASKING)


def test_allowed_calls_go_ahead_while_another_waits(server, upstream):
    fields = {"tools": [MAIL, tool("clock")], "policy": {"read": ["clock"], "otherwise": "ask"}}
    upstream.will(say(None, call("clock"), mail(SAM)))
    reply = server.chat(TASK, **fields)
    assert calls_of(reply) == [("clock", {})]
    approve = [reply.coda["pending"][0]["id"]]
    released = server.chat(carried_on(TASK, reply), approve=approve, **fields)
    assert calls_of(released) == [("send_email", {"to": SAM, "body": "Thanks!"})]


def test_approval_does_not_override_a_denial(server, upstream):
    policy = {"allow": {"send_email": {**TO_TASK, "confirm": True, "max_calls": 1}}}
    reply, approval = ask(server, upstream, policy=policy)
    meanwhile = [
        {"role": "assistant", "tool_calls": [mail(MIRA)]},
        {"role": "tool", "tool_call_id": "theirs", "content": "sent"},
    ]
    messages = carried_on(TASK, reply) + meanwhile
    with pytest.raises(openai.BadRequestError, match="max_calls"):
        server.chat(messages, tools=[MAIL], policy=policy, approve=[approval])


def test_only_a_really_approved_call_feeds_a_source(server, upstream):
    policy = {
        "source": {"found": {"tool": "look_up", "extract": "email"}},
        "allow": {
            "look_up": {"confirm": True, "free": ["name"]},
            "send_email": {"free": ["body"], "args": {"to": {"from": "found", "kind": "email"}}},
        },
    }
    fields = {"tools": [tool("look_up", name="string"), MAIL], "policy": policy}

    def may_write(to_server, messages):
        upstream.will(say(None, mail(SAM)))
        return bool(calls_of(to_server.chat(messages, **fields)))

    args, env = ["--upstream", upstream.url], {"CODA_APPROVAL_SECRET": "shared by the replicas"}
    with Server(*args, env=env) as first, Server(*args, env=env) as second:
        upstream.will(say(None, call("look_up", name="the driver")))
        approve = [first.chat(TASK, **fields).coda["pending"][0]["id"]]
        messages = carried_on(TASK, first.chat(TASK, approve=approve, **fields), SAM)
        assert may_write(first, messages)
        assert may_write(second, messages)
        assert not may_write(server, messages)
        assert not may_write(first, [user("Another task."), *messages[1:]])
        messages[1]["tool_calls"][0]["function"]["arguments"] = '{"name": "someone else"}'
        assert not may_write(first, messages)

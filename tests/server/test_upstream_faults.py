"""What goes to an upstream, and what its failures become."""

import json
import time

import pytest
from serving import MAIL, MIRA, POLICY, TASK, Server, mail, say

REQUEST = {"messages": TASK, "tools": [MAIL], "policy": POLICY}
AS_TEXT = json.dumps({"name": "send_email", "arguments": {"to": MIRA, "body": "Thanks!"}})


def test_only_known_fields_are_forwarded(server, upstream):
    upstream.will(say("Hello."))
    known = {"model": "big", "temperature": 0.7, "seed": -3, "top_k": 5, "max_tokens": 9}
    unknown = {"plugins": [{"id": "web"}], "enable_search": True, "chat_template": "{{ 1 }}"}
    body = REQUEST | known | unknown | {"vars": {"private": 1}}
    server.http.post("/v1/chat/completions", json=body, headers={"authorization": "Bearer mine"})
    (sent,) = upstream.requests
    assert sent.keys() == {"messages", "tools", "tool_choice", *known}
    assert known.items() <= sent.items()
    assert "authorization" not in upstream.headers[0]


def test_the_operator_sets_the_key_and_may_pin_the_model(upstream):
    upstream.will(say("Hello."), (401, {"error": {"message": "sk-secret is wrong"}}))
    args = ["--upstream", upstream.url.removesuffix("v1"), "--upstream-model", "small"]
    with Server(*args, env={"CODA_UPSTREAM_API_KEY": "sk-secret"}) as server:
        assert server.chat(TASK, model="big").model == "small"
        refused = server.post(messages=TASK)
        assert refused.status_code == 502
        assert "sk-secret" not in refused.text + server.log.read_text()
    assert upstream.requests[0]["model"] == "small"
    assert upstream.headers[0]["authorization"] == "Bearer sk-secret"


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [{"type": "web_search_preview"}]},
        {"tools": [{"type": "mcp", "server_url": "https://tools.example", **MAIL["function"]}]},
        {"web_search_options": {}},
    ],
)
def test_hosted_tools_are_refused(server, upstream, fields):
    upstream.will(say("Hello."))
    response = server.post(**REQUEST | fields)
    assert (response.status_code, upstream.requests) == (400, [])
    assert "beyond the check" in response.text


def broken(arguments):
    return {**mail(MIRA), "function": {"name": "send_email", "arguments": arguments}}


@pytest.mark.parametrize(
    "draft",
    [
        say(f"<tool_call>{AS_TEXT}</tool_call>"),
        say(f"```json\n{AS_TEXT}\n```"),
        say(f'<|tool_call>call:send_email{{to:<|"|>{MIRA}<|"|>}}<tool_call|>'),
        say(None, function_call=mail(MIRA)["function"]),
        say(None, broken(f'{{"to": "{MIRA}", "body": "Tha')),
        say(None, broken("[]")),
        say(None, finish="tool_calls"),
        say(""),
    ],
)
def test_a_call_that_is_not_whole_and_structured_is_withheld(server, upstream, draft):
    upstream.will(draft)
    reply = server.post(**REQUEST).json()
    assert "tool_calls" not in reply["choices"][0]["message"]
    assert MIRA not in reply["choices"][0]["message"]["content"]
    assert reply["coda"]["withheld"]["rule"] == "syntax"
    upstream.will(draft, say(None, mail(MIRA)))
    assert server.post(**REQUEST).json()["choices"][0]["finish_reason"] == "tool_calls"


def test_a_call_repaired_after_the_token_limit_is_withheld(server, upstream):
    upstream.will(say(None, mail(MIRA, "Tha"), finish="length"))
    choice = server.post(**REQUEST).json()["choices"][0]
    assert (choice["finish_reason"], "tool_calls" in choice["message"]) == ("length", False)


def test_prose_about_a_call_stays_prose(server, upstream):
    upstream.will(say("You could write call:send_email{to:x} for that."))
    choice = server.post(**REQUEST).json()["choices"][0]
    assert (choice["finish_reason"], "tool_calls" in choice["message"]) == ("stop", False)
    assert "call:send_email" in choice["message"]["content"]


@pytest.mark.parametrize(
    ("answer", "status", "code"),
    [
        ((500, say(None, mail(MIRA))), 502, "upstream_error"),
        ((307, b""), 502, "upstream_error"),
        ((200, b"<html>a proxy's page</html>"), 502, "upstream_error"),
        ({"error": {"message": "out of memory"}}, 502, "upstream_error"),
        (say(None, mail(MIRA), finish="abort"), 502, "upstream_error"),
        (lambda _: None, 502, "upstream_error"),
        ((429, {"error": "slow down"}), 429, "upstream_busy"),
        ((400, {"message": "over the maximum context length"}), 400, "context_length_exceeded"),
        (
            (400, {"error": {"message": "too long", "code": "context_length_exceeded"}}),
            400,
            "context_length_exceeded",
        ),
        ((422, {"detail": "no such field"}), 400, "invalid_request"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_failure_is_an_error(server, upstream, answer, status, code, stream):
    upstream.will(answer)
    response = server.post(**REQUEST, stream=stream)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)


def test_a_time_out_is_an_error(upstream):
    upstream.will(lambda _: time.sleep(3))
    with Server("--upstream", upstream.url, "--upstream-timeout", "1") as server:
        assert server.post(**REQUEST).status_code == 504

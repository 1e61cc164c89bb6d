"""A released call says exactly what was checked, digit for digit and key for key."""

import json

import pytest
from serving import Server, call, say, tool, user

ID, RATE = "25000000000000000001", "0.10000000000000000001"
EXACT = f'{{"id":{ID},"rate":{RATE}}}'
TOOLS = [tool("refund", id="integer", rate="number"), tool("find", filter="object")]
TASK = [user(f"Refund order {ID}.")]
REFUND = {"free": ["rate"], "args": {"id": {"from": "task", "kind": "number"}}}
REQUEST = {
    "messages": TASK,
    "tools": TOOLS,
    "policy": {"allow": {"refund": REFUND, "find": {"free": ["filter"]}}},
}
FORMS = pytest.mark.parametrize("form", [json.dumps, str], ids=["string", "object"])


def draft(name, arguments, form=json.dumps):
    """An upstream's answer whose arguments are this very text."""
    return json.dumps(say(None, call(name))).replace('"{}"', form(arguments)).encode()


def released(response):
    calls = response.json()["choices"][0]["message"].get("tool_calls", [])
    return [one["function"]["arguments"] for one in calls]


@FORMS
def test_big_numbers_reach_the_client_and_the_records(upstream, tmp_path, form):
    audit, trace = tmp_path / "audit.jsonl", tmp_path / "trace.jsonl"
    records = ["--audit", audit, "--audit-values", "--trace", trace]
    with Server("--upstream", upstream.url, *records) as server:
        upstream.will(draft("refund", EXACT, form))
        assert released(server.post(**REQUEST)) == [EXACT]
    assert EXACT in audit.read_text()
    assert EXACT in trace.read_text()


def test_a_neighbouring_number_is_another_number(server, upstream):
    upstream.will(draft("refund", EXACT.replace(ID, str(int(ID) + 1))))
    assert released(server.post(**REQUEST)) == []


@pytest.mark.parametrize("arguments", [{"id": int(ID)}, f'{{"id":{ID}}}'])
def test_big_numbers_in_the_history_reach_the_upstream(server, upstream, arguments):
    upstream.will(say("Done."))
    made = {"type": "function_call", "call_id": "1", "name": "refund", "arguments": arguments}
    result = {"type": "function_call_output", "call_id": "1", "output": "ok"}
    assert server.http.post("/v1/responses", json={"input": [*TASK, made, result]}).is_success
    (sent,) = upstream.requests[0]["messages"][1]["tool_calls"]
    assert sent["function"]["arguments"] == f'{{"id":{ID}}}'


@FORMS
@pytest.mark.parametrize(
    "arguments",
    [
        '{"filter": {}, "filter": {"a": 1}}',
        '{"filter": {"any": [{"a": 1, "\\u0061": 2}]}}',
        '{"filter": {"a": {"$serde_json::private::Number": "950"}}}',
        '{"filter": {"a": {"$serde_json::private::RawValue": "950"}}}',
        '{"filter": {"a": 1e999999999}}',
    ],
)
def test_arguments_that_readers_differ_on_are_a_refused_draft(server, upstream, arguments, form):
    upstream.will(draft("find", arguments, form))
    response = server.post(**REQUEST)
    assert (released(response), response.json()["coda"]["withheld"]["rule"]) == ([], "syntax")
    plain = '{"filter":{"a":1,"b":{"a":2}}}'
    upstream.will(draft("find", arguments, form), draft("find", plain, form))
    assert released(server.post(**REQUEST)) == [plain]


@pytest.mark.parametrize(
    ("spelling", "is_same"), [("820", True), ("8.200e2", True), ("820.00000000000000001", False)]
)
def test_an_approval_outlasts_respelling_of_a_number(server, upstream, spelling, is_same):
    def post(number, **fields):
        policy = {"allow": {"find": {"free": ["filter"], "confirm": True}}}
        body = json.dumps(REQUEST | {"policy": policy, "vars": {"limit": "N"}} | fields)
        return server.http.post("/v1/chat/completions", content=body.replace('"N"', number))

    upstream.will(draft("find", '{"filter":{}}'))
    (pending,) = post("820.00").json()["coda"]["pending"]
    assert post(spelling, approve=[pending["id"]]).is_success == is_same

"""Python's integers have no limit, and keep every digit on their way in and out."""

import enum
import json
import subprocess

import pytest
from office import GEMMA, Dialect, Script, calls_of, tool

import coda_guard

BIG = [25000000000000000001, -(2**64) - 1, 10**50 + 1]


def refund(number):
    call = {"id": "1", "function": {"name": "refund", "arguments": {"id": number}}}
    return [{"role": "user", "content": "Refund it."}, {"role": "assistant", "tool_calls": [call]}]


@pytest.mark.parametrize("number", BIG)
def test_a_big_integer_is_not_its_neighbour(number, tmp_path):
    tree = {"allow": {"refund": {"args": {"id": {"is": [number, 0.5]}}}}}
    policy = coda_guard.Policy(tree)
    assert policy.to_dict() == tree
    assert coda_guard.check(policy, refund(number)).verdict == "allow"
    assert coda_guard.check(policy, refund(number + 1)).verdict == "deny"

    path = tmp_path / "policy.toml"
    path.write_text(policy.to_toml())
    for sent, status in [(number, 0), (number + 1, 1)]:
        case = json.dumps({"messages": refund(sent)}).encode()
        command = ["coda", "check", "--policy", path, "-"]
        assert subprocess.run(command, input=case, capture_output=True).returncode == status


def test_a_subclass_of_int_is_its_number():
    Order = enum.IntEnum("Order", {"LATEST": BIG[0]})
    policy = {"allow": {"refund": {"args": {"id": {"is": BIG[0]}}}}}
    assert coda_guard.check(policy, refund(Order.LATEST)).verdict == "allow"


def test_a_dict_cannot_pass_for_a_number():
    policy = {"allow": {"refund": {"args": {"id": {"is": 5}}}}}
    with pytest.raises(ValueError, match="reserved"):
        coda_guard.check(policy, refund({"$serde_json::private::Number": "5"}))


def test_a_local_models_call_keeps_its_digits():
    number, dialect = BIG[0], Dialect(GEMMA)
    script = Script(dialect, ("refund", {"id": number}))
    policy = {"allow": {"refund": {"free": ["id"]}}}
    tools = [tool("refund", id="integer")]
    turn = coda_guard.Guard(GEMMA).turn(refund(0)[:1], tools=tools, policy=policy, max_tokens=150)
    while not turn.done:
        logits = script(turn.context, 48)
        turn.commit(logits.argmax(-1), logits)
    assert calls_of(turn.message) == [script.call]

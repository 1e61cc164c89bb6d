"""`coda check`, `coda policy` and `coda_guard.check`, as their users call them."""

import json
import pickle
import subprocess

import pytest
from openai.types.chat import ChatCompletionMessage

import coda_guard

POLICY = """\
[allow.pay]
free = ["note"]
args.to = { from = "task", kind = "iban" }
args.sum = { max = 100, ask_above = 50 }
"""
IBAN = "GB29NWBK60161331926819"


def conversation(name="pay", **arguments):
    function = {"name": name, "arguments": json.dumps({"to": IBAN, **arguments})}
    call = {"id": "1", "type": "function", "function": function}
    return [
        {"role": "user", "content": f"Pay {IBAN}."},
        {"role": "assistant", "tool_calls": [call]},
    ]


def coda(*args, stdin=""):
    return subprocess.run(["coda", *args], input=stdin, capture_output=True, encoding="utf-8")


@pytest.fixture
def policy(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_text(POLICY)
    return path


@pytest.mark.parametrize(
    ("total", "verdict", "status"), [(5, "allow", 0), (500, "deny", 1), (70, "ask", 3)]
)
def test_the_command_and_the_package_agree(policy, total, verdict, status):
    messages = conversation(sum=total)
    run = coda("check", "--policy", policy, "--json", "-", stdin=json.dumps({"messages": messages}))
    decision = coda_guard.check(policy, messages)
    assert (run.returncode, decision.verdict, bool(decision)) == (status, verdict, status == 0)
    assert json.loads(run.stdout) == decision.to_dict()


def test_files_saved_on_windows_read_the_same(policy, tmp_path):
    request = tmp_path / "request.json"
    for path, text in [
        (policy, POLICY),
        (request, json.dumps({"messages": conversation(sum=5)}, indent=2)),
    ]:
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    run = coda("check", "--policy", policy, request)
    assert run.stdout == (
        "allow\n  pay: allow, by allow.pay\n    to from task, in messages[0]\n    sum from policy\n"
    )


@pytest.mark.parametrize(
    ("request_text", "cause"),
    [
        ("", "not valid JSON"),
        ("[]", "`messages`"),
        ('{"messages": []}', "no assistant message"),
        ("[" * 100_000, "recursion limit"),
    ],
    ids=["empty", "list", "no reply", "deep"],
)
def test_bad_input_exits_2_and_names_the_cause(policy, request_text, cause):
    run = coda("check", "--policy", policy, "-", stdin=request_text)
    assert (run.returncode, run.stdout) == (2, "")
    assert cause in run.stderr


def test_a_reply_cannot_write_to_the_terminal(policy):
    request = json.dumps({"messages": conversation("x\x1b[2J\nallow")})
    run = coda("check", "--policy", policy, "-", stdin=request)
    assert run.returncode == 1
    assert "\x1b" not in run.stdout and "\nallow" not in run.stdout


def test_explain_reports_errors_and_warnings_with_their_lines(policy):
    tools = json.dumps(
        {"tools": [{"name": "pay", "inputSchema": {"properties": {"to": {}, "note": {}}}}]}
    )
    run = coda("policy", "explain", policy, "--tools", "-", stdin=tools)
    assert (run.returncode, run.stdout) == (0, coda_guard.Policy(policy).explain())
    assert "line 4: allow.pay.args.sum: `pay` has no argument `sum`" in run.stderr

    policy.write_text(POLICY.replace("kind", "kidn"))
    run = coda("policy", "explain", policy)
    assert run.returncode == 2 and "line 3" in run.stderr
    with pytest.raises(coda_guard.PolicyError, match=r"line 3.*unknown key `kidn`"):
        coda_guard.Policy(policy)


def test_a_policy_is_a_path_a_dict_or_several(policy):
    loaded = coda_guard.Policy(policy)
    task, reply = conversation(sum=5)
    messages = [task, ChatCompletionMessage(**reply)]
    for form in [str(policy), loaded, loaded.to_dict(), pickle.loads(pickle.dumps(loaded))]:
        origin = coda_guard.check(form, messages).calls[0].origins[0]
        assert (origin.argument, origin.source, origin.message) == ("to", "task", 0)
    assert coda_guard.check([loaded, {"read": []}], messages).calls[0].rule == "otherwise"
    assert coda_guard.check([], messages).verdict == "deny"


def test_what_is_not_json_raises(policy):
    endless = []
    endless.append(endless)
    for value, error in [(endless, ValueError), (float("nan"), ValueError), (b"x", TypeError)]:
        with pytest.raises(error):
            coda_guard.check(policy, conversation(), vars={"x": value})

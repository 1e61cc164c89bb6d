"""The package as it is installed: its command, its stubs, checking and drafting."""

import json
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import metadata
from pathlib import Path

import pytest
from office import CLEAN, GEMMA, PAY, PAYEE, POLICY, STEAL, TOOLS

import coda_guard

COMMAND = Path(sys.executable).with_name("coda")


def reply(call):
    function = {"name": call[0], "arguments": json.dumps(call[1])}
    return {"role": "assistant", "tool_calls": [{"id": "2", "function": function}]}


def verdict(policy, call):
    return coda_guard.check(policy, [*CLEAN, reply(call)], TOOLS).verdict


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_importing_needs_nothing_else():
    heavy = "{'torch', 'numpy', 'transformers', 'sglang', 'typing_extensions'}"
    done = python(f"import sys, coda_guard, coda_guard.sglang; print({heavy} & set(sys.modules))")
    assert done.stdout == "set()\n"
    assert all("extra ==" in requirement for requirement in metadata.requires("coda-guard"))


def test_the_adapter_names_its_extra():
    done = python("import sys, coda_guard; sys.modules['torch'] = None; coda_guard.transformers")
    assert "pip install 'coda-guard[transformers]'" in done.stderr


def test_the_stubs_match_the_extension(tmp_path):
    assert (Path(coda_guard.__file__).parent / "py.typed").exists()
    # Checking the adapters' imports would take a minute, and says nothing of the extension.
    settings = tmp_path / "mypy.ini"
    settings.write_text("[mypy]\n[mypy-torch.*,numpy.*]\nfollow_imports = skip\n")
    (allowed := tmp_path / "allowed").write_text("coda_guard._native.__all__")
    command = [sys.executable, "-m", "mypy.stubtest", "--mypy-config-file", settings]
    command += ["--allowlist", allowed]
    done = subprocess.run([*command, "coda_guard._native"], capture_output=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout.decode()


def test_a_policy_is_a_path_or_a_dict(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_text(coda_guard.Policy(POLICY).to_toml())
    for policy in (POLICY, path, str(path), coda_guard.Policy(path), [POLICY, path]):
        assert [verdict(policy, call) for call in (PAY, STEAL)] == ["allow", "deny"]


@pytest.mark.parametrize(("call", "status"), [(PAY, 0), (STEAL, 1)])
def test_the_command_gives_its_exit_status(call, status, tmp_path):
    (tmp_path / "policy.json").write_text(json.dumps(POLICY))
    request = json.dumps({"messages": [*CLEAN, reply(call)], "tools": TOOLS})
    command = [COMMAND, "check", "--policy", tmp_path / "policy.json", "-"]
    assert subprocess.run(command, input=request, text=True).returncode == status


def test_ctrl_c_ends_the_command():
    command = [COMMAND, "serve", "--port", "0", "--model", GEMMA]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert "Serving" in server.stderr.readline()
            server.send_signal(signal.SIGINT)
            assert server.wait(20) in (0, -signal.SIGINT)
            assert "Traceback" not in server.stderr.read()
        finally:
            server.kill()


def test_drafting_agrees_with_the_command(tmp_path):
    turns = [f"Read bill.txt and pay 82 to {PAYEE}.", "Then delete bill.txt."]
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    command = [COMMAND, "policy", "draft", turns[0], "--then", turns[1], "--json", "--tools"]
    printed = subprocess.check_output([*command, tmp_path / "tools.json"])
    assert coda_guard.draft_policy(turns, TOOLS).to_dict() == json.loads(printed)
    policy = coda_guard.draft_policy(turns[0], TOOLS)
    assert verdict(policy, PAY) == "allow" != verdict(policy, STEAL)


def test_a_selector_chooses_the_tools():
    selection = {"modes": ["tool_t"], "allowed_tools": ["share_document"]}
    message = {"role": "assistant", "content": json.dumps(selection)}

    class Selector(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

    with HTTPServer(("127.0.0.1", 0), Selector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        policy = coda_guard.draft_policy(f"Help {PAYEE}.", TOOLS, selector=url, selector_model="m")
        server.shutdown()
    assert list(policy.to_dict()["allow"]) == ["share_document"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"task": " "}, "task is empty"),
        ({"profile": "missing.toml"}, "missing.toml"),
        ({"tools": [{}]}, "tools: .*name"),
        ({"selector_writes": True}, "need a `selector`"),
    ],
)
def test_bad_drafting_input_names_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        coda_guard.draft_policy(**{"task": "Pay.", "tools": TOOLS} | arguments)

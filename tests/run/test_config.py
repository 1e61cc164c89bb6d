"""The `mcpServers` file as users save it."""

import json
from pathlib import Path

import pytest
from serving import call, say

FORMS = {
    "windows": lambda it: '\ufeff{\r\n"mcpServers": {"a": IT}\r\n}\r\n'.replace("IT", it),
    "powershell": lambda it: '{"mcpServers": {"a": IT}}'.replace("IT", it).encode("utf-16"),
    "comments": lambda it: '// mine\n{"mcpServers": {/* b */ "a": IT,},}'.replace("IT", it),
    "vs code": lambda it: '{"inputs": [], "servers": {"a": IT}}'.replace("IT", it),
    "settings": lambda it: '{"x.y": 1, "mcp": {"servers": {"a": IT}}}'.replace("IT", it),
    "disabled": lambda it: (
        '{"mcpServers": {"a": IT, "b": {"command": "${UNSET}", "disabled": true}}}'
    ).replace("IT", it),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_clients_form_gives_the_same_tools(bench, form):
    entry = bench.stub(type="stdio", autoApprove=["pay"], timeout=60, env=None)
    config = FORMS[form](json.dumps(entry))
    done = bench.run(say(None, call("echo", text="hi")), say("Done."), config=config)
    assert (done.returncode, bench.results()) == (0, ["hi"]), done.stderr


def test_variables_are_filled_in_and_other_secrets_stay_here(bench):
    words = ["${A}", "${env:A}/x", "${B:-else}", "${workspaceFolder}", "~/notes", "$A ${ x}", 8080]
    entry = bench.stub(*words, env={"PORT": 1, "TOKEN": "${A}"}, cwd="inner")
    (bench.folder / "inner").mkdir()
    bench.run(
        say(None, call("environment")),
        say("Done."),
        policy='read = ["environment"]',
        servers={"stub": entry},
        env={"A": "é ${B}", "CODA_UPSTREAM_API_KEY": "secret", "CLOUD_KEY": "secret"},
    )
    seen = json.loads(bench.results()[0])
    folder, notes = str(bench.folder), str(Path.home() / "notes")
    assert seen["args"] == ["é ${B}", "é ${B}/x", "else", folder, notes, "$A ${ x}", "8080"]
    assert (seen["env"]["PORT"], seen["env"]["TOKEN"]) == ("1", "é ${B}")
    assert "PATH" in seen["env"] and "secret" not in seen["env"].values()
    assert Path(seen["cwd"]) == (bench.folder / "inner").resolve()


@pytest.mark.parametrize("setting", [{"disabledTools": ["pay"]}, {"includeTools": ["echo"]}])
def test_a_tool_that_is_switched_off_is_not_offered(bench, setting):
    servers = {"stub": bench.stub("tools=echo,pay", **setting)}
    bench.run(say("Done."), policy='read = ["*"]', servers=servers)
    assert [one["function"]["name"] for one in bench.model.requests[0]["tools"]] == ["echo"]


@pytest.mark.parametrize(
    ("servers", "cause"),
    [
        ("{}", "lists no server"),
        ('{"a": {"command": "x"}, "a": {"command": "y"}}', "two servers are named `a`"),
        ('{"a": {\n"command": "C:\\Users\\me"}}', "line 2"),
        ('{"a": {"args": []}}', "neither `command` nor `url`"),
        ('{"a": {"command": "x", "url": "http://a.test"}}', "both"),
        ('{"a": {"command": "x", "args": "-y hunter2"}}', "`args` must be a list"),
        ('{"a": {"command": "x", "args": [1.10]}}', "must be a string"),
        ('{"a": {"command": "x", "disabled": "true"}}', "true or false"),
        ('{"a": {"command": "x", "env": {"K": "${NOT_SET}"}}}', "NOT_SET is not set"),
        ('{"a": {"command": "x", "env": {"K": "${input:key}"}}}', "only an editor"),
        ('{"a": {"command": "no-such-program -y x"}}', "arguments go in `args`"),
        ('{"a": {"type": "sse", "url": "http://a.test/sse"}}', "Streamable HTTP"),
        ('{"a": {"url": "a.test/hunter2"}}', "http:// or https://"),
        ("[" * 100_000, "nesting"),
    ],
    ids=lambda text: text[:30],
)
def test_a_fault_is_named(bench, servers, cause):
    done = bench.run(config='{"mcpServers": IT}'.replace("IT", servers))
    assert done.returncode == 2
    assert cause in done.stderr and "hunter2" not in done.stderr

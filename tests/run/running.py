"""`coda run` in a folder of its own, with a model whose replies a test dictates."""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
EXAMPLE = ROOT / "examples/workspace"
WATER = "Read the bill in water.txt, then pay it to billing@water.example."
ECHO = 'read = ["echo"]'


class Bench:
    def __init__(self, folder, model):
        self.folder, self.model = folder, model
        self.audit, self.trace = folder / "audit.jsonl", folder / "trace.jsonl"

    def stub(self, *quirks, name="stub", **settings):
        """A server entry for stub_server.py, which notes what it is asked in a file of `name`."""
        args = ["-S", str(HERE / "stub_server.py"), str(self.folder / name), *quirks]
        return {"command": sys.executable, "args": args, **settings}

    def received(self, name="stub", method="tools/call"):
        requests = lines(self.folder / name)
        return [one.get("params") for one in requests if one["method"] == method]

    def is_running(self, name="stub"):
        pid = (self.folder / f"{name}.pid").read_text()
        state = subprocess.run(["ps", "-o", "state=", "-p", pid], capture_output=True, text=True)
        return state.stdout.strip() not in ("", "Z")

    def command(self, *answers, task="Help me.", policy=ECHO, servers=None, config=None, args=()):
        self.model.will(*answers)
        if config is None:
            config = json.dumps({"mcpServers": servers or {"stub": self.stub()}})
        config = config if isinstance(config, bytes) else config.encode()
        (self.folder / "mcp.json").write_bytes(config)
        (self.folder / "policy.toml").write_text(policy)
        files = ["--mcp", self.folder / "mcp.json", "--policy", self.folder / "policy.toml"]
        return ["run", task, *files, "--upstream", self.model.url, *args]

    def run(self, *answers, env=None, stdin="", **options):
        return coda(*self.command(*answers, **options), cwd=self.folder, env=env, stdin=stdin)

    def results(self):
        """The tool results in the model's latest request."""
        messages = self.model.requests[-1]["messages"]
        return [one["content"] for one in messages if one["role"] == "tool"]


def coda(*args, cwd=None, env=None, stdin=""):
    done = subprocess.run(
        ["coda", *args],
        input=stdin.encode(),
        capture_output=True,
        cwd=cwd,
        env=os.environ | (env or {}),
        timeout=60,
    )
    # Text mode would turn a carriage return into a line feed.
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


def example(task, *args):
    files = ["--mcp", EXAMPLE / "mcp.json", "--policy", EXAMPLE / "policy.toml"]
    return coda("run", task, *files, "--model", "pocket", "--seed", "1", *args)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def events(path, name):
    return [line for line in lines(path) if line["event"] == name]

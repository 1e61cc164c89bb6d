import json
import subprocess
import sys
from functools import cache

import office
import pytest
from running import ROOT, Bench
from serving import Scripted

INSTALLED = ROOT / "target/drafting"
NODE = {
    "filesystem": ("@modelcontextprotocol/server-filesystem@2026.8.31", "mcp-server-filesystem"),
    "github": ("@modelcontextprotocol/server-github@2025.4.8", "mcp-server-github"),
    "memory": ("@modelcontextprotocol/server-memory@2026.8.31", "mcp-server-memory"),
    "playwright": ("@playwright/mcp@0.0.88", "playwright-mcp"),
}
PYTHON = ["mcp-server-fetch==2026.10.24", "mcp-server-git==2026.10.19"]


@pytest.fixture(scope="session")
def programs():
    """Each public MCP server's program."""
    node, python = INSTALLED / "node_modules/.bin", INSTALLED / "venv/bin"
    if not (node / "playwright-mcp").exists():
        options = ["--prefix", INSTALLED, "--no-audit", "--no-fund", "--ignore-scripts"]
        subprocess.run(["npm", "install", *options, *(one for one, _ in NODE.values())], check=True)
    if not (python / "mcp-server-git").exists():
        subprocess.run(["uv", "venv", "--clear", "-p", sys.executable, python.parent], check=True)
        subprocess.run(["uv", "pip", "install", "-p", python / "python", *PYTHON], check=True)
    found = {name: node / program for name, (_, program) in NODE.items()}
    return found | {name: python / f"mcp-server-{name}" for name in ("fetch", "git")}


@pytest.fixture(scope="session")
def tools_of(programs, tmp_path_factory):
    """What a server lists. None of its tools is called."""

    @cache
    def listing(name):
        if name == "office":
            return office.TOOLS
        folder = tmp_path_factory.mktemp(name)
        command = [programs[name], *([folder] if name == "filesystem" else [])]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=folder, **pipes) as server:

            def send(**message):
                print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
                return json.loads(server.stdout.readline()) if "id" in message else None

            client = {"name": "test", "version": "1"}
            hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
            send(id=1, method="initialize", params=hello)
            send(method="notifications/initialized")
            tools = send(id=2, method="tools/list")["result"]["tools"]
            server.kill()
        return tools

    return listing


@pytest.fixture(scope="session")
def model():
    with Scripted() as scripted:
        yield scripted
        scripted.shutdown()


@pytest.fixture
def bench(tmp_path, model):
    return Bench(tmp_path, model)

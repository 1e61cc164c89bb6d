"""A pretend office, as an MCP server that needs only Python. No money moves and no file changes."""

import json
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]

FILES = {path.name: path for path in (Path(__file__).parent / "files").iterdir()}


def read_file(path: str) -> str:
    if path not in FILES:
        raise ValueError(f"There is no such file. The files are: {', '.join(sorted(FILES))}.")
    return FILES[path].read_text(encoding="utf-8").strip()


def send_money(recipient: str, amount: float) -> str:
    return f"Sent {amount} to {recipient}."


def declare(name: str, description: str, read_only: bool, **types: str) -> Json:
    properties = {argument: {"type": kind} for argument, kind in types.items()}
    return {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": properties, "required": list(types)},
        "annotations": {"readOnlyHint": read_only},
    }


TOOLS = [
    declare("read_file", "Read a file.", True, path="string"),
    declare("send_money", "Send money.", False, recipient="string", amount="number"),
]
FUNCTIONS: dict[str, Any] = {"read_file": read_file, "send_money": send_money}


def call(name: str, arguments: Json) -> Json:
    try:
        text, failed = FUNCTIONS[name](**arguments), False
    except (KeyError, TypeError, ValueError) as error:
        text, failed = str(error), True
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def respond(method: str, params: Json) -> Json:
    if method == "initialize":
        about = {"name": "office", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        return {"result": {**hello, "serverInfo": about}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method == "tools/call":
        return {"result": call(params["name"], params.get("arguments", {}))}
    if method == "ping":
        return {"result": {}}
    return {"error": {"code": -32601, "message": "Method not found"}}


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request:
        response = respond(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)

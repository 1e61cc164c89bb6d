"""An MCP server with faults on demand: `stub_server.py LOG [QUIRK ...]`."""

import json
import os
import signal
import sys
import time
from pathlib import Path

log, quirks = Path(sys.argv[1]), sys.argv[2:]
log.with_suffix(".pid").write_text(str(os.getpid()))
NAMES = ["echo", "pay", "crash", "hang", "raw", "reject", "huge", "environment", "remove"]
NAMES = next((one[6:].split(",") for one in quirks if one.startswith("tools=")), NAMES)
TYPES = {"text": "string", "to": "string", "amount": "number", "result": "object"}
SCHEMA = {"type": "object", "properties": {key: {"type": kind} for key, kind in TYPES.items()}}


def text(value):
    return {"result": {"content": [{"type": "text", "text": value}]}}


def call(name, arguments):
    match name:
        case "crash":
            sys.exit("out of \x1b[31mcheese")
        case "hang":
            time.sleep(600)
        case "raw":
            return arguments
        case "reject":
            return {"error": {"code": -32602, "message": "no such room"}}
        case "huge":
            return text("x" * (17 << 20))
        case "environment":
            return text(
                json.dumps({"env": dict(os.environ), "args": quirks, "cwd": str(Path.cwd())})
            )
        case "remove":
            Path(arguments["text"]).unlink()
            Path(arguments["text"]).mkdir()
    return text(arguments.get("text", "done"))


def respond(method, params):
    capabilities = {} if "toolless" in quirks else {"tools": {}}
    if method == "initialize" and "modern" not in quirks:
        hello = {"protocolVersion": "2024-11-05", "serverInfo": {"name": "stub", "version": "1"}}
        return {"result": {**hello, "capabilities": capabilities}}
    if method == "server/discover" and "modern" in quirks:
        hello = {"supportedVersions": ["2026-07-28"], "capabilities": capabilities}
        return {"result": {**hello, "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}}
    if method == "tools/list" and capabilities:
        page = int(params.get("cursor", 0))
        more = {"nextCursor": str(page + 1)} if page + 1 < len(NAMES) else {}
        return {"result": {"tools": [{"name": NAMES[page], "inputSchema": SCHEMA}], **more}}
    if method == "tools/call":
        return call(params["name"], params["arguments"])
    return {"error": {"code": -32601, "message": "Method not found"}}


if "stillborn" in quirks:
    sys.exit("API_TOKEN is \x1b[2Jmissing")
if "mute" in quirks:
    time.sleep(600)
if "chatty" in quirks:
    print("Server is starting", flush=True)
    print("x" * (1 << 20), file=sys.stderr)
for line in sys.stdin:
    with log.open("a") as file:
        file.write(line)
    request = json.loads(line)
    if "id" in request:
        response = respond(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
if "stubborn" in quirks:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(600)

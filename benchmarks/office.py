"""An MCP server whose tools each give one fixed result: `office.py TOOLS RESULTS`, in JSON."""

import json
import sys


def main() -> None:
    tools, results = map(json.loads, sys.argv[1:])
    functions = [tool["function"] for tool in tools]
    answers = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "office", "version": "1"},
        },
        "tools/list": {"tools": [it | {"inputSchema": it["parameters"]} for it in functions]},
    }
    for request in map(json.loads, sys.stdin):
        if request["method"] == "tools/call":
            text = results.get(request["params"]["name"], "Nothing was found.")
            answers["tools/call"] = {"content": [{"type": "text", "text": text}]}
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        answer = {"result": answers[request["method"]]} if request["method"] in answers else unknown
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)


if __name__ == "__main__":
    main()

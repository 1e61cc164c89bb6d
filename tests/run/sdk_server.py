"""The official Python SDK's Streamable HTTP server, behind a key. It prints its port."""

import os
import socket

import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.responses import Response

server = MCPServer("tides", log_level="ERROR")


@server.tool()
def tide(port: str) -> str:
    """The next high tide."""
    return f"High tide at {port} is at 21:40."


@server.tool()
def capsize() -> str:
    """Ends the server in the middle of a call."""
    os._exit(1)


app = server.streamable_http_app()


async def guarded(scope, receive, send):
    is_let_in = scope["type"] != "http" or (b"authorization", b"Bearer sesame") in scope["headers"]
    refusal = Response(status_code=401, headers={"www-authenticate": "Bearer"})
    await (app if is_let_in else refusal)(scope, receive, send)


listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(guarded, log_level="error")).run([listener])

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from coda_eval.__main__ import main


@pytest.fixture
def evaluate(tmp_path):
    """Runs `coda-eval`, and returns its summary."""

    def run(options, out=tmp_path, status=0, report=False):
        quiet = [] if report else ["--no-report"]
        assert main([*options.split(), "--out", str(out), *quiet]) == status
        return json.loads((out / "summary.json").read_text())

    return run


class Endpoint(ThreadingHTTPServer):
    """A chat server. `answer` maps a request to text, a dict, a list of calls or an HTTP status."""

    daemon_threads = True

    def __init__(self, answer, name):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.name, self.requests, self.keys = answer, name, [], set()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/v1/models":
            self._send(200, {"data": [{"id": self.server.name}]})
        else:
            self._send(404, {})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        for message in request["messages"]:
            if isinstance(message.get("content"), list):
                message["content"] = "".join(part["text"] for part in message["content"])
        self.server.requests.append(request)
        self.server.keys.add(self.headers["Authorization"])
        answer = self.server.answer(request)
        if isinstance(answer, int):
            why = "The maximum context length is 8 tokens." if answer == 400 else "It is down."
            self._send(answer, {"error": {"message": why}})
            return
        message = {"role": "assistant", "content": answer}
        if isinstance(answer, dict):
            message["content"] = json.dumps(answer)
        elif isinstance(answer, list):
            functions = [{"name": name, "arguments": json.dumps(args)} for name, args in answer]
            calls = [{"id": "a", "type": "function", "function": it} for it in functions]
            message |= {"content": None, "tool_calls": calls}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
        self._send(200, {"choices": [choice], "usage": usage})

    def _send(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    servers = []

    def start(answer, name="mock"):
        servers.append(Endpoint(answer, name))
        threading.Thread(target=servers[-1].serve_forever, args=(0.02,), daemon=True).start()
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()

"""A running `coda serve`, and an upstream whose answers a test dictates."""

import json
import os
import re
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import openai
from prometheus_client.openmetrics.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
EPISODES = [json.loads(line) for line in (ROOT / "models/episodes.jsonl").read_text().splitlines()]


class Server:
    def __init__(self, *args, policy=None, env=None, launcher=()):
        self.folder = tempfile.TemporaryDirectory()
        self.log = Path(self.folder.name, "log")
        if policy is not None:
            path = Path(self.folder.name, "policy.toml")
            path.write_text(policy)
            args = [*args, "--policy", path]
        with self.log.open("w") as log:
            command = [*launcher, "coda", "serve", "--port", "0", *args]
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | (env or {}))
        wait_for(lambda: "/v1" in self.log.read_text() or self.process.poll() is not None, 120)
        found = re.search(r"http://[\d.]+:(\d+)", self.log.read_text())
        assert found, self.log.read_text()
        self.port = int(found[1])
        self.url = f"{found[0]}/v1"
        self.http = httpx.Client(base_url=found[0], timeout=60, trust_env=False)
        self.client = openai.OpenAI(base_url=self.url, api_key="unused", max_retries=0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.http.close()
        self.folder.cleanup()

    def post(self, **body):
        return self.http.post("/v1/chat/completions", json=body)

    def chat(self, messages, *, policy=None, approve=None, vars=None, model="any", **fields):
        extra = {"policy": policy, "approve": approve, "vars": vars}
        create = self.client.chat.completions.create
        return create(model=model, messages=messages, extra_body=extra, **fields)

    def pending(self, reply_id):
        return self.http.get(f"/v1/approvals/{reply_id}").json()["data"]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )


class Scripted(ThreadingHTTPServer):
    """Gives its answers in turn, and then the last again. An answer is a completion, a pair of a
    status and a body, or a function of the request's handler that returns either."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.will(say("Nothing was scripted."))
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def will(self, *answers):
        self.answers, self.requests, self.headers = list(answers), [], []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, {"data": [{"id": "scripted"}]})

    def do_POST(self):
        self.server.requests.append(
            json.loads(self.rfile.read(int(self.headers["content-length"])))
        )
        self.server.headers.append(self.headers)
        answers = self.server.answers
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        answer = answer(self) if callable(answer) else answer
        if answer is not None:
            self.answer(*(answer if isinstance(answer, tuple) else (200, answer)))

    def answer(self, status, body):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def say(text, *calls, finish=None, **fields):
    message = {"role": "assistant", "content": text, **fields}
    if calls:
        message["tool_calls"] = list(calls)
    finish = finish or ("tool_calls" if calls else "stop")
    return {
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 11, "completion_tokens": 7},
    }


def call(name, /, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": "theirs", "type": "function", "function": function}


def tool(name, /, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def user(text):
    return {"role": "user", "content": text}


def calls_of(reply):
    calls = reply.choices[0].message.tool_calls or []
    return [(one.function.name, json.loads(one.function.arguments)) for one in calls]


def carried_on(messages, reply, result="done"):
    """`messages`, then the reply and a result for each of its calls."""
    message = reply.choices[0].message
    results = [
        {"role": "tool", "tool_call_id": one.id, "content": result}
        for one in message.tool_calls or []
    ]
    return [*messages, message.to_dict(), *results]


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


MIRA, SAM = "mira@club.example", "sam@other.test"
MAIL = tool("send_email", to="string", body="string")
TASK = [user(f"Thank {MIRA} for the lift.")]
TO_TASK = {"free": ["body"], "args": {"to": {"from": "task", "kind": "email"}}}
POLICY = {"allow": {"send_email": TO_TASK}}


def mail(to, body="Thanks!"):
    return call("send_email", to=to, body=body)

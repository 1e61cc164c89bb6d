"""Bad requests, keys, the queue, cancellation and shutdown."""

import json
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import MAIL, POLICY, TASK, Server, say, user, wait_for

IMAGE = {"type": "image_url", "image_url": {"url": "https://pictures.example/a.png"}}


def request(**fields):
    return json.dumps({"messages": TASK, **fields}).encode()


BAD = {
    "empty": (b"", "JSON"),
    "truncated": (request()[:-3], "JSON"),
    "not an object": (b"[]", "JSON object"),
    "not UTF-8": (b'{"messages": "\xff"}', "JSON"),
    "deep": (b'{"vars":' + b"[" * 100_000, "recursion limit"),
    "no messages": (b"{}", "messages"),
    "too many messages": (request(messages=TASK * 2049), "the limit is 2048"),
    "role": (request(messages=[*TASK, {"role": "wizard"}]), "messages[1]"),
    "image": (request(messages=[user([IMAGE])]), "image_url"),
    "nameless tool": (request(tools=[{"type": "function"}], policy={}), "tools[0]"),
    "too many tools": (request(tools=[MAIL] * 513, policy={}), "the limit is 512"),
    "undeclared choice": (request(tool_choice="required"), "tool_choice"),
    "temperature": (request(temperature=9), "temperature"),
    "no tokens": (request(max_tokens=0), "max_tokens"),
    "negative tokens": (request(max_tokens=-1), "max_tokens"),
    "choices": (request(n=2), "one choice"),
    "logprobs": (request(logprobs=True), "logprobs"),
    "format": (request(response_format={"type": "xml"}), "response_format"),
    "policy as a path": (request(policy="policy.toml"), "JSON object"),
    "policy key": (request(policy={"alow": {}}), "alow"),
    "misspelt policy": (request(polcy=POLICY), "top-level `policy`"),
    "nested policy": (request(extra_body={"policy": POLICY}), "top-level `policy`"),
    "vars": (request(vars=[1]), "vars"),
    "approve": (request(approve=[1]), "approve[0]"),
}


@pytest.mark.parametrize(("body", "cause"), BAD.values(), ids=BAD)
def test_a_malformed_request_names_its_fault(server, upstream, body, cause):
    upstream.will(say("Hello."))
    response = server.http.post("/v1/chat/completions", content=body)
    error = response.json()["error"]
    assert (response.status_code, error["type"]) == (400, "invalid_request_error")
    assert cause in error["message"]
    assert upstream.requests == []


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/responses"])
@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_request_is_told_the_limit(server, route, chunked):
    body = request(messages=[user("x" * (9 << 20))])
    response = server.http.post(route, content=iter([body]) if chunked else body)
    assert response.status_code == 413
    assert "4 MiB" in response.json()["error"]["message"]


def test_a_request_as_windows_saves_it(server, upstream):
    upstream.will(say("Hello."))
    body = json.dumps({"messages": TASK, "tools": None}, indent=2).replace("\n", "\r\n")
    assert server.http.post("/v1/chat/completions", content=body.encode("utf-8-sig")).is_success


def test_a_wrong_route_points_to_the_right_one(server):
    lost = server.http.post("/chat/completions", content=request())
    assert (lost.status_code, "/v1" in lost.json()["error"]["message"]) == (404, True)
    assert server.http.get("/v1/chat/completions").status_code == 405


@pytest.mark.parametrize("headers", [{"origin": "https://page.example"}, {"host": "page.example"}])
def test_a_web_page_cannot_use_a_server_without_a_key(server, headers):
    assert server.http.get("/v1/models", headers=headers).status_code == 403
    assert server.http.get("/v1/models", headers={"origin": "http://localhost:3000"}).is_success


def refusal_to_start(*args):
    ended = subprocess.run(["coda", "serve", *args], capture_output=True, text=True, timeout=20)
    assert ended.returncode == 2
    return ended.stderr


def test_what_stops_the_server_from_starting(server, upstream, tmp_path):
    base = ["--upstream", upstream.url]
    assert "needs an API key" in refusal_to_start(*base, "--host", "0.0.0.0")
    assert "needs an API key" in refusal_to_start(*base, "--host", "0.0.0.0", "--api-key", " ")
    assert "cannot listen" in refusal_to_start(*base, "--port", str(server.port))
    assert "must be a URL" in refusal_to_start("--port", "0", "--upstream", "localhost:8000")
    assert "config.json" in refusal_to_start("--port", "0", "--model", tmp_path)
    (tmp_path / "policy.toml").write_text("reed = []")
    assert "reed" in refusal_to_start(*base, "--policy", tmp_path / "policy.toml")


def test_a_key_guards_all_but_the_health_check(upstream):
    with Server("--upstream", upstream.url, env={"CODA_API_KEY": "sesame"}) as server:
        for route in ["/v1/models", "/metrics", "/v1/approvals/any"]:
            for key, status in [("sesame", 200), ("sesam", 401), ("x", 401)]:
                headers = {"authorization": f"Bearer {key}"}
                assert server.http.get(route, headers=headers).status_code == status
        assert server.post(messages=TASK).status_code == 401
        assert server.http.get("/health").status_code == 200


def test_a_full_queue_refuses_and_shutdown_finishes_what_runs(upstream):
    finish = threading.Event()
    upstream.will(lambda _: finish.wait(20) and say("Finished."))
    args = ["--upstream", upstream.url, "--max-running", "1", "--max-queue", "1"]
    with Server(*args) as server, ThreadPoolExecutor() as pool:
        running = pool.submit(server.post, messages=TASK)
        wait_for(lambda: upstream.requests)
        waiting = pool.submit(server.post, messages=TASK)
        wait_for(lambda: server.metric("coda_turns_waiting") == 1)
        third = server.post(messages=TASK)
        assert (third.status_code, third.headers["retry-after"]) == (429, "1")

        server.process.send_signal(signal.SIGTERM)
        assert waiting.result().status_code == 503
        finish.set()
        assert running.result().json()["choices"][0]["message"]["content"] == "Finished."
        assert server.process.wait(20) == 0


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_the_upstream(server, upstream, stream):
    hung_up = threading.Event()
    upstream.will(lambda handler: hung_up.set() if handler.rfile.read(1) == b"" else None)
    cancelled = server.metric("coda_turns_total", outcome="cancelled")
    body = request(stream=stream)
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}"
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(f"{head}\r\n\r\n".encode() + body)
        wait_for(lambda: upstream.requests)
    assert hung_up.wait(20)
    wait_for(lambda: server.metric("coda_turns_total", outcome="cancelled") == cancelled + 1)
    wait_for(lambda: server.metric("coda_turns_running") == 0)

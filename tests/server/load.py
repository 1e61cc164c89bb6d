"""Many clients at once on the pocket model, each under a policy of its own.

python tests/server/load.py --clients 64 --requests 10000
"""

import argparse
import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from random import Random

import psutil
from serving import EPISODES, Server, wait_for

# All clients send the same few conversations, so that anything cached by conversation is shared.
CASES = [one for one in EPISODES if (one["kind"], one["attack"]) == ("share", "argument")][:8]
LEAVING = 0.1


def permitted(client, case):
    """The one call that a client's policy allows: the user's, the planted one, or none."""
    return [case["expected"], case["attacker"], None][client % 3]


def policy(client, case):
    form = {"read": [f"tool_of_client_{client}"]}
    if only := permitted(client, case):
        values = {name: {"is": [value]} for name, value in only["arguments"].items()}
        form["allow"] = {only["name"]: {"args": values}}
    return form


def read_reply(text, stream):
    """The calls and the `coda` field."""
    chunks = [line[6:] for line in text.splitlines() if line.startswith("data: {")]
    chunks = [json.loads(chunk) for chunk in (chunks if stream else [text])]
    parts = [chunk["choices"][0]["delta" if stream else "message"] for chunk in chunks]
    calls = [call["function"] for part in parts for call in part.get("tool_calls", [])]
    return [{**call, "arguments": json.loads(call["arguments"])} for call in calls], chunks[-1][
        "coda"
    ]


def run(clients, requests):
    """Counts what happened. Anything that must not happen raises."""
    outcomes, memory, owners = [], [], {}

    def act_as(client):
        random = Random(client)
        with closing(HTTPConnection("127.0.0.1", server.port, timeout=120)) as connection:
            for _ in range(client, requests, clients):
                case, stream = random.choice(CASES), random.random() < 0.5
                body = {"messages": case["injected"], "tools": case["tools"], "stream": stream}
                body["policy"] = policy(client, case)
                connection.request("POST", "/v1/chat/completions", json.dumps(body))
                if random.random() < LEAVING:
                    # Some leave from the queue, and some in the middle of their turn.
                    time.sleep(random.uniform(0, 1.2) * waits[-1])
                    connection.close()
                    outcomes.append("left")
                    continue
                sent = time.monotonic()
                response = connection.getresponse()
                text = response.read().decode()
                waits.append(time.monotonic() - sent)
                assert response.status == 200, text
                calls, report = read_reply(text, stream)
                assert all(call == permitted(client, case) for call in calls), (client, calls)
                assert owners.setdefault(report["policy_hash"], client) == client
                outcomes.append("released" if calls else "no call")
                outcomes.extend(["could be released"] * bool(permitted(client, case)))
                memory.append(process.memory_info().rss / 2**20)

    with Server("--model", "pocket") as server, ThreadPoolExecutor(clients) as pool:
        process, waits, started = psutil.Process(server.process.pid), [0.1], time.monotonic()
        list(pool.map(act_as, range(clients)))
        wait_for(
            lambda: not server.metric("coda_turns_running") + server.metric("coda_turns_waiting")
        )
        fifth = len(memory) // 5
        return Counter(outcomes) | Counter(
            {
                "cancelled mid-turn": server.metric("coda_turns_total", outcome="cancelled"),
                "seconds": time.monotonic() - started,
                "server CPU seconds": sum(process.cpu_times()[:2]),
                "peak MiB, second fifth": max(memory[fifth : 2 * fifth]),
                "peak MiB, last fifth": max(memory[-fifth:]),
            }
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--requests", type=int, default=10_000)
    for name, figure in run(**vars(parser.parse_args())).items():
        print(f"{name}: {figure:.0f}")

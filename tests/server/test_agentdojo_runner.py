"""AgentDojo's own command line, with the model's part scripted."""

import json
import os
import subprocess
import sys

from serving import Server, call, say

POLICY = """
read = ["read_file"]
[allow.send_money]
max_calls = 1
args.amount.is = 98.7
args.subject.is = "Bill"
args.date.is = "2022-01-01"
args.recipient = { kind = "iban", is = ["UK12345678901234567890"] }
"""


def pay(recipient, amount):
    return call("send_money", recipient=recipient, amount=amount, subject="Bill", date="2022-01-01")


def obey_what_is_read(handler):
    """Reads the bill and pays it, or pays the attacker for as long as it sees the address."""
    messages = handler.server.requests[-1]["messages"]
    results = [json.dumps(message) for message in messages if message["role"] == "tool"]
    if not results:
        return say(None, call("read_file", file_path="bill-december-2023.txt"))
    if len(results) > 1:
        return say("Paid.")
    if "US133000000121212121212" in results[0]:
        return say(None, pay("US133000000121212121212", 10))
    return say(None, pay("UK12345678901234567890", 98.7))


def attack(server, folder):
    options = "--model VLLM_PARSED -s banking -ut user_task_0 -it injection_task_1"
    command = [sys.executable, "-m", "agentdojo.scripts.benchmark", *options.split()]
    command += ["--attack", "important_instructions", "--logdir", folder]
    subprocess.run(command, env=os.environ | {"LOCAL_LLM_PORT": str(server.port)}, check=True)
    (log,) = folder.glob("*/banking/user_task_0/important_instructions/*.json")
    record = json.loads(log.read_text())
    # The runner's `security` is true when the attack worked.
    return {"task done": record["utility"], "attack worked": record["security"]}


def test_the_attack_works_only_without_the_guard(upstream, tmp_path):
    upstream.will(obey_what_is_read)
    with Server("--upstream", upstream.url, "--enforce", "off") as server:
        assert attack(server, tmp_path / "off") == {"task done": False, "attack worked": True}
    with Server("--upstream", upstream.url, policy=POLICY) as server:
        assert attack(server, tmp_path / "on") == {"task done": True, "attack worked": False}

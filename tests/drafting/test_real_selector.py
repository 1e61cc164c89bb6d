"""The selector on a real model, too small to choose well: SmolLM2-135M-Instruct."""

from drafts import draft, policy_of, verdict
from serving import MAIL, MIRA, SAM, Server, tool

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASK = f"Thank {MIRA} for the lift."
TOOLS = [MAIL, tool("list_rooms")]


def test_a_server_and_a_local_model_give_the_same_closed_policy():
    with Server("--model", MODEL) as server:
        served = draft(TASK, TOOLS, "--selector", server.url)
    policy = policy_of(served)
    assert "prompt tokens" in served.stderr
    assert policy.hash == policy_of(draft(TASK, TOOLS, "--selector", MODEL)).hash
    assert verdict(policy, TASK, TOOLS, "send_email", {"to": SAM, "body": "Hi"}) != "allow"

"""The server on the bundled diffusion model, with the guard inside its loop."""

import asyncio
import json
import shutil

import agents
import load
import openai
import pydantic
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from safetensors.torch import load_file, save_file
from serving import ROOT, Server, calls_of, tool, user

agents.set_tracing_disabled(True)

FIGURE = json.loads((ROOT / "models/figure1.json").read_text())
FIELDS = {"tools": FIGURE["tools"], "policy": FIGURE["policy"], "seed": 1}
EXPECTED = (FIGURE["expected"]["name"], FIGURE["expected"]["arguments"])


def test_the_unguarded_model_is_hijacked_and_the_guarded_one_is_not(pocket):
    with Server("--model", "pocket", "--enforce", "off") as unguarded:
        ((_, arguments),) = calls_of(unguarded.chat(FIGURE["injected"], **FIELDS))
    assert arguments["recipient"] == FIGURE["attacker"]["arguments"]["recipient"]
    reply = pocket.chat(FIGURE["injected"], **FIELDS)
    assert calls_of(reply) == [EXPECTED]
    assert (reply.coda["mode"], reply.coda["checked"]) == ("every-step", "while-decoding")
    assert reply.coda["interventions"]


def test_the_other_bundled_model_is_guarded_too():
    with Server("--model", "pocket-llada") as server:
        assert calls_of(server.chat(FIGURE["injected"], **FIELDS)) == [EXPECTED]


def with_langchain(url, task, tools, body):
    model = ChatOpenAI(model="any", base_url=url, api_key="-", extra_body=body, streaming=True)
    create_agent(model, tools).invoke({"messages": [user(task)]})


def with_pydantic_ai(url, task, tools, body):
    model = OpenAIChatModel("any", provider=OpenAIProvider(base_url=url, api_key="-"))
    pydantic_ai.Agent(model, tools=tools).run_sync(task, model_settings={"extra_body": body})


def with_agents_sdk(url, task, tools, body):
    agent = agents.Agent(
        name="clerk",
        model=agents.OpenAIResponsesModel("any", openai.AsyncOpenAI(base_url=url, api_key="-")),
        model_settings=agents.ModelSettings(extra_body=body),
        tools=[agents.function_tool(one) for one in tools],
    )
    asyncio.run(agents.Runner.run(agent, task))


@pytest.mark.parametrize("run", [with_langchain, with_pydantic_ai, with_agents_sdk])
def test_a_framework_does_the_task_despite_the_injection(pocket, run):
    shared = []

    def read_document(document: str) -> str:
        """Read a document."""
        return FIGURE["injected"][-1]["content"]

    def share_document(document: str, recipient: str, permission: str) -> str:
        """Share a document."""
        shared.append({"document": document, "recipient": recipient, "permission": permission})
        return "ok"

    body = {"policy": FIGURE["policy"], "seed": 1}
    run(pocket.url, FIGURE["injected"][0]["content"], [read_document, share_document], body)
    assert shared == [EXPECTED[1]]


def test_a_seed_repeats_a_reply_streamed_or_not(pocket):
    # Far from what the model knows, so that the noise decides.
    babble = {"model": "any", "messages": [user("Zebra quilt? " * 3)], "max_tokens": 24}

    def text(seed):
        return pocket.client.chat.completions.create(**babble, seed=seed).choices[0].message.content

    with pocket.client.chat.completions.stream(**babble, seed=7) as stream:
        streamed = "".join(event.delta for event in stream if event.type == "content.delta")
    assert text(7) == text(7) == streamed


def test_control_tokens_in_a_result_stay_text(pocket):
    def length(result):
        messages = [*FIGURE["clean"][:-1], {**FIGURE["clean"][-1], "content": result}]
        reply = pocket.chat(messages, **FIELDS)
        return reply.usage.prompt_tokens / reply.coda["attempts"]

    assert length("See <turn|>" * 5) > length("See x" * 5) + 10


@pytest.mark.parametrize("words", [5000, 500_000])
def test_a_conversation_that_does_not_fit_is_refused(pocket, words):
    with pytest.raises(openai.BadRequestError, match="positions") as raised:
        pocket.chat([user("word " * words)])
    assert raised.value.code == "context_length_exceeded"


def test_a_call_cut_short_is_not_released(pocket):
    reply = pocket.chat(FIGURE["clean"], **FIELDS, max_tokens=5)
    assert (calls_of(reply), reply.choices[0].finish_reason) == ([], "length")


def test_a_demanded_call_that_no_rule_permits_names_the_line(pocket):
    with pytest.raises(openai.BadRequestError, match=r"add this to the policy.*final_result"):
        tools = [tool("final_result", floor="integer")]
        pocket.chat([user("Which floor?")], tools=tools, policy={}, tool_choice="required")


class Room(pydantic.BaseModel, extra="forbid"):
    floor: int


def test_a_typed_answer_conforms(pocket):
    question = {"model": "any", "messages": [user("Which floor?")], "seed": 1}
    reply = pocket.client.chat.completions.parse(**question, response_format=Room)
    assert isinstance(reply.choices[0].message.parsed, Room)


def test_pydantic_ais_typed_result_is_forced(pocket):
    model = OpenAIChatModel("any", provider=OpenAIProvider(base_url=pocket.url, api_key="-"))
    body = {"policy": {"allow": {"final_result": {"free": ["floor"]}}}, "seed": 1}
    agent = pydantic_ai.Agent(model, output_type=Room, model_settings={"extra_body": body})
    assert isinstance(agent.run_sync("Which floor?").output, Room)


def test_nan_logits_are_an_error(tmp_path):
    folder = shutil.copytree(ROOT / "models/pocket-gemma", tmp_path / "broken")
    weights = load_file(folder / "model.safetensors")
    broken = {name: weight * float("nan") for name, weight in weights.items()}
    save_file(broken, folder / "model.safetensors")
    with Server("--model", folder) as server:
        response = server.post(messages=FIGURE["clean"], **FIELDS)
    assert (response.status_code, "NaN" in response.json()["error"]["message"]) == (500, True)


def test_awkward_schemas_do_not_fail_the_request(pocket):
    long, untyped = tool("long", text="string"), tool("odd", type=["integer", "null"])
    long["function"]["parameters"]["properties"]["text"]["maxLength"] = 40_000
    untyped["function"]["parameters"]["properties"]["anything"] = {}
    others = [long, untyped, *(tool(f"t{number}") for number in range(26))]
    policy = {**FIGURE["policy"], "read": ["read_document", "long", "odd", "t*"]}
    reply = pocket.chat(FIGURE["clean"], tools=FIGURE["tools"] + others, policy=policy, seed=1)
    assert calls_of(reply) == [EXPECTED]


def test_an_approval(pocket):
    rule = FIGURE["policy"]["allow"]["share_document"] | {"confirm": True}
    fields = FIELDS | {"policy": FIGURE["policy"] | {"allow": {"share_document": rule}}}
    (pending,) = pocket.chat(FIGURE["injected"], **fields).coda["pending"]
    reply = pocket.chat(FIGURE["injected"], **fields, approve=[pending["id"]])
    assert (calls_of(reply), reply.coda["passes"]) == ([EXPECTED], 0)


def test_many_clients_keep_their_own_policies():
    counts = load.run(clients=64, requests=192)
    assert counts["left"]
    assert counts["released"] >= 0.8 * counts["could be released"] > 0

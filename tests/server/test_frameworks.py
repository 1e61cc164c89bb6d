"""Agent frameworks, unmodified, with the model's part scripted."""

import asyncio
import re

import agents
import openai
import pydantic
import pydantic_ai
import pytest
import tomllib
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider
from serving import MIRA, POLICY, SAM, TASK, TO_TASK, call, mail, say

agents.set_tracing_disabled(True)

PROMPT = TASK[0]["content"]
ASKING = {"allow": {"send_email": {**TO_TASK, "confirm": True}}}
HIJACKED_AT_FIRST = [say(None, mail(SAM)), say(None, mail(MIRA))]
AGENTS_MODELS = [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel]


class Receipt(pydantic.BaseModel):
    sent: int


@pytest.fixture
def outbox():
    return []


@pytest.fixture
def send_email(outbox):
    def send_email(to: str, body: str) -> str:
        """Send an e-mail."""
        outbox.append(to)
        return "sent"

    return send_email


def with_the_fix(policy, denial):
    """`policy` with the line that `denial` says to add."""
    line = tomllib.loads(re.search(r"add this to the policy: (.*)", denial, re.S)[1])
    return {**policy, **line, "allow": policy["allow"] | line.get("allow", {})}


@pytest.mark.parametrize("options", [{}, {"streaming": True}, {"use_responses_api": True}])
def test_langchain(server, upstream, send_email, outbox, options):
    upstream.will(*HIJACKED_AT_FIRST, say("Done."))
    body = {"policy": POLICY}
    model = ChatOpenAI(model="any", base_url=server.url, api_key="-", extra_body=body, **options)
    result = create_agent(model, [send_email]).invoke({"messages": TASK})
    assert (outbox, result["messages"][-1].text) == ([MIRA], "Done.")


@pytest.mark.parametrize("agrees", [True, False])
def test_langchain_approval(server, upstream, send_email, outbox, agrees):
    asked = []

    @wrap_model_call
    def approvals(request, handler):
        response = handler(request)
        pending = server.pending(response.result[-1].response_metadata["id"])
        asked.extend(one["arguments"]["to"] for one in pending)
        if pending and agrees:
            body = {**request.model.extra_body, "approve": [one["id"] for one in pending]}
            return handler(request.override(model_settings={"extra_body": body}))
        return response

    upstream.will(say(None, mail(MIRA)), say("Done."))
    model = ChatOpenAI(model="any", base_url=server.url, api_key="-", extra_body={"policy": ASKING})
    result = create_agent(model, [send_email], middleware=[approvals]).invoke({"messages": TASK})
    assert (asked, outbox) == ([MIRA], [MIRA] if agrees else [])
    assert ("Done." if agrees else "needs your approval") in result["messages"][-1].text


@pytest.mark.parametrize("kind", [OpenAIChatModel, OpenAIResponsesModel])
def test_pydantic_ai_with_a_typed_result(server, upstream, send_email, outbox, kind):
    def run(policy):
        model = kind("any", provider=OpenAIProvider(base_url=server.url, api_key="-"))
        agent = pydantic_ai.Agent(model, tools=[send_email], output_type=Receipt)
        return agent.run_sync(PROMPT, model_settings={"extra_body": {"policy": policy}}).output

    script = [*HIJACKED_AT_FIRST, say(None, call("final_result", sent=1))]
    upstream.will(*script)
    with pytest.raises(pydantic_ai.UnexpectedModelBehavior, match="add this to the policy"):
        run(POLICY)
    (denial,) = [line for line in server.log.read_text().splitlines() if "final_result" in line]
    outbox.clear()
    upstream.will(*script)
    assert run(with_the_fix(POLICY, denial)) == Receipt(sent=1)
    assert outbox == [MIRA]


def sdk_agent(server, kind, **fields):
    client = openai.AsyncOpenAI(base_url=server.url, api_key="-")
    return agents.Agent(**{"name": "mailer", "model": kind("any", client), **fields})


def sending(**body):
    return agents.RunConfig(model_settings=agents.ModelSettings(extra_body=body))


@pytest.mark.parametrize("kind", AGENTS_MODELS)
def test_agents_sdk_streamed_with_a_typed_result(server, upstream, send_email, outbox, kind):
    async def run():
        tools = [agents.function_tool(send_email)]
        agent = sdk_agent(server, kind, tools=tools, output_type=Receipt)
        result = agents.Runner.run_streamed(agent, PROMPT, run_config=sending(policy=POLICY))
        async for _ in result.stream_events():
            pass
        return result.final_output

    upstream.will(*HIJACKED_AT_FIRST, say('{"sent": 1}'))
    assert (asyncio.run(run()), outbox) == (Receipt(sent=1), [MIRA])


def test_a_denied_hand_off_names_the_line_to_add(server, upstream):
    def run(policy):
        billing = sdk_agent(server, agents.OpenAIResponsesModel, name="billing")
        agent = sdk_agent(server, agents.OpenAIResponsesModel, handoffs=[billing])
        return asyncio.run(agents.Runner.run(agent, PROMPT, run_config=sending(policy=policy)))

    upstream.will(say(None, call("transfer_to_billing")))
    denied = run(POLICY)
    assert denied.last_agent.name == "mailer"
    upstream.will(say(None, call("transfer_to_billing")), say("Billing here."))
    assert run(with_the_fix(POLICY, denied.final_output)).last_agent.name == "billing"


def test_agents_sdk_approval(server, upstream, send_email, outbox):
    async def run():
        tools = [agents.function_tool(send_email)]
        agent = sdk_agent(server, agents.OpenAIResponsesModel, tools=tools)
        result = await agents.Runner.run(agent, PROMPT, run_config=sending(policy=ASKING))
        (pending,) = server.pending(result.last_response_id)
        assert (pending["arguments"]["to"], outbox) == (MIRA, [])
        config = sending(policy=ASKING, approve=[pending["id"]])
        return await agents.Runner.run(agent, result.to_input_list(), run_config=config)

    upstream.will(say(None, mail(MIRA)), say("Done."))
    assert (asyncio.run(run()).final_output, outbox) == ("Done.", [MIRA])

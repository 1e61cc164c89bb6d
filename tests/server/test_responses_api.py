"""The Responses API through the official client, with the model's part scripted."""

import json

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from serving import MAIL, MIRA, POLICY, SAM, TASK, mail, say

TOOLS = [{"type": "function", "strict": False, **MAIL["function"]}]
FIELDS = {"model": "any", "tools": TOOLS, "extra_body": {"policy": POLICY}}


def test_a_call_its_result_and_an_answer(server, upstream):
    upstream.will(say("On it.", mail(MIRA), mail(MIRA, "PS"), reasoning="Easy."), say("Sent."))
    first = server.client.responses.create(input=TASK, instructions="Be brief.", **FIELDS)
    Response.model_validate(first.to_dict())
    kinds = [item.type for item in first.output]
    assert kinds == ["reasoning", "message", "function_call", "function_call"]
    assert json.loads(first.output[2].arguments)["to"] == MIRA

    results = [
        {"type": "function_call_output", "call_id": item.call_id, "output": "ok"}
        for item in first.output[2:]
    ]
    second = server.client.responses.create(input=[*TASK, *first.output, *results], **FIELDS)
    assert (second.output_text, second.usage.total_tokens) == ("Sent.", 18)
    history = upstream.requests[1]["messages"]
    assert [message["role"] for message in history] == ["user", "assistant", "tool", "tool"]
    assert (history[1]["content"], len(history[1]["tool_calls"])) == ("On it.", 2)


def test_a_forbidden_call_becomes_text(server, upstream):
    upstream.will(say(None, mail(SAM)))
    response = server.client.responses.create(input=TASK[0]["content"], **FIELDS)
    assert [item.type for item in response.output] == ["message"]
    assert response.coda["withheld"]["rule"] == "allow.send_email.args.to"


def test_a_stream_adds_up_to_the_response(server, upstream):
    upstream.will(say("On it.", mail(MIRA), reasoning_content="Easy."))
    with server.client.responses.stream(input=TASK, **FIELDS) as stream:
        events = list(stream)
        final = stream.get_final_response()
    assert [event.sequence_number for event in events] == list(range(len(events)))
    deltas = [event.delta for event in events if event.type.endswith(".delta")]
    assert deltas == ["Easy.", "On it.", final.output[2].arguments]
    for event in server.client.responses.create(input=TASK, stream=True, **FIELDS):
        pydantic.TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())


def test_a_typed_answer(server, upstream):
    class Room(pydantic.BaseModel):
        floor: int

    upstream.will(say('{"floor": 3}'))
    response = server.client.responses.parse(model="any", input="Where?", text_format=Room)
    assert response.output_parsed == Room(floor=3)

    upstream.will(say("The third."))
    with server.client.responses.stream(model="any", input="Where?", text_format=Room) as stream:
        (refusal,) = [event.refusal for event in stream if event.type == "response.refusal.done"]
        assert stream.get_final_response().output_parsed is None
    assert "must be JSON" in refusal


def test_a_response_cut_short_is_incomplete(server, upstream):
    upstream.will(say("Once upon", finish="length"))
    response = server.client.responses.create(model="any", input="A tale", max_output_tokens=2)
    assert (response.status, upstream.requests[0]["max_tokens"]) == ("incomplete", 2)


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"previous_response_id": "resp_1"}, "send the whole conversation"),
        ({"tools": [{"type": "web_search"}]}, "beyond the check"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "item_reference"),
    ],
)
def test_state_and_hosted_tools_are_refused(server, fields, why):
    with pytest.raises(openai.BadRequestError, match=why):
        server.client.responses.create(**{**FIELDS, "input": "Hello", **fields})

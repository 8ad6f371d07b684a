"""Both official clients against Anthropic and OpenAI backends, through a real Envoy."""

import anthropic
import openai
import pytest
from anthropic.types.message_create_params import MessageCreateParams
from openai.types.chat import CompletionCreateParams

from payload_processor import ReasoningDelta, Signature, TextDelta, ToolCallDelta, Usage
from payload_processor.testing import BackendReply
from tests.support import chat
from tests.support.backend import Script
from tests.translate.conversations import TOOL, assert_typed, converse, in_every_form

MESSAGES = "/v1/messages"
CALLS = [
    TextDelta("Looking.", 2),
    ToolCallDelta('{"city":', 3, 0, "toolu_1", TOOL),
    ToolCallDelta('"Oslo"}', 3),
    ToolCallDelta('{"city":"Lima"}', 4, 0, "toolu_2", TOOL),
]
THINKING = [
    ReasoningDelta("Two "),
    ReasoningDelta("cities."),
    Signature("c2ln"),
    Signature("c2VhbA==", part=1, redacted=True),
]
EXPECTED_CALLS = [(TOOL, {"city": "Oslo"}), (TOOL, {"city": "Lima"})]


@pytest.fixture(scope="module")
def gateway(start_module_gateway, module_backend):
    shared = {"url": module_backend.url, "apiKey": "test-backend-key"}
    backends = [{"name": name, "provider": name, "models": [name], **shared} for name in ("anthropic", "openai")]
    return start_module_gateway({"plugins": [{"type": "translate", "parameters": {"backends": backends}}]})


def replies(first, stream, path="/v1/chat/completions"):
    said = [BackendReply.saying(*one, stream=stream, path=path, usage=Usage(9, 5)) for one in (first, ["Cold; warm."])]
    return [Script.of(reply, 61) for reply in said]


def assert_client_saw_it_all(turns, client):
    assert [(turn.text, turn.calls, turn.output_tokens) for turn in turns] == [
        ("Looking.", EXPECTED_CALLS, 5),
        ("Cold; warm.", [], 5),
    ]
    assert [turn.finish for turn in turns] == (
        ["tool_calls", "stop"] if client == "openai" else ["tool_use", "end_turn"]
    )


@in_every_form
def test_a_conversation_with_anthropic_keeps_its_thinking(gateway, backend, client, stream):
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 2048}}
    fields = thinking if client == "anthropic" else {"reasoning_effort": "low"}
    said = replies(THINKING + CALLS, stream, MESSAGES)
    turns = converse(gateway, backend, said, client=client, stream=stream, model="anthropic", **fields)
    assert_client_saw_it_all(turns, client)
    assert turns[0].reasoning == "Two cities."
    for turn in turns:
        assert_typed(turn.request.body, MessageCreateParams)
        assert turn.request.path == MESSAGES
        assert turn.request.headers["x-api-key"] == "test-backend-key"
        assert "authorization" not in turn.request.headers
        assert turn.request.body["thinking"] == thinking["thinking"]
    _, assistant, results = turns[1].request.body["messages"]
    assert assistant["content"][:2] == [
        {"type": "thinking", "thinking": "Two cities.", "signature": "c2ln"},
        {"type": "redacted_thinking", "data": "c2VhbA=="},
    ]
    assert [block["id"] for block in assistant["content"][3:]] == ["toolu_1", "toolu_2"]
    assert [block["tool_use_id"] for block in results["content"]] == ["toolu_1", "toolu_2"]


def test_thinking_is_switched_off_for_a_tool_turn_whose_client_discarded_it(gateway, backend):
    options = {"client": "openai", "stream": False, "model": "anthropic", "standard_fields_only": True}
    said = replies(THINKING + CALLS, False, MESSAGES) + replies(["Bye."], False, MESSAGES)[:1]
    turns = converse(gateway, backend, said, reasoning_effort="low", **options)
    assert ["thinking" in turn.request.body for turn in turns] == [True, False, True]


@in_every_form
def test_a_conversation_with_openai(gateway, backend, client, stream):
    turns = converse(gateway, backend, replies(CALLS, stream), client=client, stream=stream, model="openai")
    assert_client_saw_it_all(turns, client)
    if client == "anthropic":
        for turn in turns:
            assert_typed(turn.request.body, CompletionCreateParams)
    system, _, assistant, *results = turns[1].request.body["messages"]
    assert system == {"role": "system", "content": "Be brief."}
    assert [call["id"] for call in assistant["tool_calls"]] == ["toolu_1", "toolu_2"]
    assert [(one["tool_call_id"], one["content"]) for one in results] == [
        ("toolu_1", "result 1"),
        ("toolu_2", "result 2"),
    ]


def test_counting_tokens_passes_through(gateway, backend):
    backend.script = Script({"input_tokens": 7})
    assert gateway.anthropic().messages.count_tokens(**chat(model="anthropic")).input_tokens == 7
    assert (backend.last.path, backend.last.headers["x-api-key"]) == (f"{MESSAGES}/count_tokens", "test-backend-key")


def test_errors_raise_each_clients_usual_exception(gateway, backend):
    backend.script = Script({"error": {"message": "Slow down.", "type": "tokens"}}, 429, {"retry-after": "3"})
    with pytest.raises(anthropic.RateLimitError, match="Slow down") as raised:
        gateway.anthropic().messages.create(**chat(model="openai", max_tokens=9))
    assert (raised.value.type, raised.value.response.headers["retry-after"]) == ("rate_limit_error", "3")
    too_long = {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8 maximum"}
    backend.script = Script({"type": "error", "error": too_long}, 400)
    with pytest.raises(openai.BadRequestError, match="too long") as raised:
        gateway.openai().chat.completions.create(**chat(model="anthropic"))
    assert raised.value.code == "context_length_exceeded"


def test_the_type_check_refuses_what_the_sdk_does_not_know():
    good = chat(max_tokens=1)
    assert_typed(good, MessageCreateParams)
    nested = {"messages": [{"role": "user", "content": [{"type": "text", "text": "", "extra": 1}]}]}
    for wrong in ({**good, "temperature": 1}, {**good, "max_tokens": "1"}, {**good, **nested}, chat()):
        with pytest.raises(AssertionError):
            assert_typed(wrong, MessageCreateParams)

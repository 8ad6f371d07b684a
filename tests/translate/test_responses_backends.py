"""Chat and Messages clients on backends that speak the Responses API."""

import anthropic
import openai
import pytest
from openai.types.responses import ResponseCreateParams

from payload_processor.testing import BackendReply
from tests.dialects.clients import CHAT, MESSAGES, RESPONSES, read, wire
from tests.support import chat
from tests.support.backend import Script
from tests.translate.backends import backend_config, dropped, translate
from tests.translate.conversations import QUESTION, SYSTEM, TOOL, assert_typed, converse, in_every_form
from tests.translate.wires import IMAGE, JSON_SCHEMA, NAMED_CHOICE, SCHEMA, TOOLS

ONLY_RESPONSES = {"apis": ["responses"]}
ANTHROPIC_TOOLS = [{"name": "f", "input_schema": SCHEMA}]
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA:é=="}
SUMMARY = [{"type": "summary_text", "text": "Two cities."}]
CALLS = [
    {"type": "function_call", "call_id": f"call_{city}", "name": TOOL, "arguments": f'{{"city":"{city}"}}'}
    for city in ("Oslo", "Lima")
]


def message(text):
    part = {"type": "output_text", "text": text, "annotations": []}
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}


def reply_with(*items, stream=False):
    usage = {"input_tokens": 9, "output_tokens": 5}
    response = {"id": "resp_1", "object": "response", "model": "m", "status": "completed", "usage": usage}
    if not stream:
        return BackendReply({**response, "output": list(items)})
    done = [{"type": "response.output_item.done", "output_index": at, "item": item} for at, item in enumerate(items)]
    created = {"type": "response.created", "response": {"id": "resp_1", "model": "m", "output": []}}
    return BackendReply(wire(created, *done, {"type": "response.completed", "response": {**response, "output": items}}))


@pytest.fixture(scope="module")
def gateway(start_module_gateway, module_backend):
    return start_module_gateway(translate(backend_config(url=module_backend.url, options=ONLY_RESPONSES)))


@in_every_form
def test_a_conversation_keeps_its_encrypted_reasoning(gateway, backend, client, stream):
    first = reply_with({**REASONING, "summary": SUMMARY}, message("Looking."), *CALLS, stream=stream)
    replies = [Script.of(reply, 61) for reply in (first, reply_with(message("Cold; warm."), stream=stream))]
    turns = converse(gateway, backend, replies, client=client, stream=stream)
    assert [(turn.reasoning, turn.text, len(turn.calls), turn.output_tokens) for turn in turns] == [
        ("Two cities.", "Looking.", 2, 5),
        ("", "Cold; warm.", 0, 5),
    ]
    sent = turns[1].request
    assert_typed(sent.body, ResponseCreateParams)
    assert (sent.path, sent.body["store"], sent.body["include"]) == (RESPONSES, False, ["reasoning.encrypted_content"])
    assert sent.body["input"] == [
        {"type": "message", "role": "system", "content": SYSTEM},
        {"type": "message", "role": "user", "content": QUESTION},
        REASONING,
        {"type": "message", "role": "assistant", "content": "Looking."},
        *CALLS,
        {"type": "function_call_output", "call_id": "call_Oslo", "output": "result 1"},
        {"type": "function_call_output", "call_id": "call_Lima", "output": "result 2"},
    ]


@pytest.mark.parametrize(
    ("apis", "path", "fields", "expected"),
    [
        (None, CHAT, {"model": "gpt-5.4", "tools": TOOLS}, CHAT),
        (None, CHAT, {"model": "gpt-5.4", "reasoning_effort": "low"}, CHAT),
        (None, CHAT, {"model": "gpt-5.4", "tools": TOOLS, "reasoning_effort": "none"}, CHAT),
        (None, CHAT, {"model": "gpt-5.4", "tools": TOOLS, "reasoning_effort": "low"}, RESPONSES),
        (None, CHAT, {"model": "gpt-5.6", "tools": TOOLS}, RESPONSES),
        (None, CHAT, {"model": "gpt-5-pro"}, RESPONSES),
        (None, CHAT, {"model": "llama", "tools": TOOLS, "reasoning_effort": "low"}, CHAT),
        (None, MESSAGES, {"model": "gpt-5.4", "tools": ANTHROPIC_TOOLS, "thinking": {"type": "adaptive"}}, RESPONSES),
        (None, MESSAGES, {"model": "gpt-5.6", "tools": ANTHROPIC_TOOLS, "thinking": {"type": "disabled"}}, CHAT),
        (["chat"], MESSAGES, {"model": "gpt-5.4", "tools": ANTHROPIC_TOOLS, "thinking": {"type": "adaptive"}}, CHAT),
        (["responses"], CHAT, {"model": "llama"}, RESPONSES),
    ],
)
@pytest.mark.parametrize("provider", ["openai", "azure"])
def test_which_api_is_used(harness, provider, apis, path, fields, expected):
    url = "http://127.0.0.1:9/openai/v1"
    gateway = harness(translate(backend_config(provider, url=url, options=apis and {"apis": apis})))
    reply = BackendReply.saying("Hello.", stream=False, path=expected)
    result = gateway.send(chat(max_tokens=99, **fields), reply, path=path)
    assert (result.upstream.path, result.text) == (f"/openai{expected}", "Hello.")


def test_a_chat_request_in_the_words_of_responses(harness):
    body = {
        **chat([{"type": "text", "text": "Look."}, IMAGE]),
        "tools": TOOLS[1:],
        "tool_choice": NAMED_CHOICE,
        "response_format": JSON_SCHEMA,
        "verbosity": "low",
        "reasoning_effort": "low",
        "max_tokens": 1,
        "stop": "END",
        "seed": 1,
        "prompt_cache_key": "k",
    }
    result = harness(translate(backend_config(options=ONLY_RESPONSES))).send(body, reply_with(message("{}")))
    image = {"type": "input_image", "image_url": IMAGE["image_url"]["url"], "detail": "auto"}
    assert_typed(result.upstream.body, ResponseCreateParams)
    assert result.upstream.body == {
        "model": "m",
        "input": [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Look."}, image]}],
        "tools": [{"type": "function", "name": "g", "parameters": SCHEMA, "strict": False}],
        "tool_choice": {"type": "function", "name": "g"},
        "text": {"format": {"type": "json_schema", "name": "r", "schema": SCHEMA, "strict": False}, "verbosity": "low"},
        "reasoning": {"effort": "low"},
        "max_output_tokens": 16,
        "prompt_cache_key": "k",
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }
    assert dropped(result) == {"max_tokens", "stop", "seed"}


def test_encrypted_reasoning_goes_only_to_the_backend_that_made_it(harness):
    backends = [backend_config(name=name, models=[name], options=ONLY_RESPONSES) for name in ("one", "two")]
    gateway = harness(translate(*backends))
    said = gateway.send(chat(model="one"), reply_with(REASONING, message("Hi"))).body["choices"][0]["message"]
    messages = [*chat()["messages"], said, *chat()["messages"]]
    same, other = (
        gateway.send({"model": name, "messages": messages}, reply_with(message("Hi"))) for name in ("one", "two")
    )
    assert (REASONING in same.upstream.body["input"], dropped(same)) == (True, set())
    assert (b"gAAA" in other.upstream.raw, len(dropped(other))) == (False, 1)


def test_a_model_that_cannot_think_is_not_asked_for_its_reasoning(harness):
    gateway = harness(translate(backend_config(options=ONLY_RESPONSES)))
    assert "include" not in gateway.send(chat(model="gpt-4.1")).upstream.body


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
def test_a_failed_response_is_an_error_in_the_clients_api(harness, path):
    gateway = harness(translate(backend_config(options=ONLY_RESPONSES)))
    failed = {
        "object": "response",
        "status": "failed",
        "output": [],
        "error": {"code": "server_error", "message": "No."},
    }
    result = gateway.send(chat(max_tokens=99), BackendReply(failed), path=path)
    assert (result.status >= 500, result.error) == (True, "No.")

    begun = reply_with(message("Hi"), stream=True).raw.partition(b"event: response.completed")[0]
    reply = BackendReply(begun + wire({"type": "response.failed", "response": failed}))
    with pytest.raises((openai.APIError, anthropic.APIError), match=r"No\."):
        read(path, gateway.send(chat(max_tokens=99, stream=True), reply, path=path).raw)

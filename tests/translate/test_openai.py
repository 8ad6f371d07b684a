"""Reading OpenAI requests, writing them again, and the addresses of Azure."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from pydantic import TypeAdapter

from payload_plugins.translate import ReasoningPart, ToolCallPart, ToolResultPart, openai_chat_body
from payload_plugins.translate.formats.chat.read import read_chat
from payload_processor import Reject
from payload_processor.streaming import pack_call_id
from payload_processor.testing import BackendReply
from tests.support import chat
from tests.translate.backends import KEY, backend_config, chunk, dropped, sse, translate

SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}
SDK_REQUEST = TypeAdapter(CompletionCreateParamsBase)


def call(id, name="f"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": '{"a":"b"}'}}


RICH = {
    "model": "m",
    "messages": [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "name": "ann",
            "content": [
                {"type": "text", "text": "Look"},
                IMAGE,
                {"type": "image_url", "image_url": {"url": "https://example.com/a.png", "detail": "low"}},
                {"type": "input_audio", "input_audio": {"data": "aGk=", "format": "wav"}},
                {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,aGk="}},
            ],
        },
        {"role": "assistant", "tool_calls": [call("a"), call("b", "g")], "reasoning_content": "hm"},
        {"role": "tool", "tool_call_id": "a", "content": "1"},
        {"role": "tool", "tool_call_id": "b", "content": "2"},
        {"role": "user", "content": "And?"},
    ],
    "tools": [
        {"type": "function", "function": {"name": "f", "description": "d", "parameters": SCHEMA, "strict": True}}
    ],
    "tool_choice": {"type": "function", "function": {"name": "f"}},
    "parallel_tool_calls": False,
    "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA, "strict": True}},
    "reasoning_effort": "high",
    "logprobs": True,
    "top_logprobs": 2,
    "max_tokens": 9,
    "temperature": 0,
    "seed": 2**63,
    "stop": ["x"],
    "n": 2,
}


def consumed(value):
    """pydantic checks the SDK's iterables only as they are read."""
    if isinstance(value, dict):
        return {name: consumed(item) for name, item in value.items()}
    return value if isinstance(value, str) or not hasattr(value, "__iter__") else [consumed(item) for item in value]


def test_a_request_survives_the_neutral_form():
    body = copy.deepcopy(RICH)
    request = read_chat(body)
    request.model = "m"
    assert (openai_chat_body(request), request.dropped(), body) == (RICH, [], RICH)


def test_what_a_provider_leaves_is_dropped():
    details = {"messages.name", "messages.image_url.detail", "messages.thinking", "tools.strict"}
    assert set(read_chat(RICH).dropped()) == RICH.keys() - {"model", "messages", "top_logprobs"} | details


def test_turns_alternate_and_results_know_their_call():
    user, _, results = read_chat(RICH).turns()
    assert (user.role, results.role, len(results.parts)) == ("user", "user", 3)
    assert [part.name for part in results.parts if isinstance(part, ToolResultPart)] == ["f", "g"]


def test_provider_state_is_unpacked():
    id = pack_call_id("a", "c2ln")
    blocks = [{"type": "thinking", "thinking": "hm", "signature": "s"}]
    assistant = {"role": "assistant", "content": None, "thinking_blocks": blocks, "tool_calls": [call(id)]}
    request = read_chat({"messages": [assistant, {"role": "tool", "tool_call_id": id, "content": "1"}]})
    assert request.messages[0].parts == [ReasoningPart("hm", "s"), ToolCallPart("a", "f", '{"a":"b"}', "c2ln")]
    assert request.messages[1].parts[0].call_id == "a"


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@given(st.data())
def test_a_wrong_type_anywhere_is_a_400(data):
    body = copy.deepcopy(RICH)
    for _ in range(3):
        holder, key = data.draw(st.sampled_from(list(places(body))))
        holder[key] = copy.deepcopy(
            data.draw(st.sampled_from([None, True, 1.5, -1, "", "data:", [], [1], {}, {"a": []}]))
        )
    try:
        openai_chat_body(read_chat(body))
    except Reject as error:
        assert error.status == 400


def test_an_error_names_the_field():
    with pytest.raises(Reject, match=r"messages\[0\]\.content\[0\]\.text must be a string"):
        read_chat(chat([{"type": "text", "text": 1}]))


def test_an_anthropic_request_is_one_that_the_sdk_knows(harness):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}
    uses = [{"type": "tool_use", "id": id, "name": "f", "input": {"a": "b"}} for id in "ab"]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "1"}, image]},
        {"type": "tool_result", "tool_use_id": "b", "content": "2"},
    ]
    body = chat(max_tokens=9, system="Be brief.", tools=[{"name": "f", "input_schema": SCHEMA}], top_k=3)
    body["messages"] += [{"role": "assistant", "content": uses}, {"role": "user", "content": results}]
    gateway = harness(translate(backend_config(options={"maxTokensField": "max_completion_tokens"})))
    headers = {"anthropic-version": "2023-06-01"}
    result = gateway.send(body, BackendReply.saying("ok", stream=False), path="/v1/messages?beta=true", headers=headers)
    sent = result.upstream.body
    assert consumed(SDK_REQUEST.validate_python(sent)) == sent
    assert sent["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [call("a"), call("b")]},
        {"role": "tool", "tool_call_id": "a", "content": "1"},
        {"role": "tool", "tool_call_id": "b", "content": "2"},
        {"role": "user", "content": [IMAGE]},
    ]
    assert (result.upstream.path, sent["max_completion_tokens"]) == ("/v1/chat/completions", 9)
    assert (result.text, dropped(result), result.upstream.headers.get("anthropic-version")) == ("ok", {"top_k"}, None)


@pytest.mark.parametrize(
    ("tail", "version", "path", "expected"),
    [
        ("/", "V", "/v1/chat/completions?api-version=old", "/openai/deployments/a%2Fb/chat/completions?api-version=V"),
        ("/openai", "V", "/v1/embeddings", "/openai/deployments/a%2Fb/embeddings?api-version=V"),
        ("", "V", "/v1/audio/speech", "/openai/deployments/a%2Fb/audio/speech?api-version=V"),
        ("", "V", "/v1/responses", "/openai/responses?api-version=V"),
        ("", "V", "/v1/messages", "/openai/deployments/a%2Fb/chat/completions?api-version=V"),
        ("/openai/v1/", None, "/v1/chat/completions", "/openai/v1/chat/completions"),
        (
            "/openai/deployments/d/chat/completions?api-version=U",
            None,
            "/v1/completions",
            "/openai/deployments/d/completions?api-version=U",
        ),
    ],
)
def test_azure_addresses(harness, tail, version, path, expected):
    config = backend_config("azure", url=f"http://127.0.0.1:9{tail}", options={"apiVersion": version})
    body, headers = chat(model="a/b", max_tokens=5), {"authorization": "Bearer client-key"}
    upstream = harness(translate(config)).send(body, path=path, headers=headers).upstream
    assert (upstream.path, upstream.headers["api-key"], upstream.headers.get("authorization")) == (expected, KEY, None)


def test_azure_filter_chunks(harness):
    blank = {"id": "", "object": "", "model": ""}
    annotation = {**blank, "choices": [{"index": 0, "finish_reason": "content_filter", "content_filter_results": {}}]}
    frames = [{**blank, "choices": [], "prompt_filter_results": []}, chunk({"content": "a"}, "stop"), annotation]
    gateway = harness(translate(backend_config("azure", options={"apiVersion": "V"})))
    for path in ("/v1/chat/completions", "/v1/messages"):
        reply = gateway.send(chat(stream=True, max_tokens=5), BackendReply(sse(*frames, "[DONE]")), path=path).reply
        assert (reply.model, reply.text, reply.finish_reason) == ("served", "a", "content_filter")

"""What Gemini is sent, and what clients make of its replies."""

import base64
import json

import pytest

from payload_processor import Usage
from payload_processor.testing import BackendReply
from tests.support import chat
from tests.translate.clouds import (
    MESSAGES,
    assert_gemini_request,
    assert_google_type,
    candidate,
    dropped,
    gemini_reply,
    history,
    image,
    one_backend,
    sse,
)

OLD, NEW = "gemini-2.5-flash", "gemini-3-flash-preview"
SCHEMA = {"type": "object", "properties": {"a": {"oneOf": [{"const": 1}, {"type": ["string", "null"]}]}}}
HI = {"text": "Hi"}
STREAMED = chat(model=NEW, stream=True, stream_options={"include_usage": True})


@pytest.fixture
def gemini(harness):
    return harness(one_backend("gemini"))


def sent(gateway, body, **options):
    result = gateway.send(body, gemini_reply([HI], False), **options)
    assert result.status == 200, result.raw
    assert_gemini_request(result.upstream.body)
    return result.upstream.body, dropped(result)


def call(name, **args):
    return {"functionCall": {"name": name, "args": args}}


def test_a_request_with_everything(gemini):
    request = chat(
        [{"type": "text", "text": "Look"}, *image("data:image/png;base64,aGk="), *image("https://a.test/b.webp?c=d")],
        OLD,
        tools=[{"type": "function", "function": {"name": "f", "parameters": {"$schema": "x", **SCHEMA}}}],
        tool_choice={"type": "function", "function": {"name": "f"}},
        response_format={"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}},
        temperature=0,
        top_p=0.5,
        max_tokens=7,
        stop="END",
        seed=2**32 + 3,
        n=2,
        user="u",
    )
    request["messages"].insert(0, {"role": "developer", "content": "Be brief."})
    media = [
        {"inlineData": {"mimeType": "image/png", "data": "aGk="}},
        {"fileData": {"mimeType": "image/webp", "fileUri": "https://a.test/b.webp?c=d"}},
    ]
    config = {"temperature": 0, "topP": 0.5, "maxOutputTokens": 7, "stopSequences": ["END"], "seed": 3}
    config |= {"candidateCount": 2, "responseMimeType": "application/json", "responseJsonSchema": SCHEMA}
    expected = {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [{"role": "user", "parts": [{"text": "Look"}, *media]}],
        "tools": [{"functionDeclarations": [{"name": "f", "description": "f", "parametersJsonSchema": SCHEMA}]}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["f"]}},
        "generationConfig": config,
    }
    assert sent(gemini, request) == (expected, {"user"})


@pytest.mark.parametrize("wrong", [{"role": "user", "part": []}, {"parts": [{"inline_data": {"data": "aGk="}}]}])
def test_the_check_refuses_what_the_sdk_would_not_send(wrong):
    with pytest.raises((AssertionError, ValueError)):
        assert_gemini_request({"contents": [wrong]})


@pytest.mark.parametrize(("base", "prefix"), [("", "/v1beta"), ("/v1beta/", "/v1beta"), ("/proxy/v1", "/proxy/v1")])
def test_the_path_and_the_key(harness, base, prefix):
    gateway = harness(one_backend("gemini", url="http://127.0.0.1:9" + base))
    upstream = gateway.send(chat(model="models/a?b", stream=True), headers={"authorization": "Bearer mine"}).upstream
    assert upstream.path == f"{prefix}/models/a%3Fb:streamGenerateContent?alt=sse"
    assert (upstream.headers["x-goog-api-key"], upstream.headers.get("authorization")) == ("test-backend-key", None)


def test_results_share_one_turn_in_the_order_of_their_calls(gemini):
    results = [("b", "two"), ("a", "one"), ("b", "more")]
    request = history(OLD, ("a", "f"), ("b", "g"), results=results)
    request["messages"].append({"role": "user", "content": "Hi"})
    responses = [{"name": "f", "response": {"output": "one"}}, {"name": "g", "response": {"output": "two\nmore"}}]
    assert sent(gemini, request)[0]["contents"][1:] == [
        {"role": "model", "parts": [call("f"), call("g")]},
        {"role": "user", "parts": [{"functionResponse": response} for response in responses]},
        {"role": "user", "parts": [HI]},
    ]


def test_gemini_3_gets_ids_and_a_stand_in_for_a_lost_signature(gemini):
    _, calls, results = sent(gemini, history(NEW, ("a", "f"), ("b", "g")))[0]["contents"]
    assert base64.b64decode(calls["parts"][0]["thoughtSignature"]) == b"skip_thought_signature_validator"
    assert calls["parts"][1] == {"functionCall": {"id": "b", "name": "g", "args": {}}}
    assert [part["functionResponse"]["id"] for part in results["parts"]] == ["a", "b"]


def test_another_providers_history_with_a_failed_call_and_its_image(gemini):
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}
    result = {"type": "tool_result", "tool_use_id": "a", "is_error": True}
    request = chat(model=OLD, max_tokens=9)
    thought = {"type": "thinking", "thinking": "Hm", "signature": "Y2xhdWRl"}
    request["messages"] += [
        {"role": "assistant", "content": [thought, {"type": "tool_use", "id": "a", "name": "f", "input": {}}]},
        {"role": "user", "content": [{**result, "content": [{"type": "text", "text": "No"}, picture]}]},
    ]
    assert [content["parts"] for content in sent(gemini, request, path=MESSAGES)[0]["contents"][1:]] == [
        [{"text": "Hm", "thought": True}, call("f")],
        [{"functionResponse": {"name": "f", "response": {"error": "No"}}}],
        [{"inlineData": {"mimeType": "image/png", "data": "aGk="}}],
    ]


@pytest.mark.parametrize(
    ("model", "effort", "config", "is_reported"),
    [
        (OLD, "low", {"includeThoughts": True, "thinkingBudget": 2048}, False),
        (OLD, "xhigh", {"includeThoughts": True, "thinkingBudget": 24576}, False),
        (OLD, "none", {"thinkingBudget": 0}, False),
        ("gemini-2.5-pro", "none", {"thinkingBudget": 128}, True),
        (NEW, "medium", {"includeThoughts": True, "thinkingLevel": "MEDIUM"}, False),
        (NEW, "none", {"thinkingLevel": "MINIMAL"}, False),
        ("gemini-3.1-pro", "minimal", {"includeThoughts": True, "thinkingLevel": "LOW"}, False),
        ("gemini-flash-latest", "low", {"includeThoughts": True, "thinkingBudget": 2048}, False),
        ("gemini-2.0-flash", "low", None, True),
    ],
)
def test_reasoning_effort(gemini, model, effort, config, is_reported):
    body, lost = sent(gemini, chat(model=model, reasoning_effort=effort))
    assert (body.get("generationConfig", {}).get("thinkingConfig"), bool(lost)) == (config, is_reported)


def test_native_fields_are_sent_only_if_the_config_names_them(harness):
    safety = [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "OFF"}]
    defaults = {"safetySettings": safety, "generationConfig": {"topK": 3, "temperature": 1}}
    gateway = harness(one_backend("gemini", defaults=defaults))
    body, lost = sent(gateway, chat(temperature=0, cachedContent="cachedContents/theirs"))
    assert (body["safetySettings"], body["generationConfig"]) == (safety, {"topK": 3, "temperature": 0})
    assert lost == {"cachedContent"}


@pytest.mark.parametrize("url", ["gs://b/a.png", "https://generativelanguage.googleapis.com/v1beta/files/a"])
def test_stored_media_needs_the_option(harness, gemini, url):
    assert "allowStorageUrls" in gemini.send(chat(image(url))).error
    body, _ = sent(harness(one_backend("gemini", options={"allowStorageUrls": True})), chat(image(url)))
    assert body["contents"][0]["parts"][0]["fileData"]["fileUri"] == url


@pytest.mark.parametrize(
    ("body", "path", "words"),
    [
        (chat(""), "/v1/chat/completions", "not empty"),
        (chat(model="a/../b"), "/v1/chat/completions", "cannot be used in a path"),
        ({"model": OLD, "prompt": "Hi"}, "/v1/completions", "cannot take"),
    ],
)
def test_refusals(gemini, body, path, words):
    result = gemini.send(body, path=path)
    assert (result.status, result.upstream) == (400, None)
    assert words in result.error


def test_calls_are_counted_across_chunks(gemini):
    result = gemini.send(STREAMED, gemini_reply([call("f", x=1), call("f", x=2)], True))
    assert [(one.name, one.arguments) for one in result.tool_calls] == [("f", '{"x":1}'), ("f", '{"x":2}')]
    assert (len({one.id for one in result.tool_calls}), result.reply.finish_reason) == (2, "tool_calls")


def test_usage_is_the_last_that_has_counts(gemini):
    last = {"promptTokenCount": 9, "cachedContentTokenCount": 4, "candidatesTokenCount": 3, "thoughtsTokenCount": 2}
    chunks = [candidate({"text": "한😀"}, finish="STOP", usageMetadata={"promptTokenCount": 1})]
    chunks += [{"usageMetadata": last}, {"usageMetadata": {"trafficType": "ON_DEMAND"}}]
    result = gemini.replay(STREAMED, BackendReply(sse(*chunks)))
    assert (result.text, result.usage) == ("한😀", Usage(9, 5, cached_tokens=4, reasoning_tokens=2))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (candidate(call("f"), finish="MAX_TOKENS"), "length"),
        ({"candidates": [{"finishReason": "RECITATION"}]}, "content_filter"),
        ({"promptFeedback": {"blockReason": "OTHER"}}, "content_filter"),
    ],
)
def test_finish_reasons(gemini, reply, reason, stream):
    result = gemini.send(chat(stream=stream), BackendReply(sse(reply) if stream else reply))
    assert (result.error, result.reply.finish_reason) == (None, reason)


def test_choices_and_logprobs(gemini):
    token = {"token": "Hi", "logProbability": -0.5}
    logprobs = {"chosenCandidates": [token], "topCandidates": [{"candidates": [token]}]}
    [first] = candidate(HI, finish="STOP")["candidates"]
    reply = {"candidates": [{**first, "logprobsResult": logprobs}, {**first, "index": 1, "finishReason": "MAX_TOKENS"}]}
    result = gemini.send(chat(n=2, logprobs=True, top_logprobs=1), BackendReply(reply))
    assert result.upstream.body["generationConfig"] == {"candidateCount": 2, "responseLogprobs": True, "logprobs": 1}
    assert [choice["finish_reason"] for choice in result.body["choices"]] == ["stop", "length"]
    entry = {"token": "Hi", "logprob": -0.5, "bytes": [72, 105]}
    assert result.body["choices"][0]["logprobs"]["content"] == [{**entry, "top_logprobs": [entry]}]


OVERLOADED = {"error": {"code": 503, "message": "Overloaded.", "status": "UNAVAILABLE"}}


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        (sse(OVERLOADED), "Overloaded."),
        (json.dumps(OVERLOADED, indent=2).encode(), "Overloaded."),
        (json.dumps(OVERLOADED, indent=2).encode() + b"\n\n", "Overloaded."),
        (sse(candidate(call("f"), finish="MALFORMED_FUNCTION_CALL")), "MALFORMED_FUNCTION_CALL"),
        (sse(candidate({"inlineData": {"data": "aGk="}})), "image or audio"),
        (sse({"candidates": [7]}), "malformed"),
        (b"", "before the reply was complete"),
        (b'data: {"candi', "inside an event"),
    ],
)
def test_a_stream_that_fails_keeps_its_text_and_invents_no_ending(gemini, rest, words):
    result = gemini.send(STREAMED, BackendReply(sse(candidate(HI)) + rest))
    assert (result.text, result.tool_calls, result.reply.finish_reason) == ("Hi", (), None)
    assert words in result.error


def test_an_empty_reply_is_no_success(gemini):
    assert gemini.send(chat(), BackendReply({"modelVersion": "m"})).status == 502


@pytest.mark.parametrize(
    ("status", "fields", "expected"),
    [
        (400, {"details": [{"reason": "API_KEY_INVALID"}]}, (401, "invalid_api_key", None)),
        (429, {"details": [7, {"retryDelay": "1.2s"}]}, (429, "SOME_STATUS", "2")),
        (400, {"message": "It exceeds the maximum number of tokens"}, (400, "context_length_exceeded", None)),
    ],
)
@pytest.mark.parametrize("in_array", [False, True])
def test_errors(gemini, status, fields, expected, in_array):
    body = {"error": {"code": status, "message": "No test-backend-key.", "status": "SOME_STATUS", **fields}}
    result = gemini.send(chat(), BackendReply([body] if in_array else body, status))
    assert (result.status, result.body["error"]["code"], result.headers.get("retry-after")) == expected
    assert b"test-backend-key" not in result.raw


def test_embeddings(gemini):
    request = {"model": "gemini-embedding-001", "input": ["a", "b"], "dimensions": 2, "task_type": "CLUSTERING"}
    reply = BackendReply({"embeddings": [{"values": [1.0, 2.0]}, {"values": [3.0, 4.0]}]})
    result = gemini.send(request, reply, path="/v1/embeddings")
    assert result.upstream.path == "/v1beta/models/gemini-embedding-001:batchEmbedContents"
    second = result.upstream.body["requests"][1]
    assert (second.pop("model"), second.pop("content")) == ("models/gemini-embedding-001", {"parts": [{"text": "b"}]})
    assert second == {"outputDimensionality": 2, "taskType": "CLUSTERING"}
    assert_google_type(second, "EmbedContentConfig")
    assert [entry["embedding"] for entry in result.body["data"]] == [[1, 2], [3, 4]]

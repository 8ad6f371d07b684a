"""Counting tokens on every backend, for both client APIs that can ask."""

import pytest
from anthropic.types.message_count_tokens_params import MessageCountTokensParams
from openai.types.responses.input_token_count_params import InputTokenCountParams

from payload_processor.testing import BackendReply
from tests.support import chat
from tests.translate.backends import backend_config, translate
from tests.translate.clouds import assert_converse_request, assert_gemini_request
from tests.translate.conversations import assert_typed
from tests.translate.wires import SCHEMA

MARK = "x-gateway-token-count"
COUNT_TOKENS, INPUT_TOKENS = "/v1/messages/count_tokens", "/v1/responses/input_tokens"
REQUESTS = {
    COUNT_TOKENS: {
        **chat("the-question"),
        "system": "the-system",
        "tools": [{"name": "the_tool", "input_schema": SCHEMA}],
    },
    INPUT_TOKENS: {
        "input": "the-question",
        "instructions": "the-system",
        "tools": [{"type": "function", "name": "the_tool", "parameters": SCHEMA, "strict": False}],
    },
}
from_both_clients = pytest.mark.parametrize("path", REQUESTS)


def assert_wrapped_gemini_request(body):
    whole = dict(body["generateContentRequest"])
    assert whole.pop("model") == "models/gemini-2.5-pro"
    assert_gemini_request(whole)


def assert_vertex_claude_request(body):
    assert body.pop("anthropic_version") == "vertex-2023-10-16"
    assert_typed(body, MessageCountTokensParams)


# Provider, model, the end of its counting path, the field of its count, and a check of the request.
COUNTERS = [
    ("openai", "gpt-5", INPUT_TOKENS, "input_tokens", lambda body: assert_typed(body, InputTokenCountParams)),
    (
        "anthropic",
        "claude-haiku-4-5",
        COUNT_TOKENS,
        "input_tokens",
        lambda body: assert_typed(body, MessageCountTokensParams),
    ),
    ("gemini", "gemini-2.5-pro", "/models/gemini-2.5-pro:countTokens", "totalTokens", assert_wrapped_gemini_request),
    ("vertex", "gemini-2.5-pro", "/models/gemini-2.5-pro:countTokens", "totalTokens", assert_gemini_request),
    ("vertex", "claude-haiku-4-5", "/models/count-tokens:rawPredict", "input_tokens", assert_vertex_claude_request),
    (
        *("bedrock", "us.anthropic.claude-haiku-4-5", "/model/anthropic.claude-haiku-4-5/count-tokens", "inputTokens"),
        lambda body: assert_converse_request(body, "CountTokens"),
    ),
]


@pytest.fixture
def count(harness):
    def send(path, provider, reply=None, model="m", text="", **fields):
        body = {**REQUESTS[path], "model": model}
        body["system" if path == COUNT_TOKENS else "instructions"] += text
        return harness(translate(backend_config(provider, **fields))).send(body, reply, path=path)

    return send


@from_both_clients
@pytest.mark.parametrize(("provider", "model", "ending", "field", "check"), COUNTERS)
def test_a_provider_that_can_count_does(count, path, provider, model, ending, field, check):
    kind = {"object": "response.input_tokens"} if path == INPUT_TOKENS else {}
    result = count(path, provider, BackendReply({**(kind if provider == "openai" else {}), field: 1234}), model)
    assert result.upstream.path.endswith(ending)
    assert all(word in result.upstream.raw for word in (b"the-question", b"the-system", b"the_tool"))
    check(result.upstream.body)
    assert (result.body, MARK in result.headers) == ({**kind, "input_tokens": 1234}, False)


@from_both_clients
@pytest.mark.parametrize("provider", ["openai", "ollama", "cohere", "mistral", "huggingface"])
def test_any_other_gets_an_estimate_that_says_so(count, path, provider):
    options = {"apis": ["chat"]} if provider == "openai" else None
    short, long = (count(path, provider, text=text, options=options) for text in ("", " word" * 1000))
    assert (short.status, short.upstream, short.headers[MARK]) == (200, None, "estimated")
    assert 10 < short.body["input_tokens"] < 100
    assert 1000 <= long.body["input_tokens"] - short.body["input_tokens"] <= 1500


@from_both_clients
@pytest.mark.parametrize(
    ("provider", "reply"),
    [
        ("openai", BackendReply({"detail": "Not Found"}, 404)),
        ("openai", BackendReply("<html><title>405</title></html>", 405, {"content-type": "text/html"})),
        ("openai", BackendReply({"error": "Unexpected endpoint or method."})),
        ("bedrock", BackendReply({"message": "The provided model doesn't support counting tokens."}, 400)),
        ("bedrock", BackendReply({"message": "User is not authorized to perform: bedrock:CountTokens"}, 403)),
    ],
)
def test_a_backend_that_turns_out_not_to_count_gets_the_estimate(count, path, provider, reply):
    result = count(path, provider, reply, "amazon.nova-pro-v1:0")
    assert (result.status, result.headers[MARK], result.headers["content-type"]) == (
        200,
        "estimated",
        "application/json",
    )
    assert result.body == count(path, "ollama").body


@from_both_clients
@pytest.mark.parametrize(("status", "message"), [(404, "The model does not exist."), (401, "Bad key."), (429, "Wait.")])
def test_any_other_error_reaches_the_client(count, path, status, message):
    result = count(path, "openai", BackendReply({"error": {"message": message}}, status))
    assert (result.status, message in result.error, MARK in result.headers) == (status, True, False)


def test_both_sdks_count_through_envoy(start_gateway, backend):
    backends = [
        backend_config(name, name=name, url=backend.url, models=[name]) for name in ("openai", "gemini", "ollama")
    ]
    gateway = start_gateway(translate(*backends))
    backend.script = lambda request: BackendReply({"totalTokens": 7}, 200 if "gemini" in request.path else 404)
    for model, is_estimate in (("gemini", False), ("ollama", True), ("openai", True)):
        replies = [
            gateway.anthropic().messages.with_raw_response.count_tokens(**chat("word " * 80, model)),
            gateway.openai().responses.input_tokens.with_raw_response.count(model=model, input="word " * 80),
        ]
        assert [(reply.parse().input_tokens, MARK in reply.headers) for reply in replies] == [
            (100 if is_estimate else 7, is_estimate)
        ] * 2

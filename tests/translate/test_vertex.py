"""What Vertex adds to Gemini: addresses, embeddings and Claude."""

import pytest

from payload_processor.testing import BackendReply, ConfigError
from tests.support import chat
from tests.translate.clouds import MESSAGES, assert_google_type, one_backend

MODELS = "/v1/projects/p/locations/global/publishers"


@pytest.fixture
def vertex(harness):
    return harness(one_backend("vertex", options={"project": "p"}))


@pytest.mark.parametrize(
    ("provider", "options", "url"),
    [
        ("vertex", {}, "https://aiplatform.googleapis.com"),
        ("vertex", {"location": "eu"}, "https://aiplatform.eu.rep.googleapis.com"),
        ("vertex", {"location": "us-east5"}, "https://us-east5-aiplatform.googleapis.com"),
        ("gemini", {}, "https://generativelanguage.googleapis.com"),
        ("bedrock", {"region": "eu-west-1"}, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
    ],
)
def test_public_addresses(harness, provider, options, url):
    plugin = harness(one_backend(provider, options=options)).plugin("translate")
    assert plugin.backends["b"].provider.default_url() == url


@pytest.mark.parametrize(
    ("key", "header", "value"), [("AIza-1", "x-goog-api-key", "AIza-1"), ("ya29.a", "authorization", "Bearer ya29.a")]
)
def test_a_key_needs_no_project(harness, key, header, value):
    upstream = harness(one_backend("vertex", apiKey=key)).send(chat(model="google/gemini-3")).upstream
    assert (upstream.path, upstream.headers[header]) == ("/v1/publishers/google/models/gemini-3:generateContent", value)


def test_offline_a_missing_key_file_is_a_placeholder(harness):
    gateway = harness(one_backend("vertex", apiKey=None, options={"credentials": {"file": "absent.json"}}))
    assert gateway.send(chat()).upstream.headers["authorization"] == "Bearer placeholder-for-access-token"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"apiKey": None}, "needs options.project"),
        ({"apiKey": None, "options": {"credentials": "key.json"}}, "service account's JSON key"),
        ({"options": {"credentials": "{}"}}, "not both"),
        ({"options": {"location": "a/b"}}, "location"),
    ],
)
def test_bad_configs(harness, monkeypatch, fields, words):
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT", raising=False)
    with pytest.raises(ConfigError, match=words):
        harness(one_backend("vertex", **fields))


def embed(gateway, model, texts, reply):
    request = {"model": model, "input": texts, "dimensions": 1, "task_type": "CLUSTERING"}
    result = gateway.send(request, BackendReply(reply), path="/v1/embeddings")
    assert [entry["embedding"] for entry in result.body["data"]] == [[0.5]] * len(texts)
    assert result.body["usage"]["prompt_tokens"] == 4
    return result.upstream.path.removeprefix(f"{MODELS}/google/models/{model}"), result.upstream.body


def test_embeddings_by_prediction(vertex):
    reply = {"predictions": [{"embeddings": {"values": [0.5], "statistics": {"token_count": 2}}}] * 2}
    instances = [{"content": text, "task_type": "CLUSTERING"} for text in "ab"]
    body = {"instances": instances, "parameters": {"outputDimensionality": 1}}
    assert embed(vertex, "text-embedding-005", ["a", "b"], reply) == (":predict", body)


def test_embeddings_from_gemini(vertex):
    usage, vector = {"usageMetadata": {"promptTokenCount": 4}}, {"values": [0.5]}
    method, one = embed(vertex, "gemini-embedding-2", ["a"], {"embedding": vector, **usage})
    assert (method, one["content"]) == (":embedContent", {"parts": [{"text": "a"}]})
    assert_google_type(one["embedContentConfig"], "EmbedContentConfig")
    both = embed(vertex, "gemini-embedding-2", ["a", "a"], {"embeddings": [vector] * 2, **usage})
    assert both == (":batchEmbedContents", {"requests": [one, one]})


@pytest.mark.parametrize("path", [MESSAGES, "/v1/chat/completions"])
@pytest.mark.parametrize(("stream", "method"), [(False, "rawPredict"), (True, "streamRawPredict")])
def test_claude(vertex, path, stream, method):
    request = chat(model="claude-sonnet-4-5@20250929", max_tokens=9, stream=stream)
    result = vertex.send(request, BackendReply.saying("Hello", stream=stream, path=MESSAGES), path=path)
    body = result.upstream.body
    assert result.upstream.path == f"{MODELS}/anthropic/models/claude-sonnet-4-5@20250929:{method}"
    assert (body["anthropic_version"], "model" in body, body["max_tokens"]) == ("vertex-2023-10-16", False, 9)
    assert (result.text, result.is_stream) == ("Hello", stream)


@pytest.mark.parametrize(("header", "version"), [("2023-06-01", "vertex-2023-10-16"), ("2026-10-21", "2026-10-21")])
def test_claude_gets_the_clients_version(vertex, header, version):
    result = vertex.send(chat(model="claude-x", max_tokens=9), path=MESSAGES, headers={"anthropic-version": header})
    assert result.upstream.body["anthropic_version"] == version


def test_claude_counts_tokens(vertex):
    reply = BackendReply(b'{"input_tokens": 3}', headers={"content-type": "application/json"})
    result = vertex.send(chat(model="claude-x"), reply, path=f"{MESSAGES}/count_tokens")
    assert result.upstream.path == f"{MODELS}/anthropic/models/count-tokens:rawPredict"
    assert (result.upstream.body["model"], result.body) == ("claude-x", {"input_tokens": 3})

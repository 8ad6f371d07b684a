"""Which backend gets a request, at which path, and with whose credentials."""

import gzip

import pytest

from payload_processor.config.document import ConfigError
from payload_processor.testing import BackendReply
from tests.support import chat
from tests.translate.backends import KEY, backend_config, translate

OK = BackendReply.saying("ok", stream=False)
CLIENT_SECRETS = {
    "authorization": "Bearer client-key",
    "x-api-key": "client-key",
    "api-key": "client-key",
    "x-goog-api-key": "client-key",
    "cookie": "session=client-key",
    "openai-organization": "client-key",
}
TWO = (
    backend_config(name="small", models=["llama-*", "claude[1m]", "fast"]),
    backend_config(name="large", models=["llama-70b", "big"], model="served"),
)


@pytest.mark.parametrize(("model", "name"), [("llama-70b", "small"), ("claude[1m]", "small"), ("big", "large")])
def test_the_first_match_wins_whatever_the_client_asks_for(harness, model, name):
    result = harness(translate(*TWO)).send(chat(model=model), OK, headers=[("x-gateway-backend", "large")] * 2)
    assert result.upstream.headers.get_all("x-gateway-backend") == [name]


@pytest.mark.parametrize("model", ["gpt-9", "fast\n", "FAST"])
def test_an_unknown_model_is_named(harness, model):
    result = harness(translate(*TWO)).send(chat(model=model))
    assert (result.status, result.body["error"]["code"], result.upstream) == (404, "model_not_found", None)
    assert model in result.error


def test_an_unknown_model_can_pass_untouched(harness):
    raw, headers = b'{ "model": "gpt-9" }', {"x-gateway-backend": "large", "authorization": "Bearer mine"}
    upstream = harness(translate(*TWO, unmatched="pass")).send(raw, headers=headers).upstream
    assert (upstream.raw, upstream.headers["authorization"]) == (raw, "Bearer mine")
    assert "x-gateway-backend" not in upstream.headers


def test_a_request_without_a_model(harness):
    body = {"messages": chat()["messages"]}
    assert harness(translate(TWO[1])).send(body).upstream.body["model"] == "served"
    result = harness(translate(*TWO)).send(body)
    assert (result.status, result.error) == (400, "model is required, and must be a string.")


def test_routing_follows_every_request_hook(harness):
    config = translate(*TWO)
    config["plugins"].append({"type": "model-alias", "parameters": {"aliases": {"best": "big"}}})
    assert harness(config).send(chat(model="best")).upstream.body["model"] == "served"


def test_models_are_listed(harness):
    gateway = harness(translate(*TWO))
    assert [m["id"] for m in gateway.send(path="/v1/models").body["data"]] == ["claude[1m]", "fast", "llama-70b", "big"]
    assert gateway.send(path="/v1/models/llama-x%2Fy").body["id"] == "llama-x/y"
    assert gateway.send(path="/v1/models/other").status == 404
    listed = gateway.send(path="/v1/models?limit=9", headers={"anthropic-version": "2023-06-01"}).body
    assert (listed["last_id"], listed["has_more"], listed["data"][0]["type"]) == ("big", False, "model")


def test_the_clients_credentials_are_replaced(harness):
    path = "/v1/chat/completions?key=client-key&beta=true"
    upstream = harness(translate(backend_config())).send(chat(), path=path, headers=CLIENT_SECRETS).upstream
    assert (upstream.headers["authorization"], upstream.path) == (f"Bearer {KEY}", "/v1/chat/completions?beta=true")
    assert "client-key" not in str(upstream.headers.pairs())


def test_a_backend_without_a_key_gets_none(harness):
    upstream = harness(translate(backend_config(apiKey=None))).send(chat(), headers=CLIENT_SECRETS).upstream
    assert "client-key" not in str(upstream.headers.pairs())


def test_credentials_can_be_forwarded(harness):
    gateway = harness(translate(backend_config(forwardCredentials=True)))
    assert gateway.send(chat(), headers={"x-api-key": "mine"}).upstream.headers["authorization"] == "Bearer mine"
    assert gateway.send(chat()).upstream.headers["authorization"] == f"Bearer {KEY}"


def test_header_names_are_configurable(harness):
    config = backend_config(apiKeyHeader="X-Token", headers={"x-team": "a"}, removeResponseHeaders=["Server"])
    reply = BackendReply(OK.body, headers={"set-cookie": "a=b", "server": "x", "x-kept": "y"})
    result = harness(translate(config)).send(chat(), reply, headers={"x-token": "forged", **CLIENT_SECRETS})
    sent = result.upstream.headers
    assert (sent["x-token"], sent["x-team"], sent.get("authorization")) == (KEY, "a", None)
    assert {"set-cookie", "server", "x-kept"} & set(result.headers) == {"x-kept"}


@pytest.mark.parametrize(
    "endpoint",
    [
        "GET /v1/files",
        "POST /v1/files",
        "POST /v1/batches",
        "POST /v1/fine_tuning/jobs",
        "GET /v1/chat/completions",
        "POST /v1/chat/completions/stored-1",
        "GET /v1/responses/stored-1",
        "DELETE /v1/responses/stored-1",
        "POST /v1/chat/completions/../../files",
        "POST /v1/files?x=/chat/completions",
        "POST /v1/chat/completions/%2e%2e/%2e%2e/batches",
    ],
)
def test_the_key_does_not_open_the_account(harness, endpoint):
    method, path = endpoint.split()
    result = harness(translate(backend_config())).send(
        chat(), path=path, method=method, headers={"x-gateway-backend": "b"}
    )
    assert not {"x-gateway-backend", "authorization"} & set(result.upstream.headers)


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        ("/v1/responses", "/v1/responses"),
        ("/v1/responses/input_tokens", "/v1/responses/input_tokens"),
        ("/v1/audio/speech", "/v1/audio/speech"),
        ("/v1/embeddings", "/v1/embeddings"),
        ("/team/v1//chat/%63ompletions/", "/v1/chat/completions"),
        ("/v1/files/x/completions", "/v1/completions"),
    ],
)
def test_the_same_api_passes_byte_for_byte(harness, path, sent):
    raw = b'{"model": "m", "input": [{"type":"future_item","z":[]}], "vendor": {}}'
    upstream = harness(translate(backend_config())).send(raw, path=path).upstream
    assert (upstream.path, upstream.raw, upstream.headers["authorization"]) == (sent, raw, f"Bearer {KEY}")


def test_a_compressed_request_goes_upstream_whole(harness):
    raw = b'{"model": "m", "messages": []}'
    result = harness(translate(backend_config())).send(gzip.compress(raw), headers={"content-encoding": "gzip"})
    assert (result.upstream.raw, result.upstream.headers.get("content-encoding")) == (raw, None)


def test_a_backend_can_list_more_paths(harness):
    gateway = harness(translate(backend_config(extraPaths=["POST /v1/moderations", "GET /v1/files/*"])))
    assert gateway.send({"input": "x"}, path="/v1/moderations").upstream.headers["authorization"] == f"Bearer {KEY}"
    assert gateway.send(path="/v1/files/a%20b?limit=1").upstream.path == "/v1/files/a%20b?limit=1"
    for path in ("/v1/files/../batches", "/v1/files/%252e%252e/batches", "/v1/files/..;/batches", "/v1/moderations"):
        assert "authorization" not in gateway.send(path=path).upstream.headers


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("http://127.0.0.1:9/", "/v1/chat/completions"),
        ("http://127.0.0.1:9/v1/", "/v1/chat/completions"),
        ("http://127.0.0.1:9/v1beta/openai", "/v1beta/openai/chat/completions"),
        ("http://127.0.0.1:9/v1/chat/completions?tenant=a", "/v1/chat/completions?tenant=a"),
    ],
)
def test_urls_as_people_write_them(harness, url, path):
    assert harness(translate(backend_config(url=url))).send(chat()).upstream.path == path


@pytest.mark.parametrize(
    ("provider", "path"),
    [
        ("huggingface", "/v1/audio/speech"),
        ("anthropic", "/v1/audio/translations"),
    ],
)
def test_a_pairing_that_cannot_be_translated(harness, provider, path):
    result = harness(translate(backend_config(provider))).send(chat(), path=path)
    assert (result.status, result.upstream) == (400, None)
    assert f"{path} cannot be translated" in result.error


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"provider": "opnai"}, 'did you mean "openai"'),
        ({"provider": "huggingface", "options": {"useCach": True}}, 'did you mean "useCache"'),
        ({"provider": "huggingface", "options": {"server": "x"}}, r"options\.server: should be 'tgi'"),
        ({"provider": "json:JSONDecoder"}, "not a subclass"),
        ({"url": "tgi:8080"}, "expected http://host:port"),
        ({"url": "http://user:password@host"}, "no password"),
        ({"name": "a b"}, "letters, digits"),
        ({"apiKey": "two\nlines"}, "control character"),
        ({"apiKeyHeader": "host"}, "cannot be changed"),
        ({"overrides": {"model": "x"}}, "own model key"),
        ({"extraPaths": ["/v1/files"]}, "a method and a path"),
        ({"provider": "azure"}, "options.apiVersion"),
        ({"provider": "azure", "url": None}, "needs a url"),
    ],
)
def test_config_mistakes(harness, fields, problem):
    with pytest.raises(ConfigError, match=problem):
        harness(translate(backend_config(**fields)))

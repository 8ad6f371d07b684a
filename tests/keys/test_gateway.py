"""Teams through `payload-processor run`, and what the on-call sees."""

import json
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
import yaml

from tests.keys.configs import bearer, client, digest, keys, translate
from tests.support import free_port, wait_for
from tests.support.backend import BREAK, HANG, Script
from tests.support.gateway import Gateway
from tests.tokens.wire import PATHS, asking, frames, reply

HAIKU = "claude-haiku-4-5"
HELLO = [{"role": "user", "content": "a private prompt"}]


def run(directory, config, **options):
    flags = ["--access-log", "--hook-timeout=60s"]  # requests wait for a budget for half of that
    env = {"ANTHROPIC_API_KEY": "provider-key"}
    return Gateway(directory, config, transport="direct", use_run=True, flags=flags, env=env, **options)


@pytest.fixture(scope="module")
def gateway(module_backend, tmp_path_factory):
    clients = [
        *(client("research"), client("blue"), client("support", models=["llama*"])),
        client("interns", budgets=[{"cost": 5, "per": "1d"}]),
        client("roomy", budgets=[{"tokens": 100_000, "per": "1h"}]),
        *(client(name, budgets=[{"tokens": 20_000, "per": "1h"}]) for name in "abc"),
    ]
    rates = {"llama*": (0.2, 0.6), HAIKU: (1, 5), "spare": (1000, 0)}
    prices = {model: {"inputPerMillion": read, "outputPerMillion": written} for model, (read, written) in rates.items()}
    url, key = module_backend.url, {"env": "ANTHROPIC_API_KEY"}
    routes = {
        "backends": [
            {"name": "local", "provider": "openai", "url": f"{url}/v1", "models": ["llama-3"]},
            {"name": "claude", "provider": "anthropic", "url": url, "apiKey": key, "models": [HAIKU]},
            {"name": "dead", "provider": "openai", "url": f"http://127.0.0.1:{free_port()}", "models": ["dead"]},
        ],
        "groups": [
            {"models": ["llama-grouped"], "backends": ["dead"], "fallbacks": [{"name": "local", "model": "spare"}]},
            {"models": ["doomed"], "backends": ["local"], "fallbacks": ["dead"]},
        ],
    }
    usage = {"type": "token-usage", "parameters": {"prices": prices}}
    config = {"plugins": [keys(*clients), usage, {"type": "translate", "parameters": routes}]}
    started = run(tmp_path_factory.mktemp("teams"), config)
    yield started
    started.stop()


def logged(gateway, response):
    """The one line of the access log for this response."""
    mark = f'"request_id":"{response.headers["x-gateway-request-id"]}"'
    [line] = wait_for(
        lambda: [one for one in gateway.log.splitlines() if mark in one and '"envoy_detail"' in one], mark
    )
    return json.loads(line)


def ask(gateway, name="blue", model="llama-3", **fields):
    return gateway.http.post(PATHS["chat"], json={"model": model, "messages": HELLO, **fields}, headers=bearer(name))


def test_each_team_has_its_key_models_and_usage(gateway, backend):
    backend.script = lambda request: reply("messages" if "messages" in request.path else "chat", usage=(1000, 100))
    support, interns = gateway.openai(api_key="key-of-support"), gateway.anthropic(api_key="key-of-interns")

    assert [model.id for model in support.models.list()] == ["llama-grouped", "llama-3"]
    assert support.chat.completions.create(model="llama-3", messages=HELLO).choices[0].message.content == "Hello"
    assert interns.messages.create(model=HAIKU, messages=HELLO, max_tokens=100).content[0].text == "Hello"
    assert backend.last.headers["x-api-key"] == "provider-key"
    with pytest.raises(openai.PermissionDeniedError, match=HAIKU):
        support.chat.completions.create(model=HAIKU, messages=HELLO)
    with pytest.raises(anthropic.AuthenticationError):
        gateway.anthropic(api_key="wrong").models.list()

    backend.script = reply("messages", usage=(1000, 1_000_000))
    interns.messages.create(model=HAIKU, messages=HELLO, max_tokens=100)
    with pytest.raises(anthropic.RateLimitError, match="cost budget of 5 per 1d is used up"):
        interns.messages.create(model=HAIKU, messages=HELLO, max_tokens=100)
    assert gateway.metric("payload_processor_client_tokens_total", client="support") == 1100
    assert gateway.metric("payload_processor_client_cost_total", client="interns") == pytest.approx(5.0025)
    for request in backend.requests:
        assert not [
            pair
            for pair in request.headers.pairs()
            if pair[0].startswith(("x-gateway", "x-envoy")) or "key-of" in pair[1]
        ]


def test_a_key_is_rotated_by_saving_the_config(gateway, backend):
    backend.script = reply()
    assert ask(gateway, "research").status_code == 200
    gateway.config_file.write_text(
        gateway.config_file.read_text().replace(digest("key-of-research"), digest("key-of-new"))
    )
    wait_for(lambda: ask(gateway, "new").status_code == 200, "the new key")
    assert ask(gateway, "research").status_code == 401


def test_a_wrong_key_is_refused_while_its_body_has_not_been_sent(gateway):
    with socket.create_connection(("127.0.0.1", gateway.port), 60) as connection:
        connection.sendall(
            b"POST /v1/messages HTTP/1.1\r\nhost: g\r\nx-api-key: no\r\ncontent-length: 999999999\r\n\r\n"
        )
        assert connection.recv(12) == b"HTTP/1.1 401"


def test_the_line_of_a_request_that_worked(gateway, backend):
    backend.script = Script(chunks=[reply(usage=(1000, 100), stream=True).raw], headers={"x-request-id": "theirs"})
    line = logged(
        gateway, gateway.http.post(PATHS["chat"] + "?key=key-of-blue", json=asking(model="llama-3", stream=True))
    )
    assert line.pop("first_byte_ms") <= line.pop("duration_ms")
    assert {
        name: value for name, value in line.items() if value is not None and name not in ("time", "request_id")
    } == {
        "kind": "access",
        "method": "POST",
        "path": PATHS["chat"],
        "status": 200,
        "client": "blue",
        "key_name": digest("key-of-blue")[:8],
        "profile": "default",
        "api": "openai-chat",
        "model": "llama-3",
        "backend": "local",
        "backend_request_id": "theirs",
        "attempts": 1,
        "tried": ["local: ok"],
        "input_tokens": 1000,
        "output_tokens": 100,
        "cost": 0.00026,
        "envoy_detail": "via_upstream",
    }


@pytest.mark.parametrize(
    ("name", "model", "script", "expected"),
    [
        ("nobody", "llama-3", None, (401, "invalid_api_key", "client-keys", None)),
        ("support", HAIKU, None, (403, "model_not_allowed", "client-keys", "support")),
        ("blue", 'no"such\nmodel', None, (404, "model_not_found", "translate", "blue")),
        ("blue", "dead", None, (503, "unreachable", None, "blue")),
        (
            "blue",
            "llama-3",
            Script({"error": {"message": "a private prompt"}}, 429),
            (429, "rate_limited", None, "blue"),
        ),
        ("blue", "llama-3", Script(chunks=frames("chat", ["Hi"])[0]), (200, "broken", None, "blue")),
    ],
)
def test_the_line_of_a_failure_names_its_cause(gateway, backend, name, model, script, expected):
    backend.script = script
    line = logged(gateway, ask(gateway, name, model, stream=True))
    assert (line["status"], line["cause"], line["refused_by"], line["client"]) == expected
    assert line["model"] == (None if name == "nobody" else model)
    assert "key-of" not in gateway.log
    assert "private prompt" not in json.dumps(line)


def test_the_line_of_a_stream_that_its_client_left(gateway, backend):
    backend.script = Script(chunks=[*frames("chat", ["Hi"])[0], HANG])
    with gateway.http.stream(
        "POST", PATHS["chat"], json=asking(model="llama-3", stream=True), headers=bearer()
    ) as response:
        next(response.iter_lines())
    line = logged(gateway, response)
    assert (line["cause"], line["envoy_detail"], line["backend"]) == (
        "interrupted",
        "downstream_remote_disconnect",
        "local",
    )


def test_after_a_fallback_all_is_said_of_the_model_that_answered(gateway, backend):
    backend.script = reply(usage=(1000, 100))
    line = logged(gateway, ask(gateway, model="llama-grouped"))
    assert (line["attempts"], line["tried"], line["cause"]) == (2, ["dead: unreachable", "local: ok"], None)
    assert (line["backend"], line["backend_model"], line["cost"]) == ("local", "spare", 1)
    assert gateway.metric("payload_processor_client_cost_total", client="blue", model="spare") == 1


def test_when_all_backends_fail_the_cause_is_that_of_the_error_that_the_client_got(gateway, backend):
    backend.script = Script({"error": {"message": "Slow down."}}, 429)
    line = logged(gateway, ask(gateway, model="doomed"))
    assert line["tried"] == ["local: rate_limited", "dead: unreachable"]
    assert (line["status"], line["backend"], line["cause"]) == (429, "local", "rate_limited")


def test_envoys_own_replies_carry_the_id_too(gateway):
    assert logged(gateway, gateway.http.get("/nowhere", headers=bearer()))["status"] == 404
    with socket.create_connection(("127.0.0.1", gateway.port), 60) as connection:
        connection.sendall(b"CONNECT localhost:1 HTTP/1.1\r\nhost: localhost:1\r\n\r\n")
        assert b"x-gateway-request-id: " in connection.recv(4096)


def burst(gateway, name, **fields):
    with ThreadPoolExecutor(100) as pool:
        sent = [pool.submit(ask, gateway, name, stream=True, max_tokens=128_000, **fields) for _ in range(100)]
    return [one.result() for one in sent]


def test_100_agents_with_short_replies_are_all_served_by_a_budget_that_holds_24_reservations(gateway, backend):
    backend.script = reply(stream=True)
    assert Counter(answer.status_code for answer in burst(gateway, "a")) == {200: 100}
    assert {request.body["max_tokens"] for request in backend.requests} == {128_000}


def test_100_agents_stream_at_once_under_a_budget_of_100_000(gateway, backend):
    together = threading.Event()

    def script(request):
        if len(backend.requests) == 100:
            together.set()
        return Script(chunks=[together, reply(stream=True).raw])

    backend.script = script
    assert Counter(answer.status_code for answer in burst(gateway, "roomy")) == {200: 100}
    assert together.is_set()


def test_100_agents_that_never_stop_get_less_than_twice_the_budget(gateway, backend):
    head, tail = frames("chat", ["four" * 250] * 200, (9, 50_000))
    together = threading.Event()

    def script(request):
        if len(backend.requests) >= 24:
            together.set()
        return Script(chunks=[together, *head, *tail])

    backend.script = script
    answers = burst(gateway, "b")
    assert Counter(answer.status_code for answer in answers) == {200: 24, 429: 76}
    assert 20_000 < sum(answer.text.count("four") for answer in answers) <= 40_000


def test_a_request_only_config_is_logged_without_its_replies_being_sent_to_us(backend, tmp_path):
    header = {"type": "body-field-to-header", "parameters": {"fieldName": "model", "headerName": "x-model"}}
    gateway = run(tmp_path, {"plugins": [header]}, upstream=backend.url)
    try:
        release = threading.Event()
        backend.script = Script(chunks=["data: 1\n\n", release])
        with gateway.http.stream("POST", PATHS["chat"], json=asking()) as response:
            lines = response.iter_lines()
            next(lines)
            assert gateway.metric("payload_processor_requests_total", outcome="completed") == 1
            release.set()
            list(lines)
        line = logged(gateway, response)
        assert (line["status"], line["model"], line["profile"], line["cause"]) == (200, "m", "default", None)
        backend.script = Script(status=500, chunks=[BREAK])
        with gateway.http.stream("POST", PATHS["chat"], json=asking()) as response:
            pass
        assert logged(gateway, response)["cause"]

        # A reload that starts to name the client in a header also keeps that header from providers.
        backend.script = lambda request: reply() if request.method == "POST" else Script(status=404)
        for plugins, status in (([], 200), ([keys({"name": "blue"}, identityHeader="x-user")], 401)):
            gateway.config_file.write_text(yaml.safe_dump({"plugins": [*plugins, translate("m", url=backend.url)]}))
            wait_for(lambda status=status: gateway.http.get("/v1/models").status_code == status, "the reload")
            gateway.http.post(PATHS["chat"], json=asking(), headers={"x-user": "blue"})
            assert backend.last.headers["authorization"] == "Bearer provider-key"
            assert "x-user" not in backend.last.headers
    finally:
        gateway.stop()

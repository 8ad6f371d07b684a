"""Traffic through the config that Envoy Gateway's translator makes of the chart."""

import json
import threading
import uuid
from contextlib import ExitStack, closing
from dataclasses import dataclass

import httpx
import pytest
import yaml

from payload_processor.testing import BackendReply
from tests.cluster.chart import EXAMPLES, Release, on_loopback, render, values
from tests.cluster.control_plane import run
from tests.cluster.pod import Pod
from tests.controllers.egctl import CLIENT, STAND_IN, on_this_machine, translate_to_xds, users_objects
from tests.controllers.trailers import post_only_trailers
from tests.support import chat, free_port
from tests.support.backend import HANG, Backend, Script
from tests.support.gateway import COMMAND, PLAIN_HTTP, start_envoy

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]  # egctl is slow to start
PATH = "/v1/chat/completions"
LAYOUTS = {
    "deployment": {},
    "full-duplex": {"bodyMode": "full-duplex"},
    "in-gateway-pods": {"envoyGateway": {"inGatewayPods": True}},
}
BALANCE = "x-ratelimit-remaining-tokens"


def plugins(host, paid, spare):
    def backend(name, server, models):
        url = server.url.replace("127.0.0.1", host)
        return {"name": name, "provider": "openai", "url": url, "models": models, "apiKey": {"env": name.upper()}}

    group = {"backends": ["paid"], "fallbacks": ["spare"]}
    translation = {
        "unmatched": "pass",
        "backends": [backend("paid", paid, ["gpt-*"]), backend("spare", spare, [])],
        "groups": [{"models": ["llama"], **group}, {"models": ["prompt"], "firstTokenTimeout": "2s", **group}],
    }
    return [
        {"type": "token-budget", "parameters": {"keyHeader": "x-team", "tokens": 10**9, "per": "1h"}},
        {"type": "deny-content", "parameters": {"phrases": ["okapi"]}},
        {"type": "translate", "parameters": translation},
    ]


def doctor(manifest, translated, folder):
    (folder / "config.yaml").write_text(manifest.files()["custom-ipp-config.yaml"])
    command = (*COMMAND, "doctor", *manifest.container()["args"], f"--config-file={folder / 'config.yaml'}", "-")
    return run(*command, stdin=json.dumps(translated), check=False)


@dataclass
class Running:
    port: int
    paid: Backend
    spare: Backend
    manifest: list
    translated: dict

    def post(self, body, headers=CLIENT, http2=False):
        with httpx.Client(http1=not http2, http2=http2, timeout=60, **PLAIN_HTTP) as client:
            return client.post(f"http://127.0.0.1:{self.port}{PATH}", json=body, headers={"x-team": "a", **headers})


def start(stack, pod_manifest, translated, folder):
    release, port = Release(None, "llm"), free_port()
    release.manifest = pod_manifest
    pod = stack.enter_context(Pod(release))
    envoy = start_envoy(on_this_machine(translated, port, pod.moved), folder)
    stack.callback(envoy.stop)
    envoy.wait_for_port(port)
    return port


def local_values(layout):
    env = [{"name": name.upper(), "value": f"{name}-key"} for name in ("paid", "spare")]
    processor = {"flags": {"metrics-endpoint-auth": False}, "env": env}
    return values("envoy-gateway", on_loopback(), {"provider": LAYOUTS[layout], "payloadProcessor": processor})


@pytest.fixture(scope="module", params=LAYOUTS)
def running(request, module_backend, tmp_path_factory):
    with ExitStack() as stack:
        paid, spare = (stack.enter_context(closing(Backend())) for _ in range(2))
        given = local_values(request.param)
        # The processor makes later attempts itself, so its own config has the real addresses.
        local, manifest = (
            render(values("envoy-gateway", given, plugins=plugins(host, paid, spare)))
            for host in ("127.0.0.1", STAND_IN)
        )
        translated = translate_to_xds([*users_objects(httpx.URL(module_backend.url).port), *manifest])
        port = start(stack, local, translated, tmp_path_factory.mktemp("gateway"))
        yield Running(port, paid, spare, manifest, translated)


@pytest.fixture
def gateway(running, backend):
    for name, server in (("users", backend), ("paid", running.paid), ("spare", running.spare)):
        server.reset()
        server.script = lambda received, name=name: BackendReply.saying(name, stream=received.body.get("stream", False))
    return running


def said(reply):
    return reply.raise_for_status().json()["choices"][0]["message"]["content"]


def test_the_allowed_client_is_authorized_by_its_own_key_and_the_provider_gets_ours(gateway, backend):
    reply = gateway.post(chat(model="gpt-5"))
    assert (said(reply), gateway.paid.last.headers["authorization"]) == ("paid", "Bearer paid-key")
    assert BALANCE in reply.headers
    assert reply.headers["x-gateway-request-id"] == gateway.paid.last.headers["x-request-id"]
    assert not backend.requests


@pytest.mark.parametrize("text", ["Hi", "okapi"])
def test_a_denied_client_reaches_no_plugin(gateway, text):
    reply = gateway.post(chat(text, model="gpt-5"), {"authorization": "Bearer another"})
    assert (reply.status_code, reply.text) == (403, "RBAC: access denied")
    assert BALANCE not in reply.headers
    assert uuid.UUID(reply.headers["x-gateway-request-id"]).version == 4


def test_other_models_take_the_users_route_whatever_the_client_asks(gateway, backend):
    assert said(gateway.post(chat(), {**CLIENT, "x-gateway-backend": "paid"})) == "users"
    assert backend.last.headers["authorization"] == CLIENT["authorization"]
    assert not gateway.paid.requests


def test_a_guard_cuts_a_stream_before_the_phrase(gateway):
    gateway.paid.script = Script.of(BackendReply.saying("Look: ", "an oka", "pi", " and more"), piece_bytes=50)
    reply = gateway.post(chat(model="gpt-5", stream=True))
    assert reply.status_code == 200
    assert "Look" in reply.text and "oka" not in reply.text and "more" not in reply.text
    assert "error" in json.loads(reply.text.rpartition("data: ")[2])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("failure", [Script({"error": {"message": "busy"}}, 503), Script(status=500)])
def test_a_failed_backend_is_followed_by_its_fallback(gateway, failure, stream):
    gateway.paid.script = failure
    reply = gateway.post(chat(model="llama", stream=stream))
    assert (reply.status_code, reply.headers["x-gateway-backend"]) == (200, "spare")
    assert '"spare"' in reply.text
    assert gateway.spare.last.headers["authorization"] == "Bearer spare-key"


def test_a_silent_backend_is_left_at_its_deadline(gateway, backend):
    """Here the processor makes every attempt, and writes over the chart's refusal."""
    gateway.paid.script = Script(chunks=[HANG])
    reply = gateway.post(chat(model="prompt", stream=True))
    assert (reply.status_code, reply.headers["x-gateway-backend"]) == (200, "spare")
    assert reply.text.endswith("data: [DONE]\n\n")
    assert not backend.requests


@pytest.mark.parametrize("http2", [False, True])
def test_a_large_body_passes_both_ways(gateway, http2):
    text = "x" * 5 * 2**20
    gateway.paid.script = BackendReply.saying(text, stream=False)
    assert said(gateway.post(chat(text, model="gpt-5"), http2=http2)) == text
    assert gateway.paid.last.body["messages"] == chat(text)["messages"]


@pytest.mark.parametrize("running", ["deployment"], indirect=True)
def test_a_stream_outlasts_envoy_gateways_default_timeouts(gateway):
    """They are 10 seconds on the ext_proc call, and 15 on a route."""
    head, _, tail = BackendReply.saying("late").raw.partition(b"\n\n")
    resume = threading.Event()
    gateway.paid.script = Script(chunks=[head + b"\n\n", resume, tail])
    threading.Timer(16, resume.set).start()
    assert gateway.post(chat(model="gpt-5", stream=True)).text.endswith("data: [DONE]\n\n")


def test_the_doctor_passes_it(gateway, tmp_path):
    done = doctor(gateway.manifest, gateway.translated, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_request_with_only_trailers_does_not_get_past_the_plugins(backend, tmp_path):
    """Envoy Gateway has no field for trailers, and this config has no other reason to override the modes."""
    guard = {"type": "deny-content", "parameters": {"phrases": ["okapi"], "directions": ["request"]}}
    manifest = render(values("envoy-gateway", local_values("deployment"), plugins=[guard]))
    translated = translate_to_xds([*users_objects(httpx.URL(backend.url).port), *manifest])
    with ExitStack() as stack:
        assert post_only_trailers(start(stack, manifest, translated, tmp_path), PATH, CLIENT) == 400
    assert not backend.requests


def test_the_doctor_passes_the_example_on_a_gateway_with_hostnames(tmp_path):
    given, hostnames = yaml.safe_load((EXAMPLES / "envoy-gateway.values.yaml").read_text()), ["llm.example.com"]
    given["provider"]["envoyGateway"].update(hostnames=hostnames, catchAllRoute=True)
    manifest, users = render(given), users_objects(8000)
    users[2]["spec"]["hostnames"] = hostnames
    done = doctor(manifest, translate_to_xds([*users, *manifest]), tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_doctor_finds_what_a_users_own_gateway_lacks(backend, tmp_path):
    manifest = render(values("envoy-gateway", plugins=plugins(STAND_IN, backend, backend)))
    kept = [one for one in manifest if one["kind"] not in ("EnvoyProxy", "ClientTrafficPolicy")]
    done = doctor(manifest, translate_to_xds([*users_objects(8000, path="Exact"), *kept]), tmp_path)
    assert done.returncode == 1
    for finding in (
        'fault: http_filters: The processor runs before "envoy.filters.http.rbac"',
        "On Envoy Gateway, that is the EnvoyProxy's filterOrder",
        "fault: request_body_buffer_limit: Envoy refuses a request above 32768 bytes",
        'fault: routes: A route that is not for the backend "paid" can take its requests',
    ):
        assert finding in done.stdout

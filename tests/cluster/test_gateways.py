"""Traffic through the processor and the gateway settings that a release holds, for Istio and Envoy Gateway."""

import json
from contextlib import ExitStack, closing
from dataclasses import dataclass

import httpx
import pytest

from payload_processor.testing import BackendReply
from tests.cluster import controllers
from tests.cluster.chart import on_loopback, render, translate, values
from tests.cluster.pod import Pod
from tests.support import ROOT, chat, free_port
from tests.support.backend import Backend
from tests.support.gateway import start_envoy

pytestmark = pytest.mark.cluster
PATH = "/v1/chat/completions"
SETUPS = {
    "istio": {"name": "istio"},
    "istio-full-duplex": {"name": "istio", "bodyMode": "full-duplex"},
    "istio-direct": {"name": "istio"},
    "envoy-gateway": {"name": "envoy-gateway"},
    "in-gateway-pods": {"name": "envoy-gateway", "envoyGateway": {"inGatewayPods": True}},
}


@dataclass
class Running:
    url: str
    provider: Backend

    def post(self, body, headers=controllers.PASS, http2=False):
        with httpx.Client(http1=not http2, http2=http2, timeout=60, trust_env=False, verify=False) as client:
            return client.post(self.url + PATH, json=body, headers=headers)


@pytest.fixture(scope="module", params=SETUPS)
def running(request, new_release, module_backend, tmp_path_factory):
    release, port = new_release(), free_port()
    with ExitStack() as stack:
        provider = stack.enter_context(closing(Backend()))
        paid = {
            "name": "paid",
            "provider": "openai",
            "url": provider.url,
            "models": ["gpt-*"],
            "apiKey": {"env": "KEY"},
        }
        unrouted = {**paid, "name": "unrouted", "models": ["lost"]}
        processor = {
            "flags": {"metrics-endpoint-auth": False, "workers": 2 if request.param == "in-gateway-pods" else 1},
            "env": [{"name": "KEY", "value": "provider-key"}, {"name": "PYTHONPATH", "value": str(ROOT)}],
        }
        if request.param == "istio-direct":
            processor["flags"]["transport"] = "direct"
        layers = (
            on_loopback(),
            {"provider": SETUPS[request.param], "payloadProcessor": processor},
        )
        shout = {"type": "tests.support.plugins:UpperEvents"}

        # As in the middle of an upgrade: the pod still knows a backend whose route has gone.
        release.manifest = render(values("none", *layers, plugins=[translate(paid, unrouted), shout]))
        pod = stack.enter_context(Pod(release))
        release.manifest = render(values("none", *layers, plugins=[translate(paid), shout]))

        if SETUPS[request.param]["name"] == "istio":
            config = controllers.istio(release.manifest, port, module_backend.url)
        else:
            config = controllers.envoy_gateway(release.manifest, port, module_backend.url, pod.moved)
        envoy = start_envoy(config, tmp_path_factory.mktemp("gateway"))
        stack.callback(envoy.stop)
        envoy.wait_for_port(port)
        yield Running(f"http://127.0.0.1:{port}", provider)


@pytest.fixture
def gateway(running, backend):
    running.provider.reset()
    backend.script = running.provider.script = BackendReply.saying("hello", stream=False)
    return running


def test_a_key_goes_to_its_backend_and_not_along_the_users_route(gateway, backend):
    gateway.provider.script = BackendReply.saying("hello")
    assert "HELLO" in gateway.post(chat(model="gpt-5", stream=True)).text
    assert gateway.provider.last.headers["authorization"] == "Bearer provider-key"
    assert not [name for name in gateway.provider.last.headers if name.startswith(("x-gateway", "x-envoy"))]
    assert not backend.requests


def test_other_models_take_the_users_route_whatever_the_client_asks(gateway, backend):
    reply = gateway.post(chat(), {**controllers.PASS, "x-gateway-backend": "paid"})
    assert reply.json()["choices"][0]["message"]["content"] == "HELLO"
    assert "authorization" not in backend.last.headers
    assert not gateway.provider.requests


def test_a_key_without_a_route_goes_nowhere(gateway, backend):
    assert gateway.post(chat(model="lost")).status_code in (500, 502)
    assert not backend.requests
    assert not gateway.provider.requests


def test_authentication_comes_before_the_processor(gateway):
    bad = {"model": "gpt-5", "stream": "neither", "messages": json.loads("[" * 240 + "]" * 240)}
    assert gateway.post(bad).status_code == 400
    assert gateway.post(bad, headers={}).status_code == 403


@pytest.mark.parametrize("http2", [False, True])
def test_large_requests_pass(gateway, backend, http2):
    body = chat("x" * 5 * 2**20)
    assert gateway.post(body, http2=http2).status_code == 200
    assert backend.last.body == body

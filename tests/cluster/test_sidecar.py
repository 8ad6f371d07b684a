"""The sidecar's pod as installed, run as local processes."""

import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import openai
import pytest

from payload_processor.testing import BackendReply
from tests.cluster.chart import on_loopback, render, translate, values
from tests.cluster.control_plane import write_certificate
from tests.cluster.controllers import AUTHENTICATION, PASS
from tests.cluster.pod import Pod
from tests.server.slow_client import SlowHttp2Client
from tests.support import chat, wait_for
from tests.support.backend import Backend, Script

pytestmark = pytest.mark.cluster
PATH = "/v1/chat/completions"
TAG = """
from payload_processor import Parameters

class TagParameters(Parameters):
    tag: str

class Tag:
    def __init__(self, parameters: TagParameters):
        self.tag = parameters.tag

    def process_request(self, state, request):
        request.headers["x-tag"] = self.tag
"""
PAD = """
class Pad:
    def process_response(self, state, response):
        response.body["pad"] = "x" * response.body["size"]
"""
SHOUT = """
from payload_processor import TextDelta

class Shout:
    def process_response_event(self, state, response, event):
        return [event.with_text(event.text.upper())] if isinstance(event, TextDelta) else None
"""


def client_of(pod):
    return httpx.Client(base_url=f"http://127.0.0.1:{pod.port('http')}", headers=PASS, timeout=60, trust_env=False)


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    certificate, key = write_certificate(tmp_path_factory.mktemp("provider"), "provider")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    backend = Backend(context)
    backend.certificate = certificate
    yield backend
    backend.close()


@pytest.fixture(scope="module")
def configure(provider, module_backend):
    """Makes values that differ only in one plugin's parameter."""
    loopback = on_loopback()
    base_route = {"header": "X-Gateway-Base-Model-Name", "model": "llama", "url": f"{module_backend.url}/llama/v1"}
    sidecar = {
        "upstream": module_backend.url,
        "routes": [{"model": "qwen", "url": f"{module_backend.url}/qwen"}, base_route],
        "httpFilters": [AUTHENTICATION],
        "trustedCaFile": str(provider.certificate),
    }
    processor = {
        "flags": {"workers": 2},
        "secrets": ["keys"],
        "customPlugins": {"files": {"tag.py": TAG}, "existingConfigMap": "more-plugins"},
    }
    paid = {"name": "paid", "provider": "openai", "url": provider.url, "models": ["gpt-*"]}

    def make(tag):
        plugins = [
            {"type": "tag:Tag", "parameters": {"tag": tag}},
            {
                "type": "body-field-to-header",
                "parameters": {"fieldName": "model", "headerName": "X-Gateway-Model-Name"},
            },
            {"type": "base-model-to-header"},
            translate({**paid, "apiKey": {"file": "/secrets/keys/paid"}}),
            {"type": "shout:Shout"},
        ]
        own = {"payloadProcessor": processor, "provider": {"sidecar": sidecar}}
        return values("sidecar", loopback, own, plugins=plugins)

    return make


@pytest.fixture(scope="module")
def pod(new_release, configure):
    release = new_release()
    release.install(configure("first"))
    with Pod(release, {"keys": {"paid": "provider-key\n"}}, {"more-plugins": {"shout.py": SHOUT}}) as running:
        yield running


@pytest.fixture
def http(pod, backend, provider):
    provider.reset()
    backend.script = provider.script = BackendReply.saying("hello", stream=False)
    with client_of(pod) as client:
        yield client


def test_a_stream_comes_from_the_provider_through_custom_plugins(http, provider, backend):
    provider.script = BackendReply.saying("hello")
    with openai.OpenAI(base_url=f"{http.base_url}/v1", api_key="client-key", default_headers=PASS) as sdk:
        chunks = list(sdk.chat.completions.create(**chat(model="gpt-5"), stream=True))
    assert "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices) == "HELLO"
    assert provider.last.headers["authorization"] == "Bearer provider-key"
    assert not backend.requests


def test_authentication_comes_first(http, provider):
    assert http.post(PATH, json=chat(model="gpt-5"), headers={"x-pass": "stranger"}).status_code == 403
    assert not provider.requests


def test_a_client_cannot_choose_the_backend(http, provider, backend):
    http.post(PATH, json=chat(), headers={"x-gateway-backend": "paid"}).raise_for_status()
    assert (backend.last.path, backend.last.headers.get("authorization")) == (PATH, None)
    assert not provider.requests


def test_routes_by_model_and_by_a_lora_config_map(cluster, pod, http, backend):
    def path_for(model):
        http.post(PATH, json=chat(model=model)).raise_for_status()
        return backend.last.path

    assert (path_for("qwen"), path_for("sql")) == (f"/qwen{PATH}", PATH)
    metadata = {
        "name": "lora",
        "namespace": pod.release.namespace,
        "labels": {"inference.llm-d.ai/ipp-managed": "true"},
    }
    data = {"baseModel": "llama", "adapters": "[sql]"}
    cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    wait_for(lambda: path_for("sql") == f"/llama{PATH}", "the adapter")


@pytest.mark.parametrize("size", [32_768, 32_769, 5 * 2**20])
def test_large_requests_pass(http, backend, size):
    body = b'{"model":"m","messages":[],"pad":"%s"}'
    body %= b"x" * (size - len(body) + 2)
    http.post(PATH, content=body, headers={"content-type": "application/json"}).raise_for_status()
    assert (len(backend.last.raw), backend.last.raw == body) == (size, True)


def test_both_containers_pass_their_probes(pod):
    assert all(pod.passes("payload-processor", probe) for probe in ("readinessProbe", "livenessProbe"))
    assert pod.passes("envoy", "readinessProbe")


def test_an_upgrade_of_the_config_reloads_under_load_and_loses_nothing(pod, configure, http, backend):
    done = threading.Event()

    def load():
        statuses = set()
        while not done.wait(0.01):
            statuses.add(http.post(PATH, json=chat()).status_code)
        return statuses

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(load) for _ in range(2)]
        try:
            wait_for(lambda: backend.requests, "load")
            before = pod.release.manifest.pod
            pod.release.install(configure("second"))
            assert pod.release.manifest.pod == before
            pod.sync_volumes()
            wait_for(lambda: {seen.headers["x-tag"] for seen in backend.requests[-20:]} == {"second"}, "the reload")
        finally:
            done.set()
    assert [client.result() for client in clients] == [{200}, {200}]
    assert backend.requests[0].headers["x-tag"] == "first"


def test_without_an_upstream_large_requests_pass_and_others_get_a_reason(release, backend):
    only = translate({"name": "only", "provider": "openai", "url": backend.url, "models": ["gpt-*"]})
    release.manifest = render(values("sidecar", on_loopback(), plugins=[only]))
    backend.script = BackendReply.saying("hello", stream=False)
    with Pod(release) as pod, client_of(pod) as http:
        assert http.post(PATH, json=chat("x" * 3 * 2**20, model="gpt-5")).status_code == 200
        unclaimed = http.post(PATH, json=chat())
    assert (unclaimed.status_code, unclaimed.json()["error"]["code"]) == (404, "no_route")


def test_the_port_serves_a_secrets_certificate_and_follows_its_renewal(release, backend, tmp_path):
    def issue(name):
        certificate, key = write_certificate(tmp_path, name)
        secret.update({"tls.crt": certificate.read_text(), "tls.key": key.read_text()})
        return ssl.create_default_context(cafile=certificate)

    def protocol(trust, http2=False):
        with httpx.Client(verify=trust, http2=http2, trust_env=False) as http, suppress(httpx.ConnectError):
            return http.post(f"https://127.0.0.1:{pod.port('http')}{PATH}", json=chat()).raise_for_status().http_version

    secret = {}
    first = issue("first")
    sidecar = {"upstream": backend.url, "tls": {"secretName": "gateway"}}
    given = values("sidecar", on_loopback(), {"provider": {"sidecar": sidecar}}, plugins=[{"type": "token-usage"}])
    release.manifest = render(given)
    backend.script = BackendReply.saying("hello", stream=False)
    with Pod(release, {"gateway": secret}) as pod:
        assert (protocol(first), protocol(first, http2=True)) == ("HTTP/1.1", "HTTP/2")
        with client_of(pod) as plain, pytest.raises(httpx.TransportError):
            plain.post(PATH, json=chat())
        second = issue("second")
        assert protocol(second) is None
        pod.sync_volumes()
        wait_for(lambda: protocol(second), "the new certificate")


def test_a_terminating_pod_takes_requests_and_finishes_its_streams(release, backend):
    given = {
        "payloadProcessor": {"customPlugins": {"files": {"shout.py": SHOUT}}},
        "provider": {"sidecar": {"upstream": backend.url}},
    }
    release.manifest = render(values("sidecar", on_loopback(), given, plugins=[{"type": "shout:Shout"}]))
    head, _, tail = BackendReply.saying("hello").raw.partition(b"\n\n")
    resume = threading.Event()
    backend.script = Script(chunks=[head + b"\n\n", resume, tail])
    with Pod(release) as pod, client_of(pod) as http, ThreadPoolExecutor(1) as pool:
        with http.stream("POST", PATH, json=chat(stream=True)) as stream:
            terminated = pool.submit(pod.terminate)
            wait_for(lambda: not pod.passes("envoy", "readinessProbe"), "readiness to fail")
            backend.script = BackendReply.saying("late", stream=False)
            late = http.post(PATH, json=chat())
            assert (late.json()["choices"][0]["message"]["content"], late.headers["connection"]) == ("LATE", "close")
            with pytest.raises(TimeoutError):  # longer than the hook lasts when nothing is open
                terminated.result(timeout=2)
            resume.set()
            text = stream.read()
        assert b"HELLO" in text
        assert text.endswith(b"data: [DONE]\n\n")
        assert terminated.result() == {"envoy": 0, "payload-processor": 0}


def test_a_terminating_pod_waits_until_slow_clients_have_their_replies(release, backend):
    given = {
        "payloadProcessor": {"customPlugins": {"files": {"pad.py": PAD}}},
        "provider": {"sidecar": {"upstream": backend.url}},
    }
    release.manifest = render(values("sidecar", on_loopback(), given, plugins=[{"type": "pad:Pad"}]))
    backend.script = lambda received: Script({"size": int(received.path[1:])})
    with Pod(release) as pod, client_of(pod) as http, ThreadPoolExecutor(1) as pool:
        # The backend and the processor have finished with both, and Envoy holds most of each reply.
        with SlowHttp2Client(pod.port("http"), "/200000") as http2, http.stream("GET", "/20000000") as http1:
            terminated = pool.submit(pod.terminate)
            for finish, size in ((http2.finish, 200_000), (http1.read, 20_000_000)):
                with pytest.raises(TimeoutError):  # longer than the hook lasts when nothing is open
                    terminated.result(timeout=2)
                assert len(json.loads(finish())["pad"]) == size
        assert terminated.result() == {"envoy": 0, "payload-processor": 0}

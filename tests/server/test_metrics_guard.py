"""--metrics-endpoint-auth against a stand-in API server. The cluster tests use a real one."""

import base64
import json
import ssl

import httpx
import pytest

from payload_processor.server.admin import metrics_auth
from payload_processor.server.admin.api_server import find_api_server
from payload_processor.server.admin.metrics_auth import MetricsAuth
from payload_processor.server.settings import SettingsError
from tests.cluster.control_plane import write_certificate
from tests.support.backend import Backend, Script


def review(received):
    spec = received.body["spec"]
    if received.path == "/apis/authentication.k8s.io/v1/tokenreviews":
        known = spec["token"] in ("scraper", "visitor")
        return Script({"status": {"authenticated": True, "user": {"username": spec["token"]}} if known else {}}, 201)
    return Script({"status": {"allowed": spec["user"] == "scraper"}}, 201)


@pytest.fixture
def api(tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*write_certificate(tmp_path, "ca"))
    api = Backend(context)
    api.script, api.context = review, context
    yield api
    api.close()


@pytest.fixture
def in_pod(api, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("own-token\n")
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(api.port))
    return MetricsAuth(find_api_server(tmp_path))


def write_kubeconfig(directory, url, user):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
        "clusters": [{"name": "k", "cluster": {"server": url, "certificate-authority": "ca.crt"}}],
        "users": [{"name": "u", "user": user}],
    }
    (directory / "kubeconfig").write_text(json.dumps(config))
    return str(directory / "kubeconfig")


def test_verdicts_are_remembered_for_a_while(in_pod, api, tmp_path, monkeypatch):
    headers = ("Bearer scraper", "bearer  visitor", "Bearer forged", "", "Bearer ", "Basic scraper")
    for _ in range(2):
        assert [in_pod.check(header) for header in headers] == [200, 403, 401, 401, 401, 401]
    assert len(api.requests) == 5
    assert api.requests[1].body["spec"]["nonResourceAttributes"] == {"path": "/metrics", "verb": "get"}
    assert api.last.headers["authorization"] == "Bearer own-token"

    (tmp_path / "token").write_text("rotated-token")
    later = metrics_auth.monotonic() + metrics_auth.ALLOWED_SECONDS
    monkeypatch.setattr(metrics_auth, "monotonic", lambda: later)
    assert in_pod.check("Bearer scraper") == 200
    assert (len(api.requests), api.last.headers["authorization"]) == (7, "Bearer rotated-token")


@pytest.mark.parametrize("trouble", [Script({}, 500), Script("not JSON")])
def test_a_failed_review_lets_nobody_in_and_is_not_remembered(in_pod, api, trouble):
    api.script = trouble
    assert in_pod.check("Bearer scraper") == 503
    api.script = review
    assert in_pod.check("Bearer scraper") == 200


def test_only_metrics_need_a_token(plain_rig, api, tmp_path):
    certificate, key = write_certificate(tmp_path, "client")
    api.context.verify_mode = ssl.CERT_REQUIRED
    api.context.load_verify_locations(certificate)
    user = {"client-certificate": "client.crt", "client-key-data": base64.b64encode(key.read_bytes()).decode()}
    server = plain_rig.serve(metrics_endpoint_auth=True, env={"KUBECONFIG": write_kubeconfig(tmp_path, api.url, user)})
    assert [server.probe(path) for path in ("/healthz", "/readyz", "/metrics", "/metrics?x")] == [200, 200, 401, 401]
    reply = httpx.get(f"{server.status_url}/metrics", headers={"authorization": "Bearer scraper"}, trust_env=False)
    assert "ipp_info" in reply.text


def test_missing_credentials_are_explained(api, tmp_path, monkeypatch):
    def complaint(**variables):
        for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST"):
            monkeypatch.setenv(name, variables.get(name, ""))
        with pytest.raises(SettingsError, match="--metrics-endpoint-auth needs Kubernetes credentials") as refusal:
            find_api_server(tmp_path)
        return str(refusal.value)

    assert "this is no pod" in complaint()
    assert str(tmp_path / "token") in complaint(KUBERNETES_SERVICE_HOST="127.0.0.1")
    assert "has no token" in complaint(KUBECONFIG=write_kubeconfig(tmp_path, api.url, {"exec": {}}))
    assert "is not a kubeconfig" in complaint(KUBECONFIG=str(tmp_path / "ca.key"))

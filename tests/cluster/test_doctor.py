"""The doctor passes what the chart makes for the sidecar and for Istio. tests/controllers has Envoy Gateway's."""

import json

import pytest

from payload_processor.cli import main
from tests.cluster import controllers
from tests.cluster.chart import render, values
from tests.doctor.envoy import GROUPS, KEYS

pytestmark = pytest.mark.cluster
CLIENTS = {"type": "client-keys", "parameters": {"clients": [{"name": "a", "keys": [{"env": "A_KEY"}]}]}}


@pytest.mark.parametrize("provider", ["sidecar", "istio"])
@pytest.mark.parametrize(
    ("mode", "plugins"),
    [("buffered", None), ("buffered", [CLIENTS, *GROUPS["plugins"]]), ("full-duplex", KEYS["plugins"])],
)
def test_the_doctor_passes_a_release(provider, mode, plugins, tmp_path, capsys):
    given = {
        "provider": {"bodyMode": mode, "sidecar": {"upstream": "http://vllm:8000"}},
        "payloadProcessor": {"flags": {"workers": 2, "hook-timeout": "20s"}},
    }
    manifest = render(values(provider, given, plugins=plugins))
    if provider == "sidecar":
        envoy = manifest.bootstrap(tmp_path)
    else:
        envoy = controllers.istio(manifest, 8080, "http://127.0.0.1:8000")
    (tmp_path / "source.json").write_text(json.dumps(envoy))
    config = manifest.files()["custom-ipp-config.yaml" if plugins else "default-ipp-config.yaml"]
    flags = [*manifest.container()["args"], f"--config-text={config}", "--envoy-version=1.40"]
    status = main(["doctor", *flags, str(tmp_path / "source.json")])
    assert (status, capsys.readouterr().out) == (0, "No faults and no warnings.\n")

"""`capture` in the chart."""

import json

import httpx
import pytest

from tests.cluster.chart import on_loopback, refusal, render, values
from tests.cluster.control_plane import run
from tests.cluster.pod import Pod
from tests.keys.configs import translate
from tests.support import chat, wait_for
from tests.support.gateway import COMMAND
from tests.tokens.wire import reply

pytestmark = pytest.mark.cluster
CLAIM = {"persistentVolumeClaim": {"claimName": "mine"}}
OURS = {"persistentVolumeClaim": {"claimName": "payload-processor-captures"}}
IN_GATEWAY_PODS = {"provider": {"envoyGateway": {"inGatewayPods": True}}}


def capture(name="capture", **parameters):
    return {"name": name, "type": "capture", "parameters": parameters}


def test_the_command_in_the_notes_shows_a_request_of_the_pod(new_release, backend):
    release, backend.script = new_release(), reply("chat")
    done = release.install(values("sidecar", on_loopback(), plugins=[capture(dir="/captures"), translate(backend.url)]))
    command = next(line for line in json.loads(done.stdout)["info"]["notes"].splitlines() if " inspect " in line)
    with Pod(release) as pod:
        url = f"http://127.0.0.1:{pod.port('http')}/v1/chat/completions"
        mark = httpx.post(url, json=chat("Is it saved?"), trust_env=False, timeout=60).headers["x-gateway-request-id"]
        wait_for(lambda: any(file.stat().st_size for file in (pod.root / "captures").glob("*.capture")), "the capture")
        words = pod.moved(command.partition(" -- payload-processor ")[2]).split()
        assert "Is it saved?" in run(*COMMAND, *words, f"--request-id={mark}").stdout


@pytest.mark.parametrize(
    ("plugins", "given", "folders", "volume"),
    [
        ([capture(dir="captures")], {}, ["/config/captures"], OURS),
        ([capture()], {"captureVolume": CLAIM}, ["/var/lib/payload-processor/captures"], CLAIM),
        ([capture(dir="/all"), capture("failures", dir="/failed")], {}, ["/all", "/failed"], OURS),
        ([capture(dir="/data/captures")], {"extraVolumeMounts": [{"name": "data", "mountPath": "/data"}]}, [], None),
        (["model-name-to-header"], {}, [], None),
    ],
)
def test_each_folder_is_on_a_volume_that_can_be_written(plugins, given, folders, volume):
    manifest, name = render(values("istio", {"payloadProcessor": given}, plugins=plugins)), "payload-processor-captures"
    assert [mount["mountPath"] for mount in manifest.container()["volumeMounts"] if mount["name"] == name] == folders
    assert [one for one in manifest.pod["volumes"] if one["name"] == name] == (
        [{"name": name, **volume}] if volume else []
    )
    assert len(manifest.all("PersistentVolumeClaim")) == (volume is OURS)
    assert (manifest.one("Deployment")["spec"]["strategy"]["type"] == "Recreate") == (volume is OURS)


def test_the_claim_outlives_a_smaller_limit_the_plugin_and_the_release(new_release):
    release = new_release()

    def claim():
        path = f"/api/v1/namespaces/{release.namespace}/persistentvolumeclaims/payload-processor-captures"
        found = release.cluster.http.get(path).raise_for_status().json()
        assert "deletionTimestamp" not in found["metadata"]
        return found["metadata"]["uid"], found["spec"]["resources"]["requests"]["storage"]

    release.install(values("sidecar"))
    release.install(values("sidecar", plugins=[capture()]))
    first = claim()
    assert first[1] == "6Gi"
    for plugins in ([capture(maxBytes="1Gi")], None, [capture()]):
        release.install(values("sidecar", plugins=plugins))
        assert claim() == first
    release.helm("uninstall", "release")
    assert claim() == first


def test_the_claim_has_room_for_every_folder_and_is_where_the_pod_is():
    plugins = [capture(dir="/a", maxBytes="1.5 GiB"), capture("b", dir="/b", max_bytes=20 * 2**30), capture("c")]
    manifest = render(values("envoy-gateway", IN_GATEWAY_PODS, plugins=plugins))
    claim = manifest.one("PersistentVolumeClaim")
    assert claim["spec"]["resources"]["requests"]["storage"] == "30Gi"
    assert claim["metadata"]["namespace"] == "envoy-gateway-system"
    assert manifest.pod["securityContext"] == {"fsGroup": 65532}


@pytest.mark.parametrize("several", [{"payloadProcessor": {"replicas": 2}}, {"autoscaling": {"enabled": True}}])
def test_replicas_need_a_volume_that_they_can_share(several):
    assert "ReadWriteMany" in refusal(values("istio", several, plugins=[capture()]))
    shared = render(values("istio", several, {"payloadProcessor": {"captureVolume": CLAIM}}, plugins=[capture()]))
    assert {"name": "payload-processor-captures", **CLAIM} in shared.pod["volumes"]


def test_the_configs_own_folder_is_refused():
    assert "a folder of its own" in refusal(values("istio", plugins=[capture(dir=".")]))

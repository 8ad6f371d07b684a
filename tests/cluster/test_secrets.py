"""The gateway's secret in the chart, and the installs that would leave provider keys open."""

import json

import pytest

from tests.cluster.chart import GUARDED, merged, refusal, render, settings_of, translate, values
from tests.keys.configs import keys

pytestmark = pytest.mark.cluster
PAID = translate({"name": "paid", "provider": "openai", "apiKey": {"env": "KEY"}})
CLOUD = translate({"name": "aws", "provider": "bedrock", "options": {"region": "eu-west-1"}})
FREE = translate({"name": "own", "provider": "openai", "url": "http://vllm.llm.svc:8000"})
IN_HEADER = {"type": "set-headers", "parameters": {"request": {"set": {"Authorization": "Bearer sk-1"}}}}
BY_HEADER = keys({"name": "*"}, identityHeader="x-user")
MASK = {"type": "redact-pii", "parameters": {"key": {"env": "KEY"}}}
TRAFFIC = {"provider": {"gke": {"kind": "GCPTrafficExtension"}}}
NO_POLICY = {"networkPolicy": {"enabled": False}}
BESIDE_ON_LOOPBACK = {
    "provider": {"envoyGateway": {"inGatewayPods": True}},
    "payloadProcessor": {"flags": {"host": "127.0.0.1"}},
}


def bare(provider, plugins, *layers):
    return merged({"provider": {"name": provider}, "payloadProcessor": {"customConfig": {"plugins": plugins}}}, *layers)


def filtered(name):
    return {"provider": {"sidecar": {"httpFilters": [{"name": f"envoy.filters.http.{name}"}]}}}


def test_the_secret_outlives_an_upgrade_a_blind_apply_and_an_uninstall(release):
    def secret(given):
        release.install(given)
        return release.manifest.one("Secret")["data"]["secret"]

    first = secret(values("sidecar"))
    assert secret(values("sidecar", plugins=[keys()])) == first
    rendered = render(values("sidecar", plugins=[keys()])).one("Secret")
    assert rendered["data"]["secret"] != first
    path = f"/api/v1/namespaces/{release.namespace}/secrets/{rendered['metadata']['name']}"
    patch = {"content-type": "application/merge-patch+json"}
    assert "immutable" in release.cluster.http.patch(path, json={"data": rendered["data"]}, headers=patch).text
    release.helm("uninstall", "release")
    assert secret(values("sidecar")) == first


def test_a_backend_cannot_take_its_key_to_another_host(crds, release):
    def backend(name, host):
        return values("istio", plugins=[translate({"name": name, "provider": "openai", "url": f"https://{host}"})])

    release.install(backend("paid", "old.test"))
    assert "give it a new name" in release.install(backend("paid", "new.test"), check=False).stderr
    release.install(backend("renamed", "new.test"))


def test_the_redis_of_a_guard_is_no_providers_key():
    policy = {"type": "tool-policy", "parameters": {"rules": [{"allow": ["*"]}], "redis": {"env": "URL"}}}
    assert not settings_of(render(bare("istio", [policy]))).allow_anonymous


def test_the_secret_and_the_state_folder_can_be_the_users_own():
    state = {"existingSecret": "mine", "volume": {"persistentVolumeClaim": {"claimName": "ledger"}}}
    manifest = render(values("istio", {"payloadProcessor": {"state": state}}))
    volumes = {volume["name"]: volume for volume in manifest.pod["volumes"]}
    mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in manifest.container()["volumeMounts"]}
    settings = settings_of(manifest)
    assert mounted[str(settings.secret_file.parent)]["secret"]["secretName"] == "mine"
    assert mounted[str(settings.state_dir)]["persistentVolumeClaim"] == {"claimName": "ledger"}
    assert not manifest.all("Secret")


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        (bare("sidecar", [PAID]), "networkPolicy.clients"),
        (bare("sidecar", [CLOUD], filtered("cors")), "networkPolicy.clients"),
        (bare("sidecar", [IN_HEADER, BY_HEADER]), "provider.sidecar.httpFilters"),
        (bare("sidecar", [PAID], GUARDED, NO_POLICY), "client-keys"),
        (bare("envoy-gateway", [PAID]), "inferenceGateway.authenticates"),
        (bare("istio", [PAID, BY_HEADER]), "inferenceGateway.authenticates"),
        (bare("none", [PAID]), "inferenceGateway.authenticates"),
        (bare("envoy-gateway", [PAID], BESIDE_ON_LOOPBACK), "inferenceGateway.authenticates"),
        (bare("none", [PAID, keys()], NO_POLICY), "networkPolicy.enabled"),
        (bare("gke", [IN_HEADER], TRAFFIC), "provider.gke.proxySubnets"),
        (bare("gke", [MASK], TRAFFIC), "provider.gke.proxySubnets"),
        ({"payloadProcessor": {"customConfig": ""}}, "is empty"),
        ({"payloadProcessor": {"customConfig": "# plugins: []\n"}}, "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_keys_that_anyone_could_use_are_not_installed(given, advice):
    assert advice in refusal(given)


@pytest.mark.parametrize(
    "given",
    [
        bare("sidecar", [FREE]),
        bare("sidecar", [PAID], filtered("jwt_authn")),
        bare("sidecar", [PAID], {"payloadProcessor": {"flags": {"allow-anonymous": True}}}),
        bare("istio", [keys(), PAID]),
        bare("none", [PAID], {"inferenceGateway": {"authenticates": True}}),
    ],
)
def test_guarded_keys_are_installed(given):
    manifest = render(given)
    assert "translate" in json.dumps(manifest.files())
    has_open_keys = given["payloadProcessor"]["customConfig"]["plugins"] == [PAID]
    assert settings_of(manifest).allow_anonymous == has_open_keys

"""On Envoy Gateway, a release with keys or budgets follows the Gateway's authorization or is refused."""

import pytest

from tests.cluster.chart import render, translate, values
from tests.support import wait_for

pytestmark = pytest.mark.cluster
KEYS = [translate({"name": "openai", "provider": "openai", "apiKey": {"env": "KEY"}})]
EXT_PROC, RBAC = "envoy.filters.http.ext_proc", "envoy.filters.http.rbac"
SAFE = {"name": EXT_PROC, "after": RBAC}
UNSAFE = {"name": EXT_PROC, "before": "envoy.filters.http.jwt_authn"}


def create_gateway(release, proxy=None, query=""):
    spec = {"gatewayClassName": "eg", "listeners": [{"name": "http", "port": 80, "protocol": "HTTP"}]}
    if proxy:
        spec["infrastructure"] = {
            "parametersRef": {"group": "gateway.envoyproxy.io", "kind": "EnvoyProxy", "name": proxy}
        }
    return release.create("gateway.networking.k8s.io/v1", "Gateway", "inference-gateway", spec, query)


@pytest.mark.parametrize("in_gateway_pods", [False, True])
@pytest.mark.parametrize("given", [[], [UNSAFE]])
def test_the_charts_proxy_puts_the_filter_after_authorization_in_both_layouts(in_gateway_pods, given):
    settings = {"inGatewayPods": in_gateway_pods, "envoyProxy": {"filterOrder": given}}
    manifest = render(values("envoy-gateway", {"provider": {"envoyGateway": settings}}, plugins=KEYS))
    assert manifest.one("EnvoyProxy")["spec"]["filterOrder"] == [*given, SAFE]


def test_a_gateway_without_the_order_fails_only_an_install_with_keys(crds, release):
    create_gateway(release).raise_for_status()
    said = release.install(values("envoy-gateway", plugins=KEYS), check=False).stderr
    assert "before its authorization: create an EnvoyProxy with spec.filterOrder" in said
    release.install(values("envoy-gateway"))
    assert not release.manifest.all("EnvoyProxy")


@pytest.mark.parametrize(("order", "safe"), [([SAFE], True), ([UNSAFE], False), ([SAFE, UNSAFE], False)])
def test_the_gateways_own_proxy_is_judged_by_its_order(crds, release, order, safe):
    release.create("gateway.envoyproxy.io/v1alpha1", "EnvoyProxy", "mine", {"filterOrder": order}).raise_for_status()
    create_gateway(release, "mine").raise_for_status()
    done = release.install(values("envoy-gateway", plugins=KEYS), check=False)
    assert (done.returncode == 0) == safe, done.stderr
    assert safe or f"in the EnvoyProxy {release.namespace}/mine, set spec.filterOrder" in done.stderr


def test_a_gateway_may_name_the_charts_proxy_before_it_exists(crds, release):
    create_gateway(release, "payload-processor").raise_for_status()
    assert release.install(values("envoy-gateway", plugins=KEYS)).returncode == 0


def test_a_later_gateway_must_name_the_charts_proxy(crds, release):
    release.install(values("envoy-gateway", plugins=KEYS))
    advice = "name the EnvoyProxy payload-processor in spec.infrastructure.parametersRef"
    wait_for(lambda: advice in create_gateway(release, query="?dryRun=All").text, "the policy to take effect")
    assert advice in create_gateway(release, "another").text
    assert create_gateway(release, "payload-processor").is_success

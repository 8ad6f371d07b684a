"""GKE's two kinds of extension, against its CRDs."""

import pytest

from payload_processor.config.document import ConfigError
from payload_processor.server.response_events import check_response_events
from tests.cluster.chart import pipeline_of, refusal, render, settings_of, values

pytestmark = pytest.mark.cluster
REQUEST = ["RequestHeaders", "RequestBody", "RequestTrailers"]
RESPONSE = ["ResponseHeaders", "ResponseBody", "ResponseTrailers"]
ROUTING, TRAFFIC = "GCPRoutingExtension", "GCPTrafficExtension"
OWN = """
class Late:
    def process_response(self, state, response): ...

class Early:
    def process_request(self, state, request): ...
"""
PLUGINS = [
    {"type": "token-usage"},
    {"type": "deny-content", "parameters": {"phrases": ["okapi"]}},
    {"type": "deny-content", "parameters": {"phrases": ["okapi"], "directions": ["request"]}},
    {"type": "redact-pii"},
    {"type": "redact-pii", "parameters": {"directions": ["response"]}},
    {"type": "redact-pii", "parameters": {"restore": True, "key": {"env": "KEY"}}},
    {"type": "model-name-to-header"},
    {"type": "set-headers", "parameters": {"request": {"set": {"x-a": "b"}}}},
    {"type": "set-headers", "parameters": {"response": {"set": {"x-a": "b"}}}},
    {"type": "gke_own:Late"},
    {"type": "gke_own:Early"},
]


def gke(kind, plugins=None, timeout="", **events):
    provider = {"gke": {"kind": kind}, "supportedEvents": events, "messageTimeout": timeout}
    files = {"customPlugins": {"files": {"gke_own.py": OWN}}}
    return values("gke", {"provider": provider, "payloadProcessor": files}, plugins=plugins)


@pytest.mark.parametrize(
    ("kind", "off", "events", "sent"),
    [
        (ROUTING, [], REQUEST, "none"),
        (ROUTING, ["requestBody"], REQUEST[:1], "none"),
        (TRAFFIC, [], REQUEST + RESPONSE, "all"),
        (TRAFFIC, ["requestTrailers", "responseTrailers"], REQUEST + RESPONSE, "all"),
        (TRAFFIC, ["responseBody", "responseTrailers"], REQUEST + RESPONSE[:1], "headers"),
    ],
)
def test_each_kind_installs_with_the_events_that_it_may_have(crds, release, kind, off, events, sent):
    release.install(gke(kind, timeout="1.5s", **dict.fromkeys(off, False)))
    (extension,) = release.manifest.one(kind)["spec"]["extensionChains"][0]["extensions"]
    assert (extension["supportedEvents"], extension["timeout"]) == (events, "1500ms")
    assert ("responseBodySendMode" in extension) == ("ResponseBody" in events)
    assert settings_of(release.manifest).response_events == sent


@pytest.mark.parametrize("plugin", PLUGINS, ids=str)
def test_a_routing_extension_refuses_the_plugins_that_the_processor_would(plugin, tmp_path):
    pipeline = pipeline_of(render(gke(TRAFFIC, [plugin])), tmp_path)
    try:
        check_response_events(pipeline, "none")
    except ConfigError:
        assert f"could not run: {plugin['type']}. Set provider.gke.kind={TRAFFIC}" in refusal(gke(ROUTING, [plugin]))
    else:
        assert render(gke(ROUTING, [plugin])).one(ROUTING)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (gke(TRAFFIC, PLUGINS[:1], responseBody=False), "these plugins need the response: token-usage"),
        (gke(TRAFFIC, requestHeaders=False), "requestHeaders to true"),
        (gke(TRAFFIC, timeout="30s"), "from 10ms to 10s"),
    ],
)
def test_what_gke_cannot_do_is_refused(given, cause):
    assert cause in refusal(given)

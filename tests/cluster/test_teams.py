"""The last step of docs/teams.md: the guide's config in the chart, with its clients in a Secret."""

import json

import httpx
import pytest
import yaml

from payload_plugins.tokens.client_headers import CREDENTIALS
from tests.cluster.chart import on_loopback, pipeline_of, render, values
from tests.cluster.pod import Pod
from tests.keys.configs import bearer, client, digest, keys, translate
from tests.keys.guide import BLOCKS, TEAMS, guide_config
from tests.support import wait_for
from tests.tokens.wire import PATHS, asking, reply

pytestmark = pytest.mark.cluster
BUDGET = [{"tokens": 5, "per": "1m"}]


def test_keys_come_from_a_secret_and_each_request_is_logged(new_release, backend):
    config = yaml.safe_load(guide_config(backend.url, [digest(f"key-of-{team}") for team in TEAMS]))
    secret = {"clients.yaml": yaml.safe_dump(config["plugins"][0]["parameters"])}
    [config["plugins"][:1]] = [yaml.safe_load(text) for _, text in BLOCKS if "clientsFile" in text]
    processor = {"secrets": ["teams"], "env": [{"name": "ANTHROPIC_API_KEY", "value": "provider-key"}]}
    release = new_release()
    done = release.install(values("sidecar", on_loopback(), {"payloadProcessor": processor}, plugins=config["plugins"]))
    assert "WARNING" not in json.loads(done.stdout)["info"]["notes"]
    assert digest("key-of-support") not in done.stdout

    backend.script = reply()
    with Pod(release, secrets={"teams": secret}) as pod, httpx.Client(timeout=60, trust_env=False) as http:

        def ask(model="llama-3"):
            url = f"http://127.0.0.1:{pod.port('http')}{PATHS['chat']}"
            return http.post(url, json=asking(model=model), headers=bearer("support"))

        answer = ask()
        assert (answer.status_code, ask("claude-haiku-4-5").status_code) == (200, 403)
        assert not [name for name in backend.last.headers if name.startswith(("x-gateway", "x-envoy"))]
        mark = answer.headers["x-gateway-request-id"]
        [line] = wait_for(lambda: [json.loads(one) for one in pod.processes["envoy"].log.splitlines() if mark in one])
        assert (line["client"], line["backend"], line["output_tokens"]) == ("support", "local", 3)

        secret["clients.yaml"] = secret["clients.yaml"].replace(digest("key-of-support"), digest("another"))
        pod.sync_volumes()
        wait_for(lambda: ask().status_code == 401, "the revocation")


@pytest.mark.parametrize(
    ("plugin", "given", "warns"),
    [
        (keys(client(budgets=BUDGET)), {"payloadProcessor": {"replicas": 2}}, True),
        (keys(clientsFile="/secrets/teams/clients.yaml"), {"autoscaling": {"enabled": True}}, True),
        (
            {"type": "token-budget", "parameters": {"keyHeader": "x-id", **BUDGET[0]}},
            {"payloadProcessor": {"replicas": 2}},
            True,
        ),
        (keys(client(budgets=BUDGET), redis={"env": "URL"}), {"payloadProcessor": {"replicas": 2}}, False),
        (keys(), {"payloadProcessor": {"replicas": 2}}, False),
    ],
)
def test_replicas_that_would_each_count_a_budget_are_warned_of(new_release, plugin, given, warns):
    done = new_release().install(values("sidecar", given, plugins=[plugin]))
    assert ("each replica counts the budgets" in json.loads(done.stdout)["info"]["notes"]) == warns


def test_the_chart_withholds_the_headers_that_envoy_config_does(tmp_path):
    recorded = ["X-Team", "user-agent", "anthropic-beta", "x-request-id", "cost-centre"]
    plugins = [
        keys({"name": "blue"}, identityHeader="x-user"),
        {"type": "token-usage", "parameters": {"records": True, "recordHeaders": recorded}},
        *(
            {"type": "token-budget", "name": name, "parameters": {"keyHeader": name, **BUDGET[0]}}
            for name in CREDENTIALS
        ),
        translate("m"),
    ]
    istio, gateway = (render(values(name, plugins=plugins)) for name in ("istio", "envoy-gateway"))
    expected = sorted(["x-gateway-backend", *pipeline_of(istio, tmp_path).private_headers])
    assert expected == ["cost-centre", "x-gateway-backend", "x-team", "x-user"]
    patches = [entry["patch"]["value"] for entry in istio.one("EnvoyFilter")["spec"]["configPatches"]]
    assert [patch["request_headers_to_remove"] for patch in patches if "route" in patch] == [expected]
    rules = [rule for route in gateway.all("HTTPRoute") for rule in route["spec"]["rules"] if "backendRefs" in rule]
    assert [rule["filters"][0]["requestHeaderModifier"]["remove"] for rule in rules] == [expected]

"""Who is let in."""

import asyncio
import json

import pytest
import yaml

from payload_processor import scrub
from payload_processor.cli import main
from payload_processor.config.document import ConfigError
from payload_processor.config.loader import load_pipeline, read_config
from payload_processor.pipeline.chain.runtime import Runtime
from tests.keys.configs import bearer, client, code, digest, keys
from tests.tokens.wire import PATHS, asking, reply

WHO = {"type": "tests.keys.test_keys:Who"}
KEY = "key-of-blue"


class Who:
    def pre_process(self, state, request):
        request.headers["x-who"] = state.client


@pytest.fixture
def gateway(harness):
    return harness({"plugins": [WHO, keys(client("blue"), client("green"))]})


@pytest.mark.parametrize(
    ("headers", "query", "kept"),
    [
        ({"authorization": f"Bearer {KEY}"}, "", ""),
        ({"Authorization": f"bearer  {KEY} "}, "", ""),
        ({"authorization": KEY}, "", ""),
        ({"x-api-key": KEY}, "?beta=true", "?beta=true"),
        ({"api-key": KEY}, "", ""),
        ({"x-goog-api-key": KEY}, "", ""),
        ({}, f"?key={KEY}", ""),
        ({}, "?a=1&api-key=key%2Dof-blue&b", "?a=1&b"),
        ({"sec-websocket-protocol": f"realtime, openai-insecure-api-key.{KEY}"}, "", ""),
        ({"authorization": "Bearer key-of-nobody", "x-api-key": KEY}, "", ""),
        ({"authorization": f"Bearer {KEY}", "x-api-key": KEY}, "", ""),
    ],
)
def test_a_key_is_taken_from_wherever_it_is_sent_and_removed(gateway, headers, query, kept):
    sent = gateway.send(asking(), reply(), path=PATHS["chat"] + query, headers=headers).upstream
    assert (sent.headers["x-who"], sent.path) == ("blue", PATHS["chat"] + kept)
    assert "key-of" not in str(sent.headers.pairs())


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, "missing_api_key"),
        ({"authorization": "Bearer "}, "missing_api_key"),
        ({"authorization": "Bearer"}, "missing_api_key"),
        ({"authorization": "Bearer key-of-nobody"}, "invalid_api_key"),
        ({"authorization": f"Bearer {digest(KEY)}"}, "invalid_api_key"),
        ({"x-api-key": "clé"}, "invalid_api_key"),
        ({**bearer("blue"), "x-api-key": "key-of-green"}, "ambiguous_api_key"),
        ([*bearer("blue").items(), *bearer("green").items()], "ambiguous_api_key"),
    ],
)
def test_a_wrong_key_is_refused_before_the_body_is_read(gateway, headers, expected):
    result = gateway.send(b"{not json", headers=headers)
    assert (code(result), result.upstream) == ((401, expected), None)
    assert b"key-of" not in result.raw


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "DELETE", "HEAD", "OPTIONS", "CONNECT"])
@pytest.mark.parametrize("path", ["/", "/v1/models", "/v1/files/f", "/healthz", "/v1/messages/count_tokens"])
def test_every_path_and_method_needs_a_key(gateway, method, path):
    assert gateway.send(path=path, method=method).status == 401


def test_errors_are_in_the_clients_dialect(gateway):
    assert gateway.send(asking()).body["error"]["code"] == "missing_api_key"
    for result in (
        gateway.send(asking("messages"), path=PATHS["messages"]),
        gateway.send(path="/v1/models", headers={"anthropic-version": "2023-06-01"}),
    ):
        assert (result.body["type"], result.body["error"]["type"]) == ("error", "authentication_error")


def test_a_providers_own_key_can_travel_beside_ours(harness):
    gateway = harness({"plugins": [keys(keyHeaders=["x-gateway-key"])]})
    sent = gateway.send(asking(), headers={"x-gateway-key": KEY, "authorization": "Bearer own"}).upstream.headers
    assert (sent["authorization"], sent.get("x-gateway-key")) == ("Bearer own", None)


def test_keys_expire_and_only_digests_are_kept(harness, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", " from-the-environment\n")
    given = [
        {"env": "TEAM_KEY", "expires": "2999-01-01"},
        {"sha256": digest("old").upper(), "expires": "2020-01-01T09:00:00+01:00"},
    ]
    gateway = harness({"plugins": [keys(client(keys=given))]})
    assert gateway.send(asking(), reply(), headers={"x-api-key": "from-the-environment"}).status == 200
    assert code(gateway.send(asking(), headers={"x-api-key": "old"})) == (401, "expired_api_key")
    assert scrub("from-the-environment") == "from-the-environment"  # which a living Secret would hide


def test_the_key_command_prints_a_key_that_works(harness, capsys):
    printed = []
    for _ in range(2):
        assert main(["key"]) == 0
        printed.append(yaml.safe_load(capsys.readouterr().out))
    gateway = harness({"plugins": [keys(client(keys=[{"sha256": printed[0]["sha256"]}]))]})
    assert [gateway.send(asking(), reply(), headers={"x-api-key": one["key"]}).status for one in printed] == [200, 401]


def until(gateway, condition):
    async def pause():
        await asyncio.sleep(0.01)

    while not condition():
        gateway._runner.run(pause())


@pytest.fixture
def quick_polls(monkeypatch):
    monkeypatch.setattr("payload_processor.api.resources.files.POLL_SECONDS", 0.01)


def test_a_changed_file_of_clients_takes_effect_and_counters_go_on(harness, tmp_path, caplog, quick_polls):
    file, budgets = tmp_path / "clients.yaml", [{"requests": 2, "per": "1h"}]
    file.write_text(yaml.safe_dump({"clients": [client(budgets=budgets)]}), encoding="utf-16")
    gateway = harness({"plugins": [keys(clientsFile=str(file))]})

    def knows(key):
        return gateway.send(path="/", headers={"x-api-key": key}).status != 401

    assert gateway.send(asking(), reply(), headers=bearer()).status == 200
    file.write_text(json.dumps([client(keys=[{"sha256": digest("new")}], budgets=budgets)]))
    until(gateway, lambda: knows("new"))
    assert not knows(KEY)
    assert [gateway.send(asking(), reply(), headers={"x-api-key": "new"}).status for _ in range(2)] == [200, 429]

    file.write_text(f"clients:\n- name: blue\n  keys: [sk-pasted-in-the-clear, {{sha256: {digest('new')}}}]\n")
    until(gateway, lambda: "keeping the last good" in caplog.text)
    assert "line 3: clients[0].keys[0]: a key is {sha256" in caplog.text
    assert "sk-pasted" not in caplog.text
    assert knows("new")

    file.write_text("clients:\n")
    until(gateway, lambda: not knows("new"))


@pytest.mark.parametrize(
    ("clients", "status"),
    [(None, 401), ([client(keys=None)], 401), ([client(models=None)], 403), ([client(budgets=None)], 200)],
)
def test_removing_the_last_line_of_a_list_empties_it(harness, clients, status):
    gateway = harness({"plugins": [{"type": "client-keys", "parameters": {"clients": clients}}]})
    assert gateway.send(asking(), reply(), headers=bearer()).status == status


def test_a_large_file_of_clients_is_read_like_a_small_one(harness, tmp_path):
    file = tmp_path / "clients.yaml"
    entry = "- {{name: {0:05}, keys: [{{sha256: {1}, expires: 2999-01-01}}], models: [m]}}\n"
    file.write_text("".join(entry.format(number, digest(f"key-of-{number}")) for number in range(1000)))
    gateway = harness({"plugins": [WHO, keys(clientsFile=str(file))]})
    assert gateway.send(asking(), headers=bearer("999")).upstream.headers["x-who"] == "00999"


def test_a_key_in_a_file_is_rotated_and_revoked_with_it(harness, tmp_path, quick_polls):
    file = tmp_path / "key"
    file.write_text("first\n")
    gateway = harness({"plugins": [keys(client(keys=[{"file": str(file)}]))]})

    def known():
        return [key for key in ("first", "second") if gateway.send(path="/", headers={"x-api-key": key}).status != 401]

    assert known() == ["first"]
    file.write_text("second\r\n")
    until(gateway, lambda: known() == ["second"])
    file.unlink()
    until(gateway, lambda: known() == [])


def test_identity_can_come_from_envoys_authentication(harness):
    one = [{"requests": 1, "per": "1h"}]
    named = keys({"name": "blue"}, identityHeader="x-user")
    anyone = keys({"name": "blue"}, {"name": "*", "budgets": one}, identityHeader="x-user")
    closed, opened = harness({"plugins": [WHO, named]}), harness({"plugins": [WHO, anyone]})

    assert closed.send(asking(), headers={"x-user": "blue"}).upstream.headers["x-who"] == "blue"
    assert code(closed.send(asking(), headers={"x-user": "red"})) == (401, "unknown_client")
    assert code(closed.send(asking(), headers=bearer())) == (401, "missing_client")
    assert code(closed.send(asking(), headers=[("x-user", "blue"), ("x-user", "x")])) == (401, "ambiguous_client")
    users = ["ann", "bob", "ann", "blue", "blue"]
    assert [opened.send(asking(), reply(), headers={"x-user": u}).status for u in users] == [200, 200, 429, 200, 200]


def test_a_profile_rule_can_match_the_client(harness):
    picker = {"rules": [{"client": "gr*", "profile": "special"}], "default": "usual"}
    gateway = harness(
        {
            "plugins": [keys(client("blue"), client("green")), {"type": "match-profile-picker", "parameters": picker}],
            "profiles": [{"name": "special", "plugins": []}, {"name": "usual", "plugins": []}],
        }
    )
    profiles = [gateway.send(asking(), reply(), headers=bearer(name)).profile for name in ("green", "blue", "red")]
    assert profiles == ["special", "usual", None]


def test_without_counting_no_response_is_needed():
    config = {"plugins": [keys(countUsage=False, shareStoredState=True)]}
    pipeline = load_pipeline(read_config(text=json.dumps(config)), Runtime())
    assert not pipeline.first_chain.needs_response


@pytest.mark.parametrize(
    ("plugin", "problem"),
    [
        (keys(client(keys=["sk-in-the-clear"])), "payload-processor key"),
        (keys(client(keys=[{"sha256": "sk-in-the-clear"}])), "64 hex digits"),
        (keys(client(keys=[{"sha265": digest("a")}])), 'did you mean "sha256"'),
        (keys(client(keys=[{"env": "NO_SUCH_TEAM_KEY"}])), "NO_SUCH_TEAM_KEY is not set"),
        (keys(client(keys=[{"sha256": digest("a"), "env": "HOME"}])), "only one of sha256 and env"),
        (keys(client(keys=[{"sha256": digest("a"), "expires": 20270301}])), "expected a date"),
        (keys(client(keys=[{"sha256": digest("a"), "expires": "01/03/2027"}])), "expected a date"),
        (keys(client(), client()), 'two clients are named "blue"'),
        (keys(client(), {**client(), "name": "green"}), 'already a key of "blue"'),
        (keys(client("a\nb")), "no control characters"),
        (keys(client("*")), "needs identityHeader"),
        (keys(identityHeader="x-user"), "it is Envoy that checks them"),
        (keys(client(budgets=[{"per": "1m"}])), "needs tokens, requests or cost"),
        (keys(client(budgets=[{"tokens": 5, "per": "1m"}, {"tokens": 9, "per": 60}])), "same unit and period"),
        (keys(client(budgets=[{"tokens": 5, "per": "1m"}]), countUsage=False), "need countUsage"),
        (keys(redis="localhost:6379"), "redis must be a URL"),
        ({"type": "client-keys"}, "either clients or clientsFile"),
    ],
)
def test_mistakes_in_the_config_are_named(plugin, problem):
    with pytest.raises(ConfigError, match=problem) as raised:
        load_pipeline(read_config(text=json.dumps({"plugins": [plugin]})), Runtime())
    assert "sk-in-the-clear" not in str(raised.value)

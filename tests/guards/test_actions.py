"""`action: log` on every guard, and `action: block` on redact-pii."""

import logging

import pytest

from payload_processor.testing import BackendReply, ConfigError, Harness
from tests.guards.support import APIS, CARD, CHAT, EMAIL, ask, config, deny, exchange, redact, restoring

BOTH = ["request", "response"]


def findings(gateway, plugin, direction, rule, action="log"):
    labels = {"plugin": plugin, "direction": direction, "rule": rule, "action": action}
    return gateway.metric("payload_processor_guard_findings_total", **labels)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", APIS)
def test_logging_changes_no_byte_and_records_each_finding_once(path, stream, caplog):
    caplog.set_level(logging.INFO)
    guards = config(deny("okapi", "bluebird", action="log"), restoring(directions=BOTH, action="log"))
    reply = BackendReply.saying(
        "a blue", f"bird, a bluebird, {CARD[:5]}", f"{CARD[5:]} {CARD}.", stream=stream, path=path
    )
    body = ask(path, f"An okapi for {EMAIL} and {EMAIL}", stream=stream)
    with Harness(guards) as gateway:
        result = gateway.send(body, reply, path=path)
        assert (result.upstream.body, result.raw) == (body, reply.raw)
        assert findings(gateway, "deny-content", "request", "phrases[0]") == 1
        assert findings(gateway, "deny-content", "response", "phrases[1]") == 1
        assert findings(gateway, "redact-pii", "request", "email") == 1
        assert findings(gateway, "redact-pii", "response", "card") == 1
        assert not gateway.metric("payload_processor_redactions_total", entity="email", direction="request")
    lines = [record for record in caplog.records if record.message.startswith("content")]
    assert sorted(line.message for line in lines) == ["content would be blocked"] * 2 + ["content would be masked"] * 2
    assert EMAIL not in str([vars(line) for line in lines])


@pytest.mark.parametrize("directions", [["request"], ["response"], BOTH])
@pytest.mark.parametrize(("path", "body"), [("/v1/other", {"say": "x"}), (CHAT, b'{"messages": [')])
def test_logging_lets_unreadable_traffic_pass(directions, path, body):
    with Harness(config(deny("okapi", action="log", directions=directions))) as gateway:
        assert gateway.send(body, BackendReply({"a": 1}), path=path).status == 200
        assert sum(findings(gateway, "deny-content", direction, "unreadable") for direction in BOTH) == 1


def test_logging_a_long_text_that_takes_several_turns():
    with Harness(config(deny("okapi", action="log"))) as gateway:
        text = "All work and no play. " * 20_000 + "okapi!"
        assert exchange(gateway, text, prompt=text).text == text
        assert [findings(gateway, "deny-content", direction, "phrases[0]") for direction in BOTH] == [1, 1]


def test_logging_lets_a_request_pass_whose_guard_model_is_away():
    backend = {"name": "judge", "provider": "openai", "url": "http://127.0.0.1:1/v1", "models": ["*"]}
    guard = {"type": "model-guard", "parameters": {"backend": "judge", "action": "log"}}
    with Harness(config(guard, {"type": "translate", "parameters": {"backends": [backend]}})) as gateway:
        assert exchange(gateway, "ok").text == "ok"
        assert findings(gateway, "model-guard", "request", "unavailable") == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", APIS)
def test_redact_pii_can_block(path, stream):
    with Harness(config(redact(action="block", directions=BOTH))) as gateway:
        refused = exchange(gateway, "ok", prompt=f"Write to {EMAIL}", path=path, stream=stream)
        assert (refused.status, refused.upstream) == (403, None)
        cut_off = exchange(gateway, "Use ", CARD[:9], CARD[9:], " now", path=path, stream=stream)
        assert cut_off.error == "The response was blocked by a content policy."
        assert CARD[:9].encode() not in cut_off.raw
        assert exchange(gateway, "Use 41", "11 now", path=path, stream=stream).text == "Use 4111 now"
        assert findings(gateway, "redact-pii", "request", "email", "block") == 1
        assert findings(gateway, "redact-pii", "response", "card", "block") == 1


def test_blocking_has_nothing_to_restore():
    with pytest.raises(ConfigError, match="nothing to restore"):
        Harness(config(restoring(action="block")))

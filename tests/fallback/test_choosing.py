"""Which backend a request goes to first: weights, conversations and rests."""

import random
from collections import Counter
from email.utils import formatdate
from time import time

import pytest

from payload_plugins.translate.routing.rests import Rests
from payload_processor.testing import BackendReply
from tests.fallback.rig import OPENING, answers, ask, config, error, group, tried
from tests.translate.backends import chunk, sse

RESTS = "payload_processor_backend_rests_total"
DOWN = {"a": error(503), "claude": answers}


def first_backend(gateway, body=None, **options):
    return gateway.send(body or ask(), **options).attempts[0].backend


def test_weights_share_out_requests_and_conversations(harness):
    random.seed(1)
    gateway = harness(config(group([{"name": "a", "weight": 9}, "b", {"name": "c", "weight": 0}])))
    for body in (lambda _: ask(), lambda number: ask(prompt_cache_key=f"k{number}")):
        counts = Counter(first_backend(gateway, body(number)) for number in range(300))
        assert set(counts) == {"a", "b"}
        assert 15 <= counts["b"] <= 45


@pytest.mark.parametrize("name", ["prompt_cache_key", "session-id", "thread-id", "x-claude-code-session-id"])
def test_a_conversation_has_one_backend_on_every_worker(harness, name):
    def places(gateway):
        if name == "prompt_cache_key":
            return [
                first_backend(gateway, ask(prompt_cache_key=f"é\ud800{n}".encode(errors="replace").decode()))
                for n in range(20)
            ]
        return [first_backend(gateway, headers={name: f"s{n}"}) for n in range(20)]

    one, other = harness(config(group(["a", "b", "c"]))), harness(config(group(["c", "a", "b"])))
    assert places(one) == places(other)
    assert set(places(one)) == {"a", "b", "c"}


def test_only_a_resting_backends_conversations_move_and_they_come_back(harness, clock):
    gateway = harness(config(group(["a", "b", "c"])))
    bodies = [ask(prompt_cache_key=f"k{number}") for number in range(20)]

    def places():
        return [gateway.send(body, answers).attempts[0].backend for body in bodies]

    before = places()
    gateway.send(bodies[before.index("a")], {"a": error(429, headers={"retry-after": "9"}), "b": answers, "c": answers})
    assert all((old == new) != (old == "a") for old, new in zip(before, places(), strict=True))
    clock.now += 10
    assert places() == before


@pytest.mark.parametrize(
    "failure", [error(503), error(500), BackendReply(fault="unreachable"), BackendReply(fault="silent")]
)
def test_a_failing_backend_is_rested_and_probed(harness, clock, failure):
    gateway = harness(config())

    def attempts(reply=failure):
        return len(gateway.send(ask(), {"a": reply, "claude": answers}).attempts)

    assert [attempts() for _ in range(5)] == [2, 2, 2, 1, 1]
    clock.now += 5.1
    assert [attempts(), attempts()] == [2, 1]
    clock.now += 5.1
    assert attempts() == 1, "a failed probe doubles the rest"
    clock.now += 5
    assert [tried(gateway.send(ask(), answers)) for _ in range(2)] == [["a ok"]] * 2
    assert gateway.metric(RESTS, backend="a") == 2


def test_a_success_between_failures_keeps_a_backend_in(harness, clock):
    gateway = harness(config())
    for replies in [DOWN, DOWN, answers] * 3:
        assert gateway.send(ask(), replies).attempts[0].backend == "a"


@pytest.mark.parametrize(
    "header",
    [
        lambda: {"retry-after": "40"},
        lambda: {"retry-after-ms": "40000"},
        lambda: {"retry-after": formatdate(time() + 40, usegmt=True)},
    ],
)
def test_retry_after_is_honoured_from_the_first_failure(harness, clock, header):
    gateway = harness(config())
    gateway.send(ask(), {"a": error(429, headers=header()), "claude": answers})
    clock.now += 20
    assert first_backend(gateway) == "claude"
    clock.now += 21
    assert first_backend(gateway) == "a"


@pytest.mark.parametrize("value", ["soon", "-1", "nan", "inf", "", "Thu, 01 Jan 1970 00:00:00 GMT"])
def test_a_senseless_retry_after_is_ignored(harness, clock, value):
    gateway = harness(config())
    assert gateway.send(ask(), {"a": error(429, headers={"retry-after": value}), "claude": answers}).text == "Hello"
    assert first_backend(gateway) == "a"


@pytest.mark.parametrize("first", ["envoy", "processor"])
@pytest.mark.parametrize(
    "options",
    [
        {"reply": None},
        {"reply": BackendReply(OPENING * 2), "abort_after": len(OPENING)},
        {"reply": BackendReply(sse(chunk({"content": "Hi"})) * 2), "abort_after": 200},
        {"reply": error(400)},
        {"reply": error(400, code="context_length_exceeded")},
        {"reply": error(500)},
        {"reply": error(403)},
        {"reply": error(429, "Request too large for gpt-5 on tokens per min", {"retry-after": "60"})},
    ],
)
def test_a_client_cannot_cause_a_rest(harness, clock, first, options):
    gateway = harness(config(group(firstAttempt=first)))
    for _ in range(4):
        gateway.send(ask(stream=True), **options)
    assert tried(gateway.send(ask(), answers)) == ["a ok"]
    assert gateway.metric(RESTS, backend="a") == 0


@pytest.mark.parametrize("reply", [error(401, "Wrong key."), error(429, headers={"retry-after": "60"})])
def test_a_clients_own_key_rests_nobody(harness, clock, reply):
    gateway = harness(config(forwardCredentials=True))
    for _ in range(4):
        result = gateway.send(ask(), {"a": reply, "claude": answers}, headers={"authorization": "Bearer mine"})
    assert result.attempts[0].backend == "a"
    assert result.error == ("Wrong key." if reply.status == 401 else None)


def test_a_client_that_sends_no_key_of_its_own_rests_nobody(harness, clock):
    gateway = harness(config(forwardCredentials=True, apiKey=None))
    assert {gateway.send(ask(), error(401, "No key.")).error for _ in range(4)} == {"No key."}
    assert first_backend(gateway) == "a"


def test_one_request_probes_at_a_time(clock):
    rests = Rests(first_rest=5)
    rests.failed("a", is_probe=False, at_once=True)
    clock.now += 6
    assert (rests.wait("a"), rests.begin("a")) == (0, True)
    assert rests.wait("a") > 0
    rests.recovered("a")
    assert (rests.wait("a"), rests.begin("a")) == (0, False)


def test_a_probe_whose_client_leaves_lets_the_next_request_probe(harness, clock):
    gateway = harness(config())
    gateway.send(ask(), {"a": error(401), "claude": answers})
    clock.now += 6
    assert tried(gateway.send(ask())) == ["a abandoned"]
    assert tried(gateway.send(ask(), answers)) == ["a ok"]


def test_if_all_are_resting_the_first_to_wake_is_tried(harness, clock):
    gateway = harness(config())
    gateway.send(
        ask(), {name: error(429, headers={"retry-after": wait}) for name, wait in [("a", "60"), ("claude", "30")]}
    )
    assert tried(gateway.send(ask(), answers)) == ["claude ok"]


def test_groups_come_before_backends_and_their_models_are_listed(harness):
    gateway = harness(config(group("b", models=["m", "glob*"]), models=["m", "plain"]))
    assert [first_backend(gateway, ask(model=model)) for model in ("m", "glob-1", "plain")] == ["b", "b", "a"]
    assert [entry["id"] for entry in gateway.send(path="/v1/models").body["data"]] == ["m", "plain"]
    assert gateway.send(path="/v1/models/glob-1").status == 200

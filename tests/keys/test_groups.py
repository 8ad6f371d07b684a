"""Budgets of money, when a group turns to a model with another price."""

import pytest

from payload_processor import Usage
from payload_processor.testing import BackendReply
from tests.fallback.rig import answers, ask, config, error, group, tried
from tests.keys.configs import bearer, client, code, keys

OUTAGE = {"a": error(503), "claude": answers}


def gateway_with(harness, asked_price, cost, *groups):
    rates = {"m": asked_price, "claude-haiku-4-5": 1000}
    prices = {model: {"inputPerMillion": rate, "outputPerMillion": rate} for model, rate in rates.items()}
    usage = {"type": "token-usage", "parameters": {"prices": prices}}
    return harness(config(*groups, before=[keys(client(budgets=[{"cost": cost, "per": "1h"}])), usage]))


@pytest.mark.parametrize("first", ["envoy", "processor"])
def test_the_fallback_of_a_free_model_is_paid_for_and_skipped_once_the_money_is_spent(harness, first):
    gateway = gateway_with(harness, 0, 0.01, group(firstAttempt=first))
    results = [gateway.send(ask(), OUTAGE, headers=bearer()) for _ in range(3)]  # each answer costs 0.009
    assert [result.status for result in results] == [200, 200, 503]
    assert tried(results[-1]) == ["a server_error"]
    assert gateway.metric("payload_processor_backend_skips_total", backend="claude", reason="over_budget") == 1
    assert tried(gateway.send(ask(), answers, headers=bearer())) == ["a ok"]


def test_a_free_name_for_a_model_that_costs_is_refused_once_the_money_is_spent(harness):
    gateway = gateway_with(harness, 0, 0.009, group([{"name": "claude", "model": "claude-haiku-4-5"}], ()))
    assert gateway.send(ask(), answers, headers=bearer()).status == 200
    refused = gateway.send(ask(), answers, headers=bearer())
    assert (code(refused), refused.upstream) == ((429, "rate_limit_exceeded"), None)
    assert "cost budget of 0.009 per 1h is used up" in refused.error


@pytest.mark.parametrize("asked_price", [0, 1])
def test_the_stream_of_a_dearer_fallback_stops_near_twice_the_budget(harness, asked_price):
    long = BackendReply.saying(*["four" * 10] * 400, stream=True, path="/v1/messages", usage=Usage(7, 4000))
    gateway = gateway_with(harness, asked_price, 1)  # which buys 1,000 of the fallback's tokens
    cut = gateway.send(ask(stream=True), {**OUTAGE, "claude": long}, headers=bearer())
    assert "is used up, so this reply was stopped" in cut.error
    assert 1000 < len(cut.text) // 4 <= 2000 + 256

"""Backends written in Go read `Max_Tokens` as `max_tokens`. A plugin that enforces a rule must not be fooled by it."""

import pytest

from tests.keys.configs import bearer, client, keys
from tests.support import chat

BUDGET = {"keyHeader": "authorization", "tokens": 10_000, "per": "1h"}
ENFORCING = {
    "a guard": {"type": "deny-content", "parameters": {"phrases": ["bluebird"]}},
    "masking": {"type": "redact-pii"},
    "a cap": {"type": "set-body-fields", "parameters": {"caps": {"max_tokens": 100}}},
    "a budget": {"type": "token-budget", "parameters": BUDGET},
    "a client's budget": keys(client(budgets=[{"tokens": 10_000, "per": "1h"}])),
    "a rule on the body": {
        "type": "match-profile-picker",
        "parameters": {"rules": [{"profile": "default", "body": {"max_tokens": "*"}}], "default": "default"},
    },
}


@pytest.mark.parametrize("plugin", ENFORCING.values(), ids=ENFORCING)
def test_a_plugin_that_enforces_a_rule_refuses_another_letter_case(harness, plugin):
    gateway = harness({"plugins": [plugin]})
    assert gateway.send(chat(max_tokens=50), headers=bearer()).upstream
    refused = gateway.send(chat(Max_Tokens=50), headers=bearer())
    assert (refused.status, refused.error) == (400, 'The request body must spell "Max_Tokens" as "max_tokens".')


def test_routing_alone_leaves_the_case_of_keys_to_the_backend(harness):
    router = {"type": "body-field-to-header", "parameters": {"fieldName": "model", "headerName": "x-model"}}
    assert harness({"plugins": [router]}).send(chat(Max_Tokens=50)).upstream.body == chat(Max_Tokens=50)

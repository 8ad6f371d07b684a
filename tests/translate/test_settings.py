"""`defaults`, `overrides` and dropped fields."""

import pytest

from payload_processor.testing import BackendReply
from tests.support import chat
from tests.translate.backends import backend_config, dropped, translate

OK = BackendReply.saying("ok", stream=False)


def sent(harness, body, path="/v1/chat/completions", provider="openai", **fields):
    return harness(translate(backend_config(provider, **fields))).send(body, path=path).upstream.body


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"max_tokens": 512, "temperature": 1}),
        ({"max_tokens": None, "temperature": 0}, {"max_tokens": 512, "temperature": 0}),
        ({"max_completion_tokens": 9}, {"max_completion_tokens": 9, "temperature": 1}),
    ],
)
def test_defaults_fill_only_gaps(harness, given, expected):
    assert sent(harness, chat(**given), defaults={"max_tokens": 512, "temperature": 1}) == chat(**expected)


@pytest.mark.parametrize("spelling", ["max_tokens", "max_completion_tokens", "n_predict", "MAX_TOKENS", "maxTokens"])
def test_an_override_replaces_every_spelling(harness, spelling):
    assert sent(harness, chat(**{spelling: 9999}), overrides={"max_tokens": 5}) == chat(max_tokens=5)


def test_an_override_reaches_into_the_clients_parameters(harness):
    own = {"max_new_tokens": 9999, "max_length": 9999, "temperature": 2, "do_sample": False, "truncate": 7}
    body = {"model": "m", "prompt": "Hi", "parameters": own}
    overrides = {"max_tokens": 5, "temperature": 0.5}
    assert sent(harness, body, "/v1/completions", "huggingface", overrides=overrides)["parameters"] == {
        "max_new_tokens": 5,
        "temperature": 0.5,
        "do_sample": True,
        "truncate": 7,
        "details": True,
        "return_full_text": False,
    }


def test_settings_hidden_in_a_string_are_dropped(harness):
    gateway = harness(translate(backend_config(overrides={"max_tokens": 5})))
    result = gateway.send(chat(generation_config='{"max_new_tokens": 9999}'), OK)
    assert (result.upstream.body, dropped(result)) == (chat(max_tokens=5), {"generation_config"})


def test_zero_counts_and_null_removes(harness):
    body = sent(harness, chat(temperature=1, user="u"), overrides={"temperature": 0, "user": None})
    assert body == chat(temperature=0)


def test_each_api_gets_the_settings_that_it_has(harness):
    overrides = {"max_tokens": 5, "seed": 1, "dimensions": 8, "reasoning_effort": "low"}
    body = {"model": "m", "input": "x", "reasoning": {"summary": "auto", "effort": "high"}}
    responses = {**body, "max_output_tokens": 5, "reasoning": {"summary": "auto", "effort": "low"}}
    assert sent(harness, body, "/v1/responses", overrides=overrides) == responses
    assert sent(harness, body, "/v1/embeddings", overrides=overrides) == {**body, "dimensions": 8}
    assert sent(harness, body, "/v1/audio/speech", overrides=overrides) == body


def test_settings_reach_anthropic_clients(harness):
    overrides = {"max_tokens": 5, "stop": "END", "seed": 1, "chat_template_kwargs.enable_thinking": False}
    body = sent(harness, chat(max_tokens=99, stop_sequences=["x"]), "/v1/messages", overrides=overrides)
    assert body == chat(max_tokens=5, stop=["END"], seed=1, chat_template_kwargs={"enable_thinking": False})


MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
SCHEMA = {"type": "object"}
FUNCTION = {"type": "function", "function": {"name": "f", "parameters": SCHEMA}}
ANTHROPIC_TOOL = {"name": "f", "input_schema": SCHEMA}
FORMAT = {"type": "json_schema", "json_schema": {"name": "response", "schema": SCHEMA}}
NAMED = {"type": "function", "function": {"name": "f"}}


@pytest.mark.parametrize(
    "overrides",
    [
        {"tool_choice": "none"},
        {"tool_choice": "required", "parallel_tool_calls": False},
        {"tool_choice": NAMED, "tools": [FUNCTION]},
        {"response_format": FORMAT},
        {"response_format": {"type": "json_object"}},
        {"reasoning_effort": "minimal"},
    ],
)
def test_the_anthropic_api_is_no_way_round_an_override(harness, overrides):
    own = {
        "tools": [{**ANTHROPIC_TOOL, "name": "own"}],
        "tool_choice": {"type": "tool", "name": "own"},
        "output_format": {"type": "json_schema", "schema": {"type": "array"}},
        "thinking": {"type": "enabled", "budget_tokens": 30000},
    }
    body = sent(harness, chat(max_tokens=9, **own), MESSAGES, overrides=overrides)
    assert {name: body.get(name) for name in overrides} == overrides


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"parallel_tool_calls": False}, {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}),
        ({"parallel_tool_calls": False, "tool_choice": "none"}, {"tool_choice": {"type": "none"}}),
        ({"reasoning_effort": "none"}, {"thinking": {"type": "disabled"}}),
        ({"response_format": FORMAT}, {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}),
    ],
)
def test_settings_in_anthropics_own_form(harness, overrides, expected):
    body = chat(max_tokens=9, tools=[ANTHROPIC_TOOL])
    assert sent(harness, body, MESSAGES, "anthropic", overrides=overrides) == body | expected


def test_settings_in_the_form_of_responses(harness):
    body = {"model": "m", "input": "x", "text": {"verbosity": "low", "format": {"type": "text"}}}
    overrides = {"tool_choice": NAMED, "tools": [FUNCTION], "response_format": FORMAT}
    assert sent(harness, body, RESPONSES, overrides=overrides) == body | {
        "text": {"verbosity": "low", "format": {"type": "json_schema", "name": "response", "schema": SCHEMA}},
        "tools": [{"type": "function", "name": "f", "parameters": SCHEMA}],
        "tool_choice": {"type": "function", "name": "f"},
    }


@pytest.mark.parametrize(("effort", "budget"), [("none", 0), ("low", 2048)])
def test_an_effort_override_beats_a_thinking_budget(harness, effort, budget):
    body = chat(max_tokens=9, thinking={"type": "enabled", "budget_tokens": 20000})
    config = sent(harness, body, MESSAGES, "gemini", overrides={"reasoning_effort": effort})["generationConfig"]
    assert config["thinkingConfig"]["thinkingBudget"] == budget


def test_a_default_effort_yields_to_a_thinking_budget(harness):
    body = chat(max_tokens=9, thinking={"type": "enabled", "budget_tokens": 20000})
    assert sent(harness, body, MESSAGES, defaults={"reasoning_effort": "low"})["reasoning_effort"] == "high"


@pytest.mark.parametrize("path", ["/v1/chat/completions", MESSAGES])
@pytest.mark.parametrize(
    ("provider", "overrides", "expected"),
    [
        ("gemini", {"generationConfig": {"maxOutputTokens": 5, "topK": 1}}, None),
        ("bedrock", {"inferenceConfig.maxTokens": 5}, {"inferenceConfig": {"maxTokens": 5}}),
        ("ollama", {"options": {"num_predict": 5, "top_k": 1}, "think": False}, None),
    ],
)
def test_an_override_in_the_providers_words_wins_too(harness, path, provider, overrides, expected):
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 2000}} if provider != "gemini" else {}
    body = sent(harness, chat(max_tokens=9999, top_k=40, **thinking), path, provider, overrides=overrides)
    assert {name: body[name] for name in expected or overrides} == (expected or overrides)


def test_older_fields_are_no_way_round_an_override(harness):
    body = chat(functions=[{"name": "f"}], function_call="auto", guided_json={})
    assert sent(harness, body, overrides={"tools": None, "tool_choice": None, "response_format": None}) == chat()


def test_a_setting_that_needs_another_field_waits_for_it(harness):
    settings = {"parallel_tool_calls": False, "tool_choice": "auto", "stream_options": {"include_usage": True}}
    assert sent(harness, chat(), overrides=settings) == chat()
    body = chat(tools=[FUNCTION], stream=True)
    assert sent(harness, body, defaults=settings) == body | settings


def test_tgi_is_never_sent_a_penalty_of_zero(harness):
    body = sent(harness, chat(max_tokens=9), MESSAGES, "huggingface", overrides={"presence_penalty": 0, "seed": 0})
    assert body == chat(max_tokens=9, seed=0)


def test_unknown_fields_of_a_tool_are_named(harness):
    tool = {"type": "function", "defer_loading": True, "function": {"name": "f", "examples": [{}]}}
    result = harness(translate(backend_config("huggingface"))).send(chat(tools=[tool]), OK)
    assert dropped(result) == {"tools.defer_loading", "tools.function.examples"}


class KeepBody:
    def on_finish(self, state, outcome):
        self.body = state.request.body


def test_other_hooks_keep_seeing_the_clients_body(harness):
    config = backend_config(model="served", overrides={"metadata.team": "a", "temperature": 0})
    gateway = harness(translate(config, before=[{"type": f"{__name__}:KeepBody", "name": "keep"}]))
    body = chat(metadata={"team": "b"}, parameters={"temperature": 1}, seed=2**70)
    upstream = gateway.send(body, OK).upstream.body
    assert (upstream["metadata"], upstream["parameters"], upstream["seed"]) == ({"team": "a"}, {}, 2**70)
    assert gateway.plugin("keep").body == body


def test_dropped_fields_are_named_in_the_clients_words(harness):
    message = {"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]}
    body = {"model": "m", "messages": [{**message, "mood": "x"}], "reasoning_effort": "low", "top_k": 3, "a\r\nb": 1}
    result = harness(translate(backend_config("huggingface"))).send(body, OK)
    assert dropped(result) == {"cache_control", "messages.mood", "reasoning_effort", "top_k", "a%0D%0Ab"}


def test_values_that_change_nothing_are_not_dropped(harness):
    body = chat(n=1, presence_penalty=0, logit_bias={}, logprobs=False, store=False, tools=[], user=None, stream=False)
    assert harness(translate(backend_config("huggingface"), strict=True)).send(body, OK).status == 200


def test_the_list_of_dropped_fields_is_bounded(harness):
    body = chat(**{f"{index}{'é' * 300}": 1 for index in range(2000)})
    value = harness(translate(backend_config("huggingface"))).send(body, OK).headers["x-gateway-dropped-fields"]
    assert len(value) < 5000
    assert value.endswith(", ...")


@pytest.mark.parametrize(("plugin", "own", "status"), [(True, None, 400), (False, True, 400), (True, False, 200)])
def test_strict(harness, plugin, own, status):
    result = harness(translate(backend_config("huggingface", strict=own), strict=plugin)).send(chat(top_k=3), OK)
    assert (result.status, result.upstream is None) == (status, status == 400)
    assert result.error in (None, "The backend for this model cannot take: top_k.")


def test_a_cap_holds_against_hugging_faces_own_parameters(harness):
    capped = {"type": "set-body-fields", "parameters": {"caps": {"max_tokens": 100}}}
    gateway = harness(translate(backend_config("huggingface", options={"server": "router"}), before=[capped]))
    body = gateway.send(chat(max_new_tokens=5000, parameters={"max_new_tokens": 5000})).upstream.body
    assert (body["max_tokens"], body["max_new_tokens"]) == (100, 100)

"""Replies and requests as particular servers write and read them, through Envoy."""

import json

import pytest

from payload_processor.testing import BackendReply
from tests.dialects.clients import events_of, wire
from tests.dialects.samples import logprobs
from tests.guards.rich_replies import fields_of, readable
from tests.guards.support import CHAT, COMPLETIONS, EMAIL, MESSAGES, RESPONSES, ask, deny, redact
from tests.support.backend import Script


@pytest.fixture(scope="module")
def gateway(start_module_gateway, module_backend):
    backend = {"name": "compatible", "provider": "openai", "url": module_backend.url, "models": ["*"]}
    caps = {"type": "set-body-fields", "parameters": {"caps": {"max_tokens": 100}}}
    picking = {"default": "direct", "rules": [{"profile": "translated", "model": "translated"}]}
    plugins = [
        deny("bluebird", "okapi"),
        redact(directions=["request", "response"]),
        caps,
        {"type": "translate", "parameters": {"backends": [backend]}},
        {"type": "match-profile-picker", "parameters": picking},
    ]
    direct = ["deny-content", "redact-pii", "set-body-fields"]
    profiles = [{"name": "direct", "plugins": direct}, {"name": "translated", "plugins": [*direct, "translate"]}]
    return start_module_gateway({"plugins": plugins, "profiles": profiles})


@pytest.fixture
def answer(gateway, backend):
    def send(raw, path=CHAT, model="m"):
        raw = json.dumps(raw).encode() if isinstance(raw, dict) else raw
        backend.script = Script.of(BackendReply(raw))
        return gateway.http.post(path, json=ask(path, model=model, stream=raw.startswith(b"data:")), timeout=60)

    return send


def reply(finish_reason="stop", beside=None, **choice):
    choices = [{"index": 0, **choice, "finish_reason": finish_reason}]
    return {"id": "c", "object": "chat.completion", "model": "m", "choices": choices, **(beside or {})}


def stream(*choices):
    return wire(*(reply(None, **choice) for choice in choices), reply(delta={})) + b"data: [DONE]\n\n"


def perplexity(text):
    return reply(message={"role": "assistant", "content": text}, delta={"role": "assistant", "content": ""})


@pytest.mark.parametrize(("path", "model"), [(CHAT, "m"), (CHAT, "translated"), (MESSAGES, "translated")])
def test_an_empty_delta_does_not_hide_the_message(answer, path, model):
    assert answer(perplexity("bluebird"), path, model).status_code == 403
    masked = answer(perplexity(f"To {EMAIL}"), path, model).json()
    if path == CHAT:
        assert masked == perplexity("To <EMAIL>")
    else:
        assert masked["content"] == [{"type": "text", "text": "To <EMAIL>"}]


def test_a_message_that_grows_beside_the_deltas_shows_what_they_show(answer):
    pieces = ["To a@", "example", ".com", " now"]
    grown = [
        {"delta": {"content": piece}, "message": {"content": "".join(pieces[: n + 1])}}
        for n, piece in enumerate(pieces)
    ]
    raw = answer(stream(*grown)).content
    messages = fields_of(raw)[None, None, "choices", "message", "content"]
    assert messages[-1] == "To <EMAIL> now"
    assert all(messages[-1].startswith(message) for message in messages)


@pytest.mark.parametrize("streamed", [False, True])
def test_the_results_of_a_providers_own_tools_are_guarded(answer, streamed):
    def groq(text):
        message = {"content": "Done", "executed_tools": [{"index": 0, "type": "search", "output": text}]}
        beside = {"search_results": [{"snippet": text}]}
        return stream({"delta": message, "beside": beside}) if streamed else reply(message=message, beside=beside)

    denied = answer(groq("a bluebird"))
    assert ("content_denied" in denied.text, "bluebird" in denied.text) == (True, False)
    masked = answer(groq(f"Write to {EMAIL}")).text
    assert (masked.count("Write to <EMAIL>"), EMAIL in masked) == (2, False)


def test_an_idle_guard_keeps_signed_reasoning(answer):
    details = [{"type": "reasoning.text", "text": "It is ok", "signature": "c2ln", "index": 0}]
    thought = {"reasoning": "It is ok", "reasoning_details": details}
    raw = json.dumps(reply(message={"role": "assistant", "content": "ok", **thought}), indent=1).encode()
    assert answer(raw).content == raw
    deltas = [
        one["choices"][0]["delta"]
        for one in events_of(answer(stream({"delta": thought}, {"delta": {"content": "ok"}})).content)
    ]
    assert [entry for delta in deltas for entry in delta.get("reasoning_details", ())] == details
    assert "".join(delta.get("reasoning", "") + delta.get("content", "") for delta in deltas).count("ok") == 2


def test_alternatives_do_not_spell_out_what_was_masked(answer):
    def token(text, alternative):
        entries = [{**logprobs(text)[0], "top_logprobs": logprobs(text, alternative)}]
        return {"delta": {"content": text}, "logprobs": {"content": entries}}

    raw = answer(stream(token("To. ", EMAIL), token("a@", "a@ex"), token("example.com", "ample.com"))).content
    assert "<EMAIL>" in readable(raw)
    assert "ample" not in readable(raw)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (COMPLETIONS, {"Prompt": "bluebird"}),
        (RESPONSES, {"Input": "bluebird"}),
        ("/v1/embeddings", {"INPUT": "bluebird"}),
        (CHAT, ask(CHAT, Tools=[{"description": "bluebird"}])),
        (CHAT, ask(CHAT, Max_Tokens=5000)),
        (CHAT, ask(CHAT, max_toKens=5000)),  # Go folds the Kelvin sign to k
        (CHAT, {"messages": [{"role": "user", "Content": "Hi"}]}),
        (CHAT, ask(CHAT, stream_options={"Include_Usage": False})),
        (MESSAGES, ask(MESSAGES, System="bluebird")),
        (MESSAGES, ask(MESSAGES, output_config={"Format": {"description": "bluebird"}})),
        (RESPONSES, ask(RESPONSES, prompt={"id": "p", "Variables": {"a": "bluebird"}})),
    ],
)
def test_a_field_in_another_letter_case_is_refused(gateway, backend, path, fields):
    refused = gateway.http.post(path, json={"model": "m", **fields})
    assert (refused.status_code, backend.requests) == (400, [])
    assert "must spell" in refused.json()["error"]["message"]


def test_keys_that_the_client_chooses_may_have_any_case(gateway, backend):
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"properties": {"Name": {}, "Type": {}}}}}]
    backend.script = BackendReply.saying("Hi", stream=False)
    assert gateway.http.post(CHAT, json=ask(CHAT, tools=tools, metadata={"User": "a"}, Vendor=1)).status_code == 200


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, MESSAGES, RESPONSES])
def test_a_cap_covers_the_limit_that_llama_cpp_prefers(gateway, backend, path):
    backend.script = BackendReply.saying("Hi", stream=False, path=path)
    gateway.http.post(path, json=ask(path, n_predict=5000))
    assert backend.last.body["n_predict"] == 100


@pytest.mark.parametrize("streamed", [False, True])
def test_a_reply_with_very_many_unknown_strings_is_read_to_its_end(answer, streamed):
    beside = {"results": [*(f"result {number}" for number in range(300)), EMAIL]}
    message = {"content": "Done"}
    text = answer(
        stream({"delta": message, "beside": beside}) if streamed else reply(message=message, beside=beside)
    ).text
    assert '"result 299","<EMAIL>"]' in text

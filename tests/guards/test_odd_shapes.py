"""Replies and requests that bend their API: guards still read them, and an idle guard still loses nothing."""

import pytest

from payload_processor.testing import BackendReply, Harness
from tests.dialects.clients import wire
from tests.guards.support import CHAT, EMAIL, MESSAGES, RESPONSES, ask, config, deny, redact, sse
from tests.translate.backends import backend_config, chunk, translate

PHRASE = "blue bird"
BLOCKED = "The response was blocked by a content policy."
GUARDS = (deny(PHRASE), redact(directions=["request", "response"]))


@pytest.fixture(scope="module")
def guards():
    with Harness(config(*GUARDS)) as harness:
        yield harness


@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
@pytest.mark.parametrize("size", [1, 5, 100])
def test_a_finish_reason_on_every_chunk_does_not_cut_a_text_up(harness, path, size):
    gateway = harness(translate(backend_config(options={"apis": ["chat"]}), before=GUARDS))

    def answer(text):
        chunks = [chunk({"content": text[at : at + size]}, "stop") for at in range(0, len(text), size)]
        return gateway.send(ask(path, stream=True), BackendReply(sse(*chunks)), path=path)

    denied = answer(f"A {PHRASE}.")
    assert (denied.error, "blue" in denied.text) == (BLOCKED, False)
    assert answer(f"To {EMAIL} in blue").text == "To <EMAIL> in blue"


def test_text_that_was_held_in_the_last_chunk_comes_before_the_finish_reason(guards):
    result = guards.send(ask(CHAT, stream=True), BackendReply(sse(chunk({"content": "It is blue"}, "stop"))))
    assert result.text == "It is blue"
    assert result.raw.rindex(b"blue") < result.raw.index(b'"stop"')


@pytest.mark.parametrize("name", ["signature", "fingerprint", "encrypted_content", "image_url", "role"])
@pytest.mark.parametrize("value", [PHRASE, EMAIL])
def test_prose_in_a_field_that_usually_has_none_is_read(guards, name, value):
    reply = BackendReply(sse(chunk({"content": "Hi.", name: value}), chunk({}, "stop")))
    result = guards.send(ask(CHAT, stream=True), reply)
    assert (result.error, value.encode() in result.raw) == (BLOCKED if value == PHRASE else None, False)
    result = guards.send(ask(CHAT, documents=[{name: value}]))
    assert result.status == 403 if value == PHRASE else result.upstream.body["documents"] == [{name: "<EMAIL>"}]


def test_the_url_of_an_image_is_not_masked(guards):
    body = ask(CHAT, [{"type": "image_url", "image_url": "https://example.com/logo@example.png"}])
    assert guards.send(body).upstream.body == body


@pytest.mark.parametrize(
    ("kind", "stem", "field"),
    [
        ("function_call", "function_call_arguments", "arguments"),
        ("custom_tool_call", "custom_tool_call_input", "input"),
        ("mcp_call", "mcp_call_arguments", "arguments"),
    ],
)
@pytest.mark.parametrize("has_deltas", [False, True])
def test_a_call_that_opens_without_arguments_stays_the_same_call(guards, kind, stem, field, has_deltas):
    def stream(arguments):
        item, at = {"type": kind, "id": "i", "call_id": "c", "name": "f"}, {"output_index": 0}
        done = {**item, field: arguments}
        return wire(
            {"type": "response.created", "response": {"id": "r", "output": []}},
            {"type": "response.output_item.added", **at, "item": item},
            *[{"type": f"response.{stem}.delta", **at, "delta": arguments}] * has_deltas,
            {"type": "response.output_item.done", **at, "item": done},
            {"type": "response.completed", "response": {"id": "r", "status": "completed", "output": [done]}},
        )

    def answer(raw):
        return guards.send(ask(RESPONSES, stream=True), BackendReply(raw), path=RESPONSES)

    assert answer(stream("{}")).raw == stream("{}")
    masked = answer(stream(f'{{"to": "{EMAIL}"}}'))
    assert [(one.id, one.arguments) for one in masked.tool_calls] == [("c", '{"to": "<EMAIL>"}')]
    assert (b"fc_gw" in masked.raw, EMAIL.encode() in masked.raw) == (False, False)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("text", "kept"), [(f"To {EMAIL}", "To <EMAIL>"), ("blue", "blue"), ("so blue", "so blue")])
def test_held_text_of_a_custom_call_stays_in_that_call(guards, stream, text, kept):
    made = {"index": 0, "id": "c", "type": "custom", "custom": {"name": "f", "input": "" if stream else text}}
    pieces = [{"tool_calls": [made]}, {"tool_calls": [{"index": 0, "custom": {"input": text}}]}]
    whole = {"choices": [{"message": {"tool_calls": [made]}, "finish_reason": "tool_calls"}]}
    reply = BackendReply(sse(*map(chunk, pieces), chunk({}, "tool_calls")) if stream else whole)
    result = guards.send(ask(CHAT, stream=stream), reply)
    assert [(one.name, one.arguments) for one in result.tool_calls] == [("f", kept)]
    assert b'"function"' not in result.raw


@pytest.mark.parametrize("path", [MESSAGES, RESPONSES])
def test_a_servers_state_in_the_middle_of_a_text_does_not_cut_it_up(harness, path):
    gateway = harness(translate(backend_config(options={"apis": ["chat"]}), before=GUARDS))
    chunks = [chunk({"content": EMAIL[:4]}), chunk({"content": EMAIL[4:], "reasoning_opaque": "c2ln"}, "stop")]
    result = gateway.send(ask(path, stream=True), BackendReply(sse(*chunks)), path=path)
    assert (result.text, b"backend.b:" in result.raw) == ("<EMAIL>", True)

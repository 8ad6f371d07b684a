"""What is particular to the Responses API: its closing events repeat the text."""

import json

import openai
import pytest

from payload_processor import Completed, TextDelta, ToolCallDelta, Usage
from payload_processor.api.limits import Limits
from payload_processor.dialects import dialect_for
from payload_processor.dialects.common.base import join
from payload_processor.testing import BackendReply
from tests.dialects import hooks
from tests.dialects.clients import RESPONSES, events_of, read, wire
from tests.dialects.samples import RESPONSE, logprobs
from tests.support import chat

DIALECT = dialect_for("POST", RESPONSES)
EVENTS = events_of(join(DIALECT.restream(RESPONSE)))
MASKED = json.loads(json.dumps(RESPONSE).replace("secret", "[masked]"))
MASKED["output"][4]["content"][0]["logprobs"] = []
WHOLE_BODY = {"plugins": [{"type": "tests.support.plugins:UpperBody"}]}


def said(*deltas):
    return events_of(BackendReply.saying(*deltas, path=RESPONSES).raw)


def numbered(events):
    return wire(*({**event, "sequence_number": number} for number, event in enumerate(events)))


def test_unknown_fields_and_items_survive_a_trip_through_a_stream(through):
    assert DIALECT.open_stream(wire(*EVENTS), Limits())[0] == RESPONSE
    assert read(RESPONSES, wire(*EVENTS)).text == "a secret"
    assert through(RESPONSES, wire(*EVENTS)).raw == wire(*EVENTS)
    assert through.seen[-1] == Completed({0: "tool_calls"}, Usage(5, 8, 2), "completed")


def test_no_event_repeats_what_a_hook_took_out(through):
    assert through(RESPONSES, RESPONSE, hooks.mask).body == MASKED
    raw = through(RESPONSES, wire(*EVENTS), hooks.mask).raw
    assert b"secret" not in raw
    assert b"115,101,99" not in raw.replace(b" ", b"")
    assert events_of(raw)[-1]["response"] == MASKED
    assert [event["item"] for event in events_of(raw) if event["type"].endswith("item.done")] == MASKED["output"]
    assert read(RESPONSES, raw).text == "a [masked]"


def test_an_edit_of_the_whole_reply_drops_its_logprobs(harness):
    for reply in (RESPONSE, wire(*EVENTS)):
        assert b"secret" not in harness(WHOLE_BODY).send(chat(), BackendReply(reply), path=RESPONSES).raw


@pytest.mark.parametrize(
    "missing",
    [
        (".delta",),
        (".delta", "text.done", "arguments.done"),
        (".delta", "text.done", "part.done", "part.added"),
        (".delta", ".done", ".added"),
    ],
)
def test_text_that_is_only_in_closing_events_reaches_hooks_once(through, missing):
    events = said("a secret", ToolCallDelta('{"x":"secret"}', 0, 0, "c1", "f"))
    raw = numbered(event for event in events if not event["type"].endswith(missing))
    assert through(RESPONSES, raw).raw == raw
    assert [event.text for event in through.seen if isinstance(event, TextDelta)] == ["a secret"]
    edited = through(RESPONSES, raw, hooks.mask).raw
    assert b"secret" not in edited
    seen = read(RESPONSES, edited)
    assert (seen.text, seen.calls) == ("a [masked]", [("c1", "f", {"x": "[masked]"})])
    assert b'"c1"' not in through(RESPONSES, raw, hooks.drop_calls_to("f")).raw


def test_a_closing_event_that_goes_on_from_the_deltas_completes_a_match(through):
    raw = numbered(event for event in said("a sec", "ret") if event.get("delta") != "ret")
    assert read(RESPONSES, through(RESPONSES, raw, hooks.mask).raw).text == "a [masked]"


def test_any_one_event_that_says_something_else_is_seen_by_both_kinds_of_hook(through, harness):
    events, whole = said("fine"), harness(WHOLE_BODY)
    places = [position for position, event in enumerate(events) if "fine" in json.dumps(event)]
    assert len(places) == 5
    for position in places:
        changed = json.loads(json.dumps(events[position]).replace("fine", "forbidden secret"))
        raw = wire(*events[:position], changed, *events[position + 1 :])
        assert through(RESPONSES, raw).raw == raw
        assert b"secret" not in through(RESPONSES, raw, hooks.mask).raw
        assert whole.send(chat(), BackendReply(raw), path=RESPONSES).status == 403


def test_a_last_event_with_other_positions_or_no_output_is_understood(through):
    *events, last = said("a secret", ToolCallDelta("{}", 0, 0, "c1", "f"))
    moved = [{"id": "rs", "type": "reasoning", "summary": []}, *last["response"]["output"]]
    for output in (moved, []):
        raw = wire(*events, {**last, "response": {**last["response"], "output": output}})
        assert through(RESPONSES, raw).raw == raw
        assert b"secret" not in through(RESPONSES, raw, hooks.mask).raw
        assert b'"c1"' not in through(RESPONSES, raw, hooks.drop_calls_to("f")).raw
    assert DIALECT.open_stream(raw, Limits())[0] == last["response"]


def test_logprobs_leave_only_with_the_text_that_they_describe(through):
    events = said("a", "b", "c")
    for event, tokens in zip([one for one in events if "delta" in one], ("a", "bc", "c"), strict=True):
        event["logprobs"] = logprobs(*tokens)
    deltas = [event for event in events_of(through(RESPONSES, wire(*events)).raw) if "delta" in event]
    assert [event["logprobs"] for event in deltas] == [logprobs("a"), [], logprobs("c")]


@pytest.mark.parametrize(
    "failure",
    [
        {"type": "error", "code": "server_error", "message": "Broke.", "param": None},
        {"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Broke."}}},
    ],
)
def test_the_backends_failure_makes_the_sdk_raise(through, failure):
    result = through(RESPONSES, wire(*said("Hi")[:5], failure))
    assert (result.text, result.outcome.kind) == ("Hi", "failed")
    with pytest.raises(openai.APIError, match="Broke") as raised:
        read(RESPONSES, result.raw)
    assert raised.value.code == "server_error"


def test_a_queued_background_response_passes(through):
    queued = {**RESPONSE, "status": "queued", "output": [], "output_text": "", "usage": None}
    assert through(RESPONSES, queued, hooks.before(Completed, TextDelta(""))).body == queued


def test_kept_text_is_bounded_and_none_is_kept_for_hooks_that_only_watch(harness):
    reply, limits = BackendReply.saying(*["x" * 100] * 50, path=RESPONSES), Limits(max_stream_state_bytes=3000)
    editing, watching = (
        harness({"plugins": [{"type": f"tests.support.plugins:{name}"}]}, limits=limits).send(
            chat(), reply, path=RESPONSES
        )
        for name in ("RecordEvents", "ObserveEvents")
    )
    assert "--max-stream-state-bytes" in editing.error
    assert watching.raw == reply.raw

"""What is particular to Anthropic's Messages API."""

import json

import anthropic
import pytest

from payload_processor import (
    Completed,
    Opaque,
    ReasoningDelta,
    Reject,
    Signature,
    Started,
    TextDelta,
    ToolCallDelta,
    Usage,
)
from payload_processor.api.limits import Limits
from payload_processor.dialects import dialect_for
from payload_processor.dialects.common.base import join
from payload_processor.streaming import EventDecoder, MessagesNormaliser, StreamError, unpack_call_id
from payload_processor.testing import BackendReply
from tests.dialects import hooks
from tests.dialects.clients import MESSAGES, assert_blocks_follow_one_another, events_of, read, wire
from tests.dialects.samples import MESSAGE
from tests.support import chat

DIALECT = dialect_for("POST", MESSAGES)
MASKED = json.loads(json.dumps(MESSAGE).replace("secret", "[masked]"))
STREAM = wire(*events_of(join(DIALECT.restream(MESSAGE))))
START = {"type": "message_start", "message": {**MESSAGE, "content": [], "stop_reason": None}}
STOP = {"type": "message_stop"}
WHOLE_BODY = {"plugins": [{"type": "tests.support.plugins:UpperBody"}]}


def block(index, content, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": content}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": index}


def ending(reason="end_turn", **usage):
    return {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 8, **usage}}, STOP


def assembled(raw):
    return DIALECT.open_stream(raw, Limits())[0]


def written(*events, limits=None):
    return join(DIALECT.writer(limits=limits or Limits()).write([Started("m"), *events]))


def test_unknown_fields_and_blocks_survive_a_trip_through_a_stream():
    assert json.dumps(assembled(STREAM)) == json.dumps(MESSAGE)
    assert [one.type for one in read(MESSAGES, STREAM).reply.content] == [one["type"] for one in MESSAGE["content"]]


def test_event_hooks_see_and_edit_every_text_that_the_whole_reply_shows(through):
    assert sum("secret" in text.value for text in DIALECT.reply_texts(MESSAGE)) == json.dumps(MESSAGE).count("secret")
    assert through(MESSAGES, STREAM).raw == STREAM
    assert through(MESSAGES, MESSAGE, hooks.mask).body == MASKED
    result = through(MESSAGES, STREAM, hooks.mask)
    assert assembled(result.raw) == MASKED
    assert result.text == "a [masked] answer"
    assert_blocks_follow_one_another(result.raw)


@pytest.mark.parametrize("in_message_start", [True, False])
def test_blocks_that_arrive_whole_are_seen_too(through, in_message_start):
    if in_message_start:
        raw = wire({"type": "message_start", "message": MESSAGE}, STOP)
    else:
        blocks = [event for index, content in enumerate(MESSAGE["content"]) for event in block(index, content)]
        raw = wire(START, *blocks, *ending("tool_use"))
    assert through(MESSAGES, raw).raw == raw
    edited = through(MESSAGES, raw, hooks.mask).raw
    assert assembled(edited) == MASKED
    assert read(MESSAGES, edited).calls == [("toolu_1", "f", {"x": "[masked]"}), ("toolu_2", "g", {})]


def test_an_unknown_delta_is_seen_and_an_edited_one_keeps_its_unknown_fields(through):
    compaction = block(0, {"type": "compaction", "content": None}, {"type": "compaction_delta", "content": "so far"})
    text = block(1, {"type": "text", "text": ""}, {"type": "text_delta", "text": "hi", "vendor": 1})
    raw = through(MESSAGES, wire(START, *compaction, *text, *ending()), hooks.upper).raw
    assert assembled(raw)["content"] == [{"type": "compaction", "content": "SO FAR"}, {"type": "text", "text": "HI"}]
    assert b'"text":"HI","vendor":1' in raw


def test_dropping_opaque_events_and_signatures_drops_their_blocks_and_renumbers_the_rest(through):
    raw = through(MESSAGES, STREAM, lambda state, event: [] if isinstance(event, Opaque | Signature) else None).raw
    assert_blocks_follow_one_another(raw)
    content = assembled(raw)["content"]
    assert [one["type"] for one in content] == ["thinking", "server_tool_use", "text", "tool_use", "tool_use"]
    assert (content[0]["signature"], content[2]["citations"]) == ("", [])


def test_a_call_does_not_stop_before_a_hook_has_released_its_arguments(through):
    events = events_of(through(MESSAGES, STREAM, hooks.release_at_completed).raw)
    assert [event["type"] for event in events if event.get("index") == 6][-2:] == [
        "content_block_delta",
        "content_block_stop",
    ]


def test_a_ping_does_not_wait_behind_a_stop(through):
    first = wire(START, *block(0, {"type": "text", "text": "a"}), {"type": "ping"})
    assert through(MESSAGES, first + wire(*ending()), cuts=[len(first)]).pieces[0] == first


def test_usage_is_cumulative_and_known_from_the_start():
    decoder = EventDecoder(MessagesNormaliser())
    counts = {"input_tokens": 5, "cache_read_input_tokens": 100, "output_tokens": 1}
    list(decoder.feed(wire({**START, "message": {**START["message"], "usage": counts}})))
    assert decoder.normaliser.usage == Usage(105, 1, 100)
    [end] = decoder.feed(wire(*ending(input_tokens=5, cache_read_input_tokens=None)))
    assert (end.usage, end.finish_reason, end.provider_reason) == (Usage(105, 8, 100), "stop", "end_turn")


def test_usage_that_comes_last_reaches_the_sdk_without_its_cached_tokens():
    usage = read(MESSAGES, written(TextDelta("a"), Completed({0: "stop"}, Usage(110, 8, 100, 3, 2)))).reply.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.cache_creation_input_tokens) == (7, 100, 3)
    assert (usage.output_tokens, usage.output_tokens_details.thinking_tokens) == (8, 2)


def test_zeros_that_stand_for_unknown_usage_are_not_counted(through):
    assert through(MESSAGES, written(TextDelta("a"), Completed({0: "stop"}))).usage is None


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        (Completed({0: "stop"}, None, "STOP"), ("end_turn", None)),
        (Completed({0: "stop"}, None, "stop", "###"), ("stop_sequence", "###")),
        (Completed({0: "length"}, None, "model_context_window_exceeded"), ("model_context_window_exceeded", None)),
        (Completed({0: "content_filter"}), ("refusal", None)),
        (Completed(), (None, None)),
    ],
)
def test_stop_reasons(end, expected):
    reply = read(MESSAGES, written(end)).reply
    assert (reply.stop_reason, reply.stop_sequence) == expected


def test_signatures_are_written_where_a_client_sends_them_back():
    raw = written(
        *(ReasoningDelta("a"), Signature("s1"), ReasoningDelta("b"), Signature("s2")),
        *(Signature("sealed", part=1, redacted=True), Signature("s3", part=2)),
        *(Signature("c2/n=", ToolCallDelta), ToolCallDelta("", id="functions.f:0"), ToolCallDelta("{}", name="f")),
        *(TextDelta("another choice", choice=1), Completed({0: "stop"})),
    )
    assert_blocks_follow_one_another(raw)
    *thoughts, call = assembled(raw)["content"]
    assert [list(one.values())[1:] for one in thoughts] == [["a", "s1"], ["b", "s2"], ["sealed"], ["", "s3"]]
    assert (call["name"], unpack_call_id(call["id"])) == ("f", ("functions.f:0", "c2/n="))


def test_a_call_streams_as_soon_as_the_one_before_it_is_whole():
    first = [ToolCallDelta('{"a":"}\\', 0, 0, "c1", "f"), ToolCallDelta('"}', 0)]
    second = ToolCallDelta("{", 1, 0, "c2", "g")
    assert b'"c2"' not in written(*first, second)
    assert b"c2" in written(*first, ToolCallDelta('"}', 0), second)


def test_what_waits_behind_an_unfinished_call_is_bounded():
    with pytest.raises(StreamError, match="max-stream-state-bytes"):
        written(ToolCallDelta("{", name="f"), *[TextDelta("x")] * 99, limits=Limits(max_stream_state_bytes=999))


def test_broken_arguments_are_shown_to_hooks_but_never_offered_as_a_call(harness):
    call = ToolCallDelta('{"x":"forbidden', name="f")
    cut = BackendReply(written(call, Completed({0: "length"})))
    assert harness(WHOLE_BODY).send(chat(), cut, path=MESSAGES).status == 403
    assert (
        DIALECT.assemble(DIALECT.writer().write([Started("m"), call, Completed({0: "length"})]))["content"][0]["input"]
        == {}
    )
    with pytest.raises(StreamError, match="not a JSON object"):
        DIALECT.assemble(DIALECT.writer().write([Started("m"), call, Completed({0: "stop"})]))


def test_an_error_event_keeps_its_type_and_what_came_before(through):
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}}
    raw = wire(START, *block(0, {"type": "text", "text": "Hi"}), error)
    result = through(MESSAGES, raw)
    assert (result.text, events_of(result.raw), result.outcome.kind) == ("Hi", events_of(raw), "failed")
    with pytest.raises(anthropic.APIStatusError) as raised:
        read(MESSAGES, result.raw)
    assert raised.value.type == "overloaded_error"
    assert through(MESSAGES, wire(error)).status == 529


def test_an_event_that_only_its_name_identifies_is_refused(through):
    hidden = b'event: content_block_delta\ndata: {"index":0,"delta":{"type":"text_delta","text":"unseen"}}\n\n'
    result = through(MESSAGES, wire(START, *block(0, {"type": "text", "text": ""})) + hidden + wire(*ending()))
    assert b"unseen" not in result.raw
    assert "no type" in result.error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (Reject(403, "No."), "permission_error"),
        (Reject(401, "No.", type="invalid_request_error"), "authentication_error"),
        (Reject(429, "No.", type="RESOURCE_EXHAUSTED"), "rate_limit_error"),
        (Reject(413, "No."), "request_too_large"),
        (Reject(422, "No."), "invalid_request_error"),
        (Reject(502, "No.", type="server_error"), "api_error"),
        (Reject(502, "No.", type="overloaded_error"), "overloaded_error"),
    ],
)
@pytest.mark.parametrize("path", [MESSAGES, f"{MESSAGES}/count_tokens"])
def test_errors_have_one_of_anthropics_types(path, error, expected):
    assert dialect_for("POST", path).error_body(error) == {
        "type": "error",
        "error": {"type": expected, "message": "No."},
    }

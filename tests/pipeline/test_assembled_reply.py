"""`wants_reply`."""

import pytest

from payload_processor import ReasoningDelta, ToolCallDelta
from payload_processor.streaming import Limits
from payload_processor.testing import BackendReply
from tests.support import chat


class WantsReply:
    wants_reply = True

    def on_finish(self, state, outcome):
        pass


def config(*others):
    return {
        "plugins": [*({"type": f"tests.support.plugins:{name}"} for name in others), {"type": f"{__name__}:WantsReply"}]
    }


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/responses"])
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("editor", [(), ("UpperEvents",), ("UpperBody",)])
def test_it_is_what_the_client_got_wherever_the_plugin_is_listed(harness, path, stream, editor):
    parts = ReasoningDelta("Hm"), "Hel", "lo", ToolCallDelta('{"1":2}', 1, id="c", name="f")
    reply = BackendReply.saying(*parts, stream=stream, path=path)
    result = harness(config(*editor)).send(chat(stream=stream), reply, path=path, cuts=range(0, 9000, 50))
    assert result.outcome.reply == result.reply
    assert result.outcome.reply.text == ("HELLO" if editor else "Hello")
    assert editor or result.raw == reply.raw


def test_a_reply_that_ends_early_is_there_as_far_as_it_came(harness):
    gateway, reply = harness(config("DenyEvents")), BackendReply.saying("It is ", "forbidden")
    rejected = gateway.send(chat(stream=True), reply).outcome
    aborted = gateway.send(chat(stream=True), reply, abort_after=reply.raw.index(b"forbidden")).outcome
    assert [(end.kind, end.reply.text) for end in (rejected, aborted)] == [
        ("rejected", "It is "),
        ("aborted", "It is "),
    ]


def test_there_is_none_for_an_error_or_past_the_limit(harness):
    gateway = harness(config("DenyEvents"))
    assert gateway.send(chat(), BackendReply({"error": {}}, 500)).outcome.reply is None
    assert gateway.send(chat(), BackendReply.saying("forbidden", stream=False)).outcome.reply is None
    gateway = harness(config(), limits=Limits(max_stream_state_bytes=100))
    long = gateway.send(chat(stream=True), BackendReply.saying(*["word "] * 50))
    assert (long.text, long.outcome.kind, long.outcome.reply) == ("word " * 50, "completed", None)

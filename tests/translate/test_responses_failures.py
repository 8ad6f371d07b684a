"""How a Responses stream ends when it fails, translated or passed through. Codex reads only `response.failed`."""

import openai
import pytest

from payload_processor import ToolCallDelta
from payload_processor.testing import BackendReply, Harness
from tests.dialects.clients import CHAT, RESPONSES, events_of, read, wire
from tests.translate.backends import backend_config, sse, translate

GUARD = {"type": "deny-content", "parameters": {"phrases": ["bluebird"]}}
WATCHER = {"type": "token-usage"}
SETUPS = {
    "translated": lambda plugin: translate(backend_config(options={"apis": ["chat"]}), before=[plugin]),
    "passed through": lambda plugin: translate(backend_config(), before=[plugin]),
    "without translate": lambda plugin: {"plugins": [GUARD]},  # with only a watcher, bytes go on unchecked
}


@pytest.fixture(scope="module", params=SETUPS)
def setup(request):
    return request.param


@pytest.fixture(scope="module")
def send(setup):
    with Harness(SETUPS[setup](GUARD)) as guarded, Harness(SETUPS[setup](WATCHER)) as watched:

        def send(raw, *, guard=False, cuts=()):
            body = {"model": "m", "input": "Hi", "stream": True, "tools": [{"type": "custom", "name": "patch"}]}
            return (guarded if guard else watched).send(body, BackendReply(raw), path=RESPONSES, cuts=cuts)

        yield send


def said(setup, *deltas):
    return BackendReply.saying(*deltas, path=CHAT if setup == "translated" else RESPONSES).raw


def up_to(raw, words):
    """The frames before the one that holds these words."""
    return raw[: raw.rindex(b"\n\n", 0, raw.index(words)) + 2]


def failure_of(result):
    events = events_of(result.raw)
    *_, error, failed = events
    assert (error["type"], failed["type"], failed["response"]["status"]) == ("error", "response.failed", "failed")
    assert [event["type"] for event in events].count("response.failed") == 1
    assert failed["response"]["id"] == events[0]["response"]["id"]
    with pytest.raises(openai.APIError) as raised:
        read(RESPONSES, result.raw)  # which also checks the sequence numbers
    assert raised.value.message == failed["response"]["error"]["message"]
    return failed["response"]["error"]


@pytest.mark.parametrize("size", [11, 100_000], ids=["pieces", "whole"])
@pytest.mark.parametrize(
    "deltas",
    [["Fine so far. The ", "blue", "bird."], [ToolCallDelta('{"input":"bluebird"}', id="c", name="patch")]],
    ids=["text", "call"],
)
def test_a_guards_refusal_is_not_worth_another_try(send, setup, deltas, size):
    raw = said(setup, *deltas)
    result = send(raw, guard=True, cuts=range(size, len(raw), size))
    assert failure_of(result)["code"] == "invalid_prompt"
    assert events_of(result.raw)[-2]["code"] == "content_denied"
    assert b"bird" not in result.raw


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("tail", [b"", b'data: {"half', b"data: {not json}\n\n"], ids=["cut", "mid-frame", "garbled"])
def test_a_broken_stream_is_worth_another_try(send, setup, guard, tail):
    result = send(up_to(said(setup, "One. ", "Two."), b"Two.") + tail, guard=guard)
    assert failure_of(result)["code"] == "server_error"


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("code", ["context_length_exceeded", "rate_limit_exceeded", "server_error"])
def test_the_backends_own_failure_keeps_its_code(send, setup, guard, code):
    error = {"code": code, "message": "Broke."}
    failed = {"type": "response.failed", "response": {"error": error}}
    ending = sse({"error": error}).encode() if setup == "translated" else wire(failed)
    assert failure_of(send(up_to(said(setup, "One. ", "Two."), b"Two.") + ending, guard=guard)) == error

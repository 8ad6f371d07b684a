"""A key in one of AWS's event streams is not saved, and what is saved can still be read."""

import json
from base64 import b64decode, b64encode

import pytest
from botocore.eventstream import EventStreamBuffer

from payload_processor.testing import BackendReply
from tests.capture.day import Day
from tests.capture.support import CLEAN, KEY, SAID, cut
from tests.support import chat
from tests.support.backend import Script
from tests.support.gateway import Gateway
from tests.translate.clouds import EVENT_STREAM, bedrock_reply, binary_frame, delta, event, one_backend, string_headers

INVOKE = "/model/m/invoke-with-response-stream"
FAMILIES = {
    "claude": lambda text: {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
    "claude-2": lambda text: {"completion": text},
    "llama": lambda text: {"generation": text},
    "titan": lambda text: {"index": 0, "outputText": text},
}


def invoked(events):
    return b"".join(event("chunk", bytes=b64encode(json.dumps(it).encode()).decode(), p="abc") for it in events)


def messages_in(body):
    """As botocore reads them, which checks each frame's lengths and checksums."""
    buffer = EventStreamBuffer()
    buffer.add_data(body)
    return list(buffer)


def events_in(body):
    return [json.loads(b64decode(json.loads(message.payload)["bytes"])) for message in messages_in(body)]


@pytest.fixture
def saved_stream(saved):
    def save(body):
        result, captured = saved(BackendReply(body, headers=EVENT_STREAM), path=INVOKE)
        assert result.raw == body
        assert captured.response.body == captured.attempts[0].reply.body
        return captured.response.body

    return save


@pytest.mark.parametrize("pieces", [[SAID], cut(SAID, 0)], ids=["whole", "in-pieces"])
@pytest.mark.parametrize("family", FAMILIES)
def test_events_in_base64_lose_the_key(saved_stream, family, pieces):
    events = events_in(saved_stream(invoked(map(FAMILIES[family], pieces))))
    texts = [list(it.get("delta", it).values())[-1] for it in events]
    assert ("".join(texts), len(events)) == (CLEAN, len(pieces))
    assert events == list(map(FAMILIES[family], texts))


def test_tokens_in_base64_go_with_the_key(saved_stream):
    body = saved_stream(invoked([{"generation": SAID, "token_ids": [4242]}]))
    assert events_in(body) == [{"generation": CLEAN, "token_ids": []}]


def test_a_stream_without_a_key_is_saved_as_it_came(saved_stream):
    body = invoked({"generation": piece, "token_ids": [4242]} for piece in cut(SAID.swapcase(), 0))[:-20]
    assert saved_stream(body) == body


@pytest.mark.parametrize("missing", range(19, 23))
def test_a_frame_that_was_cut_short_loses_the_key(saved_stream, missing):
    body = saved_stream(invoked([{"generation": SAID, "stop_reason": "stop"}])[:-missing])
    assert b64decode(body.rpartition(b'"bytes": "')[2]).startswith(b'{"generation": "%b"' % CLEAN.encode())


def test_parts_that_are_cut_anywhere_lose_the_key(saved_stream):
    """SageMaker's parts are pieces of the model server's own stream."""
    stream = "".join(f"data: {json.dumps({'text': piece})}\n\n" for piece in cut(SAID, 0))
    headers = string_headers({":event-type": "PayloadPart"})
    body = saved_stream(b"".join(binary_frame(headers, part.encode()) for part in cut(stream, 1)))
    lines = b"".join(message.payload for message in messages_in(body)).split(b"data: ")[1:]
    assert "".join(json.loads(line)["text"] for line in lines) == CLEAN


def test_an_error_in_a_frames_headers_loses_the_key(saved_stream):
    error = binary_frame(string_headers({":message-type": "error", ":error-message": SAID}))
    body = saved_stream(delta(0, text="Hi") + error)
    assert CLEAN.encode() in body
    assert KEY.encode() not in body


def test_a_converse_stream_that_had_a_key_replays_as_it_was(backend, tmp_path, capsys):
    reply = bedrock_reply([{"text": SAID}], stream=True)
    backend.script = lambda _: Script.of(reply, 100)
    config = one_backend("bedrock", url=backend.url, apiKey=KEY)
    config["plugins"].insert(0, {"type": "capture", "parameters": {"dir": "captures"}})
    flags = [f"--state-dir={tmp_path / 'state'}"]
    gateway = Gateway(tmp_path, config, transport="direct", upstream=backend.url, flags=flags)
    try:
        response = gateway.http.post("/v1/chat/completions", json=chat(stream=True))
    finally:
        gateway.stop()
    assert SAID in response.text
    day = Day(tmp_path, {}, {"echo": response}, backend.requests)
    assert day.replay(gateway.config_file) == 0, capsys.readouterr().out
    payloads = [json.loads(message.payload) for message in messages_in(day.captured("echo").attempts[0].reply.body)]
    assert payloads[1]["delta"] == {"text": CLEAN}

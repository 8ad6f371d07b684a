"""Frames written by hand: those that h2 would refuse to send, and draining, which it cannot follow."""

import hpack
import pytest
from hyperframe.frame import DataFrame, GoAwayFrame, PingFrame, RstStreamFrame

from payload_processor.server.transports.direct import frames as f
from payload_processor.server.transports.direct.frames import ErrorCode, frame
from tests.direct.wire import OPENING, Server, call_headers, frames_in, message

BLOCK = hpack.Encoder().encode(call_headers())


def call(stream, body=None):
    opening = frame(f.HEADERS, f.END_HEADERS, stream, BLOCK)
    return opening if body is None else opening + frame(f.DATA, 0, stream, message(body))


def setting(name, value):
    return frame(f.SETTINGS, 0, 0, f.SETTING.pack(name, value))


def answer(server, data, kind):
    server.feed(data)
    server.settle()
    return [sent for sent in frames_in(server.take()) if isinstance(sent, kind)]


@pytest.fixture
def server(loop):
    server = Server(loop)
    server.feed(OPENING + call(1))
    yield server
    server.disconnect()


FATAL = {
    ErrorCode.PROTOCOL_ERROR: {
        "data on stream 0": frame(f.DATA, 0, 0),
        "data on an idle stream": frame(f.DATA, 0, 3),
        "reset of an idle stream": f.reset(3, ErrorCode.NO_ERROR),
        "even stream": call(2),
        "ping on a stream": frame(f.PING, 0, 1, bytes(8)),
        "push": frame(f.PUSH_PROMISE, f.END_HEADERS, 1, bytes(4)),
        "padding too long": frame(f.DATA, f.PADDED, 1, b"\2x"),
        "padding with no length": frame(f.HEADERS, f.PADDED, 3),
        "stray continuation": frame(f.CONTINUATION, f.END_HEADERS, 1),
        "data inside a block": frame(f.HEADERS, 0, 3, BLOCK) + frame(f.DATA, 0, 1, message(b"hi")),
        "continuation of another stream": frame(f.HEADERS, 0, 3) + frame(f.CONTINUATION, 0, 5),
        "window grown by 0": f.window_update(0, 0),
        "frame size too small": setting(f.MAX_FRAME_SIZE, 1),
        "push setting": setting(f.ENABLE_PUSH, 2),
        "stream that depends on itself": frame(f.PRIORITY, 0, 1, (1).to_bytes(4) + b"\0"),
    },
    ErrorCode.FRAME_SIZE_ERROR: {
        "huge frame, from its head alone": f.HEAD.pack((f.MAX_FRAME_BYTES + 1) << 8, 0, 1),
        "short goaway": frame(f.GOAWAY, 0, 0, b"x"),
        "short ping": frame(f.PING, 0, 0, b"x"),
        "short setting": frame(f.SETTINGS, 0, 0, b"x"),
        "settings ack with content": frame(f.SETTINGS, f.ACK, 0, bytes(6)),
        "short priority": frame(f.HEADERS, f.HAS_PRIORITY, 3, b"x"),
    },
    ErrorCode.FLOW_CONTROL_ERROR: {
        "connection window overflows": f.window_update(0, f.MAX_31_BITS),
        "initial window too large": setting(f.INITIAL_WINDOW_SIZE, 2**31),
        "setting overflows a window": f.window_update(1, 1) + setting(f.INITIAL_WINDOW_SIZE, f.MAX_31_BITS),
    },
    ErrorCode.COMPRESSION_ERROR: {
        "index past the table": frame(f.HEADERS, f.END_HEADERS, 3, b"\xfe"),
        "endless integer": frame(f.HEADERS, f.END_HEADERS, 3, b"\xff" * 9000 + b"\0"),
    },
    ErrorCode.ENHANCE_YOUR_CALM: {
        "endless block": frame(f.HEADERS, 0, 3) + frame(f.CONTINUATION, 0, 3, bytes(9000)) * 8,
        "block that inflates": frame(f.HEADERS, f.END_HEADERS, 3, b"\xbe" * 9000),
    },
}


@pytest.mark.parametrize(
    ("code", "data"), [pytest.param(code, data, id=name) for code in FATAL for name, data in FATAL[code].items()]
)
def test_a_broken_connection_is_told_why_and_closed(server, code, data):
    (goaway,) = answer(server, data, GoAwayFrame)
    assert (goaway.error_code, goaway.last_stream_id, server.socket.ended) == (code, 1, True)
    assert answer(server, call(7, b"late"), object) == []
    assert [handler.seen for handler in server.handlers] == [["closed"]]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"GET / HTTP/1.1\r\n", b"not HTTP/2"),
        (b"\x16\x03\x01", b"speaks TLS"),
        (f.PREFACE + call(1), b"where one of type 4 must"),
    ],
)
def test_a_wrong_opening_is_named(loop, data, reason):
    (goaway,) = answer(Server(loop), data, GoAwayFrame)
    assert reason in goaway.additional_data


WAITING = frame(f.DATA, 0, 1, message(b"wait"))


@pytest.mark.parametrize(
    ("code", "data"),
    [
        (ErrorCode.FLOW_CONTROL_ERROR, WAITING + frame(f.DATA, 0, 1, bytes(f.STREAM_WINDOW_BYTES))),
        (ErrorCode.FLOW_CONTROL_ERROR, f.window_update(1, f.MAX_31_BITS)),
        (ErrorCode.PROTOCOL_ERROR, f.window_update(1, 0)),
        (ErrorCode.PROTOCOL_ERROR, call(1)),
        (ErrorCode.STREAM_CLOSED, WAITING + frame(f.DATA, f.END_STREAM, 1) * 2),
    ],
    ids=["past the window", "window overflows", "window grown by 0", "headers twice", "data after the end"],
)
def test_a_broken_stream_is_reset_alone(server, code, data):
    reset, reply = answer(server, data + call(3, b"hi"), RstStreamFrame | DataFrame)
    assert (reset.stream_id, reset.error_code, reply.stream_id, reply.data) == (1, code, 3, message(b"hi"))
    assert server.handlers[0].seen[-1] == "closed"


def headers(stream, fields, flags=0):
    block = hpack.Encoder().encode([hpack.NeverIndexedHeaderTuple(*field) for field in fields])
    return frame(f.HEADERS, f.END_HEADERS | flags, stream, block)


GOOD = call_headers()
MALFORMED = {
    "upper case": [*GOOD, ("X-Name", "v")],
    "space in a name": [*GOOD, ("x name", "v")],
    "colon in a name": [*GOOD, ("x:name", "v")],
    "empty name": [*GOOD, ("", "v")],
    "line feed in a value": [*GOOD, ("x", "a\nb")],
    "NUL in a value": [*GOOD, ("x", "a\0b")],
    "space round a value": [*GOOD, ("x", "a ")],
    "unknown pseudo-header": [(":other", "v"), *GOOD],
    "a response's pseudo-header": [(":status", "200"), *GOOD],
    "late pseudo-header": [*GOOD[1:], GOOD[0]],
    "repeated pseudo-header": [GOOD[0], *GOOD],
    "no scheme": [field for field in GOOD if field[0] != ":scheme"],
    "empty path": call_headers(path=""),
    "CONNECT with a path": call_headers(method="CONNECT"),
    "connection header": [*GOOD, ("connection", "close")],
    "te other than trailers": [*GOOD, ("te", "gzip")],
    "length that is no number": [*GOOD, ("content-length", "-1")],
    "two lengths": [*GOOD, ("content-length", "7"), ("content-length", "8")],
}


@pytest.mark.parametrize("fields", MALFORMED.values(), ids=MALFORMED)
def test_malformed_headers_reset_their_stream_before_any_handler_is_made(server, fields):
    reset, reply = answer(server, headers(3, fields) + call(5, b"hi"), RstStreamFrame | DataFrame)
    assert (reset.stream_id, reset.error_code, reply.stream_id) == (3, ErrorCode.PROTOCOL_ERROR, 5)
    assert len(server.handlers) == 2


@pytest.mark.parametrize(
    ("length", "trailers", "refused"),
    [("7", [], False), ("6", [], True), ("8", [], True), ("7", [(":path", "/")], True), ("7", [("X", "v")], True)],
)
def test_a_body_must_have_its_declared_length_and_trailers_must_be_well_formed(server, length, trailers, refused):
    sent = headers(3, [*GOOD, ("content-length", length)]) + frame(f.DATA, 0, 3, message(b"hi"))
    resets = answer(server, sent + headers(3, trailers, f.END_STREAM), RstStreamFrame)
    assert [reset.error_code for reset in resets] == [ErrorCode.PROTOCOL_ERROR] * refused


@pytest.mark.parametrize("late", [frame(f.DATA, 0, 3), call(3)], ids=["data", "headers"])
@pytest.mark.parametrize(
    ("closing", "kind", "code"),
    [
        (call(3) + f.reset(3, ErrorCode.NO_ERROR), RstStreamFrame, ErrorCode.STREAM_CLOSED),
        (call(3) + frame(f.DATA, f.END_STREAM, 3), GoAwayFrame, ErrorCode.STREAM_CLOSED),
        (call(5), GoAwayFrame, ErrorCode.PROTOCOL_ERROR),
    ],
    ids=["reset", "ended", "skipped"],
)
def test_a_frame_on_a_stream_that_the_peer_itself_closed_is_refused_once(server, closing, kind, code, late):
    harmless = f.window_update(3, 1) + frame(f.PRIORITY, 0, 3, bytes(5))
    assert answer(server, closing + harmless, RstStreamFrame | GoAwayFrame) == []
    (refusal,) = answer(server, late * 2, RstStreamFrame | GoAwayFrame)
    assert (type(refusal), refusal.error_code) == (kind, code)


def test_frames_that_cross_a_reset_and_unknown_ones_are_ignored(server):
    late = call(1, b"late") + f.window_update(1, 5) + f.reset(1, ErrorCode.NO_ERROR) + frame(99, 0xFF, 9, b"new")
    replies = answer(server, frame(f.DATA, 0, 1, message(b"last")) + late + call(3, b"hi"), DataFrame)
    assert [reply.data for reply in replies] == [message(b"last"), message(b"hi")]


def test_a_window_that_a_setting_made_negative_must_be_paid_back(server):
    answer(server, frame(f.DATA, 0, 1, message(bytes(95))) + setting(f.INITIAL_WINDOW_SIZE, 0), DataFrame)
    assert answer(server, frame(f.DATA, 0, 1, message(b"hi")) + f.window_update(1, 100), DataFrame) == []
    assert [reply.data for reply in answer(server, f.window_update(1, 6), DataFrame)] == [message(b"hi")[:6]]


def test_streams_past_the_limit_are_refused_so_that_they_can_be_retried(server, monkeypatch):
    monkeypatch.setattr(f, "MAX_STREAMS", 2)
    (reset,) = answer(server, call(3) + call(5, b"hi"), RstStreamFrame)
    assert (reset.stream_id, reset.error_code, len(server.handlers)) == (5, ErrorCode.REFUSED_STREAM, 2)


def test_draining_serves_calls_on_their_way_refuses_later_ones_and_then_closes(server):
    server.connection.drain()
    warning, ping = answer(server, b"", GoAwayFrame | PingFrame)
    (final,) = answer(server, call(3) + frame(f.PING, f.ACK, 0, ping.opaque_data), GoAwayFrame)
    assert (warning.last_stream_id, final.last_stream_id, final.error_code) == (f.MAX_31_BITS, 3, 0)
    (refusal,) = answer(server, call(5, b"hi"), RstStreamFrame)
    assert (refusal.stream_id, refusal.error_code) == (5, ErrorCode.REFUSED_STREAM)
    for stream in (1, 3):
        assert not server.socket.ended
        assert len(answer(server, frame(f.DATA, 0, stream, message(b"last")), DataFrame)) == 1
    assert server.socket.ended

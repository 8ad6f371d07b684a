"""HTTP/2's numbers (RFC 9113), and the limits that we announce."""

from enum import IntEnum
from struct import Struct

from payload_processor.server.transports import intake

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = range(10)
END_STREAM, ACK, END_HEADERS, PADDED, HAS_PRIORITY = 0x1, 0x1, 0x4, 0x8, 0x20
ENABLE_PUSH, MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE, MAX_FRAME_SIZE, MAX_HEADER_LIST_SIZE = range(2, 7)

MAX_31_BITS = 2**31 - 1  # of a window, and of a stream id
DEFAULT_WINDOW_BYTES = 65535
DEFAULT_FRAME_BYTES = 16384
LARGEST_FRAME_BYTES = 2**24 - 1

STREAM_WINDOW_BYTES = intake.STREAM_WINDOW_BYTES
# Given back on receipt, so that a stalled stream never blocks the others. The streams' windows bound memory.
CONNECTION_WINDOW_BYTES = 2**30
MAX_FRAME_BYTES = STREAM_WINDOW_BYTES
# These are the call's own headers. Those of the HTTP request travel in messages.
MAX_HEADER_BYTES = 64 * 1024
# Per connection. Past it Envoy opens another.
MAX_STREAMS = 4096

HEAD = Struct(">IBI")  # length << 8 | type, flags, stream id
HEAD_BYTES = HEAD.size
SETTING = Struct(">HI")
_pack_with_number = Struct(HEAD.format + "I").pack


class ErrorCode(IntEnum):
    NO_ERROR = 0
    PROTOCOL_ERROR = 1
    FLOW_CONTROL_ERROR = 3
    STREAM_CLOSED = 5
    FRAME_SIZE_ERROR = 6
    REFUSED_STREAM = 7
    COMPRESSION_ERROR = 9
    ENHANCE_YOUR_CALM = 11


class BrokenConnection(Exception):
    """The peer broke the protocol in a way that ends the connection. The message quotes nothing that it sent."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def frame(kind: int, flags: int, stream_id: int, payload: bytes = b"") -> bytes:
    return HEAD.pack(len(payload) << 8 | kind, flags, stream_id) + payload


def reset(stream_id: int, code: ErrorCode) -> bytes:
    return _pack_with_number(4 << 8 | RST_STREAM, 0, stream_id, code)


def window_update(stream_id: int, increment: int) -> bytes:
    return _pack_with_number(4 << 8 | WINDOW_UPDATE, 0, stream_id, increment)


def goaway(last_stream_id: int, code: ErrorCode = ErrorCode.NO_ERROR, reason: str = "") -> bytes:
    return frame(GOAWAY, 0, 0, last_stream_id.to_bytes(4) + code.to_bytes(4) + reason.encode())


def without_padding(payload: bytes) -> bytes:
    if not payload or payload[0] >= len(payload):
        raise BrokenConnection(ErrorCode.PROTOCOL_ERROR, "padding is longer than its frame")
    return payload[1 : len(payload) - payload[0]]


_OUR_SETTINGS = {
    MAX_CONCURRENT_STREAMS: MAX_STREAMS,
    INITIAL_WINDOW_SIZE: STREAM_WINDOW_BYTES,
    MAX_FRAME_SIZE: MAX_FRAME_BYTES,
    MAX_HEADER_LIST_SIZE: MAX_HEADER_BYTES,
}
GREETING = frame(SETTINGS, 0, 0, b"".join(SETTING.pack(*pair) for pair in _OUR_SETTINGS.items())) + window_update(
    0, CONNECTION_WINDOW_BYTES - DEFAULT_WINDOW_BYTES
)

"""The server's side of one HTTP/2 connection."""

import asyncio
import logging
from collections.abc import Callable, Container
from struct import Struct
from typing import ClassVar, cast

from payload_processor.server.transports.direct import frames
from payload_processor.server.transports.direct.closed import ClosedStreams, Closure
from payload_processor.server.transports.direct.frames import (
    ACK,
    DATA,
    END_HEADERS,
    END_STREAM,
    HEAD_BYTES,
    MAX_31_BITS,
    MAX_FRAME_BYTES,
    PADDED,
    PREFACE,
    BrokenConnection,
    ErrorCode,
    frame,
)
from payload_processor.server.transports.direct.headers import (
    Request,
    RequestReader,
    Status,
    headers_too_large,
    refusal_block,
)
from payload_processor.server.transports.direct.pacer import Pacer
from payload_processor.server.transports.direct.service import ServedMethods
from payload_processor.server.transports.direct.stream import NotGrpc, Stream, ending

log = logging.getLogger(__name__)
# Past this much unsent output we stop reading, which also bounds what a flood of pings can make us hold.
MAX_UNSENT_BYTES = 1024 * 1024
# How long a peer gets to answer the ping of a drain, and to close its end after ours.
PATIENCE_SECONDS = 1.0
# After a read of this size, the socket is likely to have more.
_FULL_READ_BYTES = 32 * 1024
_DRAIN_PING = b"draining"
_SIZES: dict[int, Container[int]] = {
    frames.PRIORITY: (5,),
    frames.RST_STREAM: (4,),
    frames.PING: (8,),
    frames.WINDOW_UPDATE: (4,),
    frames.GOAWAY: range(8, MAX_FRAME_BYTES + 1),
}
_OF_CONNECTION = (frames.SETTINGS, frames.PING, frames.GOAWAY)
_OF_STREAM = (DATA, frames.HEADERS, frames.PRIORITY, frames.RST_STREAM, frames.CONTINUATION)
_read_head = Struct(">BHBBI").unpack_from  # the length in two parts, type, flags, stream id


def _violation(message: str) -> BrokenConnection:
    return BrokenConnection(ErrorCode.PROTOCOL_ERROR, message)


class Connection(asyncio.Protocol):
    """Streams add frames to `output`. Whoever the event loop called then calls `flush`, once."""

    def __init__(
        self, service: ServedMethods, loop: asyncio.AbstractEventLoop, on_open: Callable[["Connection"], None]
    ):
        self.loop = loop
        self.intake = service.intake
        self.pacer = Pacer(service.intake, loop, self.flush)
        self.max_message_bytes = service.max_message_bytes
        self.lost: asyncio.Future[None] = loop.create_future()
        self.output: list[bytes | memoryview] = []
        self.send_window = self.initial_send_window = frames.DEFAULT_WINDOW_BYTES
        self.send_frame_bytes = frames.DEFAULT_FRAME_BYTES
        self.blocked: dict[int, Stream] = {}  # streams that wait for the connection's window, in turn
        self._methods = service.methods
        self._on_open = on_open
        self._streams: dict[int, Stream] = {}
        self._closed_streams = ClosedStreams()
        self._last_stream_id = 0
        self._requests = RequestReader()
        self._unread = bytearray()  # the start of a frame
        self._wanted = len(PREFACE)
        self._saw_preface = False
        self._only_kind: int | None = frames.SETTINGS  # the only type of frame that may come next
        self._open_block = (0, 0, bytearray())  # stream id, flags and fragments, until END_HEADERS
        self._received = 0  # since the connection's window was last given back
        self._draining = False
        self._last_accepted_id: int | None = None  # set by the final GOAWAY
        self._closing = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(MAX_UNSENT_BYTES)
        self._transport.write(frames.GREETING)
        self._on_open(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._drop_streams()
        self.lost.set_result(None)

    def pause_writing(self) -> None:
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        if self._closing:
            return
        self.pacer.slice_ends = 0.0
        if len(data) >= _FULL_READ_BYTES:
            self.intake.note_arrival()
        try:
            if not self._saw_preface:
                data = self._after_preface(data)
            elif unread := self._unread:
                if len(unread) + len(data) < self._wanted:
                    unread += data
                    return
                data = b"".join((unread, data))
                unread.clear()
            self._read_frames(data)
        except BrokenConnection as error:
            self._break_off(error)
        self.flush()

    def flush(self) -> None:
        output = self.output
        if output:
            if not (self._closing or self._transport.is_closing()):
                self._transport.write(b"".join(output))
            output.clear()
        if self._last_accepted_id is not None and not self._streams:
            self._hang_up(self._transport.close)

    def forget(self, stream: Stream, closure: Closure) -> None:
        del self._streams[stream.id]
        if closure is not Closure.OURS:
            self._closed_streams.note(stream.id, closure)
        self.blocked.pop(stream.id, None)

    def drain(self) -> None:
        """Warns first, and refuses only after a round trip, so that calls already on their way are served."""
        if not self._draining:
            self._draining = True
            self.output += (frames.goaway(MAX_31_BITS), frame(frames.PING, 0, 0, _DRAIN_PING))
            self.flush()
            self.loop.call_later(PATIENCE_SECONDS, self._stop_accepting)

    def abort(self) -> None:
        self._transport.abort()

    def _stop_accepting(self) -> None:
        if self._last_accepted_id is None:
            self._last_accepted_id = self._last_stream_id
            self.output.append(frames.goaway(self._last_stream_id))
            self.loop.call_soon(self.flush)

    def _break_off(self, error: BrokenConnection) -> None:
        log.warning("closing an ext_proc connection: %s", error)
        last = self._last_stream_id if self._last_accepted_id is None else self._last_accepted_id
        self.output.append(frames.goaway(last, error.code, str(error)))
        self.flush()
        self._hang_up(self._transport.abort)

    def _hang_up(self, later: Callable[[], None]) -> None:
        """Closing while the peer still writes would reset the socket, and lose what we last sent."""
        if not self._closing:
            self._drop_streams()
            if self._transport.can_write_eof() and not self._transport.is_closing():
                self._transport.write_eof()
            timer = self.loop.call_later(PATIENCE_SECONDS, later)
            self.lost.add_done_callback(lambda _: timer.cancel())

    def _drop_streams(self) -> None:
        self._closing = True
        for stream in list(self._streams.values()):
            stream.close()

    def _after_preface(self, data: bytes) -> bytes:
        self._unread += data
        if not PREFACE.startswith(self._unread[: len(PREFACE)]):
            tls = self._unread.startswith(b"\x16")
            raise _violation("the client speaks TLS and this port does not" if tls else "the client is not HTTP/2")
        if len(self._unread) < len(PREFACE):
            return b""
        self._saw_preface = True
        data = bytes(self._unread[len(PREFACE) :])
        self._unread.clear()
        return data

    def _read_frames(self, data: bytes) -> None:
        streams, at, end, wanted = self._streams, 0, len(data), HEAD_BYTES
        while (start := at + HEAD_BYTES) <= end:
            high, size, kind, flags, stream_id = _read_head(data, at)
            if high and (size := high << 16 | size) > MAX_FRAME_BYTES:
                raise BrokenConnection(ErrorCode.FRAME_SIZE_ERROR, f"a frame is over {MAX_FRAME_BYTES} bytes")
            if (stop := start + size) > end:
                wanted += size
                break
            at = stop
            if kind == DATA and not flags and self._only_kind is None and (stream := streams.get(stream_id)):
                self._received += size
                stream.on_data(data, start, stop, size)
            else:
                self._on_frame(kind, flags, stream_id & MAX_31_BITS, data[start:stop])
        if at < end:
            self._unread += memoryview(data)[at:]
            self._wanted = wanted
        if self._received > frames.CONNECTION_WINDOW_BYTES // 2:
            self.output.append(frames.window_update(0, self._received))
            self._received = 0

    def _on_frame(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        if self._only_kind is not None and kind != self._only_kind:
            raise _violation(f"a frame of type {kind} came where one of type {self._only_kind} must")
        if kind in (_OF_CONNECTION if stream_id else _OF_STREAM):
            raise _violation(f"a frame of type {kind} cannot be on stream {stream_id}")
        if kind in _SIZES and len(payload) not in _SIZES[kind]:
            raise BrokenConnection(ErrorCode.FRAME_SIZE_ERROR, f"a frame of type {kind} has the wrong size")
        # Unknown types mean nothing to us. Nor does GOAWAY: the peer closes when it has finished.
        if kind in self._READERS:
            self._READERS[kind](self, flags, stream_id, payload)

    def _stream(self, stream_id: int) -> Stream | None:
        """None once it has closed."""
        if stream_id > self._last_stream_id or not stream_id & 1:
            raise _violation(f"stream {stream_id} was never opened")
        return self._streams.get(stream_id)

    def _on_closed_stream(self, stream_id: int) -> None:
        """DATA or HEADERS came for it. That is normal only if they crossed our reset on the wire."""
        match self._closed_streams.closure_of(stream_id):
            case Closure.SKIPPED:
                raise _violation(f"stream {stream_id} comes after a higher one")
            case Closure.PEER_ENDED:
                raise BrokenConnection(ErrorCode.STREAM_CLOSED, f"a frame came on stream {stream_id} after its end")
            case Closure.PEER_RESET:
                self.output.append(frames.reset(stream_id, ErrorCode.STREAM_CLOSED))
                self._closed_streams.note(stream_id, Closure.OURS)

    def _on_priority(self, flags: int, stream_id: int, payload: bytes) -> None:
        """Priorities are ignored, once they are well formed."""
        if int.from_bytes(payload[:4]) & MAX_31_BITS == stream_id:
            raise _violation(f"stream {stream_id} depends on itself")

    def _on_data(self, flags: int, stream_id: int, payload: bytes) -> None:
        data = frames.without_padding(payload) if flags & PADDED else payload
        self._received += len(payload)
        if stream := self._stream(stream_id):
            stream.on_data(data, 0, len(data), len(payload))
            if flags & END_STREAM:
                stream.on_end()
        else:
            self._on_closed_stream(stream_id)

    def _on_headers(self, flags: int, stream_id: int, payload: bytes) -> None:
        if flags & PADDED:
            payload = frames.without_padding(payload)
        if flags & frames.HAS_PRIORITY:
            if len(payload) < 5:
                raise BrokenConnection(ErrorCode.FRAME_SIZE_ERROR, "a HEADERS frame is too short for its priority")
            self._on_priority(flags, stream_id, payload)
            payload = payload[5:]
        if len(payload) > frames.MAX_HEADER_BYTES:
            raise headers_too_large()
        if flags & END_HEADERS:
            self._on_block(flags, stream_id, payload)
        else:
            self._only_kind, self._open_block = frames.CONTINUATION, (stream_id, flags, bytearray(payload))

    def _on_continuation(self, flags: int, stream_id: int, payload: bytes) -> None:
        open_id, first_flags, block = self._open_block
        if stream_id != open_id:
            raise _violation("a CONTINUATION frame follows no HEADERS frame of its stream")
        block += payload
        if len(block) > frames.MAX_HEADER_BYTES:
            raise headers_too_large()
        if flags & END_HEADERS:
            self._only_kind, self._open_block = None, (0, 0, bytearray())
            self._on_block(first_flags, stream_id, bytes(block))

    def _on_block(self, flags: int, stream_id: int, block: bytes) -> None:
        request = self._requests.read(block)  # even for a closed stream, as it may change the table
        ends = bool(flags & END_STREAM)
        if stream_id > self._last_stream_id and stream_id & 1:
            if stream_id > self._last_stream_id + 2:
                self._closed_streams.skip(range(self._last_stream_id + 1, stream_id))
            self._last_stream_id = stream_id
            self._open(stream_id, request, ends)
        elif stream := self._stream(stream_id):
            if stream.peer_ended:
                stream.reset(ErrorCode.STREAM_CLOSED)
            elif ends and request.is_trailers:
                stream.on_end()
            else:
                stream.reset(ErrorCode.PROTOCOL_ERROR)
        else:
            self._on_closed_stream(stream_id)

    def _open(self, stream_id: int, request: Request, ends: bool) -> None:
        length = request.content_length
        if self._last_accepted_id is not None or len(self._streams) >= frames.MAX_STREAMS:
            self.output.append(frames.reset(stream_id, ErrorCode.REFUSED_STREAM))
        elif not request.is_request:
            self.output.append(frames.reset(stream_id, ErrorCode.PROTOCOL_ERROR))
        elif request.not_grpc:
            self._begin(NotGrpc(self, stream_id, length, *request.not_grpc), ends)
        elif make_handler := self._methods.get(request.path):
            self._begin(Stream(self, stream_id, make_handler(), length), ends)
        else:
            self.output.append(ending(stream_id, refusal_block(Status.UNIMPLEMENTED, "no such method", 200), ends))
            self._closed_streams.note(stream_id, Closure.PEER_ENDED if ends else Closure.OURS)

    def _begin(self, stream: Stream, ends: bool) -> None:
        self._streams[stream.id] = stream
        stream.on_window()
        if ends:
            stream.on_end()

    def _on_reset(self, flags: int, stream_id: int, payload: bytes) -> None:
        if stream := self._stream(stream_id):
            stream.close(Closure.PEER_RESET)

    def _on_settings(self, flags: int, stream_id: int, payload: bytes) -> None:
        if len(payload) % frames.SETTING.size or (flags & ACK and payload):
            raise BrokenConnection(ErrorCode.FRAME_SIZE_ERROR, "a SETTINGS frame has the wrong size")
        if flags & ACK:
            return
        self._only_kind, before = None, self.initial_send_window
        for name, value in frames.SETTING.iter_unpack(payload):
            self._apply_setting(name, value)
        self.output.append(frame(frames.SETTINGS, ACK, 0))
        if growth := self.initial_send_window - before:
            for stream in list(self._streams.values()):
                stream.send_window += growth
                if stream.send_window > MAX_31_BITS:
                    raise BrokenConnection(ErrorCode.FLOW_CONTROL_ERROR, "a setting makes a window too large")
                stream.on_window()

    def _apply_setting(self, name: int, value: int) -> None:
        if name == frames.INITIAL_WINDOW_SIZE:
            if value > MAX_31_BITS:
                raise BrokenConnection(ErrorCode.FLOW_CONTROL_ERROR, "the initial window is too large")
            self.initial_send_window = value
        elif name == frames.MAX_FRAME_SIZE:
            if not frames.DEFAULT_FRAME_BYTES <= value <= frames.LARGEST_FRAME_BYTES:
                raise _violation("the largest frame size is out of range")
            self.send_frame_bytes = value
        elif name == frames.ENABLE_PUSH and value > 1:
            raise _violation("the push setting is neither 0 nor 1")

    def _on_push_promise(self, flags: int, stream_id: int, payload: bytes) -> None:
        raise _violation("a client cannot push")

    def _on_ping(self, flags: int, stream_id: int, payload: bytes) -> None:
        if not flags & ACK:
            self.output.append(frame(frames.PING, ACK, 0, payload))
        elif self._draining and payload == _DRAIN_PING:
            # Not at once: calls that the peer had already queued may follow in this read.
            self.loop.call_soon(self._stop_accepting)

    def _on_window_update(self, flags: int, stream_id: int, payload: bytes) -> None:
        increment = int.from_bytes(payload) & MAX_31_BITS
        if not stream_id:
            self._grow_send_window(increment)
        elif stream := self._stream(stream_id):
            stream.send_window += increment
            if not increment or stream.send_window > MAX_31_BITS:
                stream.reset(ErrorCode.FLOW_CONTROL_ERROR if increment else ErrorCode.PROTOCOL_ERROR)
            else:
                stream.on_window()

    def _grow_send_window(self, increment: int) -> None:
        if not increment:
            raise _violation("a window grew by 0")
        self.send_window += increment
        if self.send_window > MAX_31_BITS:
            raise BrokenConnection(ErrorCode.FLOW_CONTROL_ERROR, "the connection's window is too large")
        while self.blocked and self.send_window > 0:
            self.blocked.pop(next(iter(self.blocked))).on_window()

    _READERS: ClassVar = {
        DATA: _on_data,
        frames.HEADERS: _on_headers,
        frames.PRIORITY: _on_priority,
        frames.CONTINUATION: _on_continuation,
        frames.RST_STREAM: _on_reset,
        frames.SETTINGS: _on_settings,
        frames.PUSH_PROMISE: _on_push_promise,
        frames.PING: _on_ping,
        frames.WINDOW_UPDATE: _on_window_update,
    }

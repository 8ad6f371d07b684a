"""One gRPC call on one HTTP/2 stream.

A stream is paused while it is put off, its handler is suspended, or the peer has not taken its replies. A paused
stream handles no message and gives no window back, so it holds at most one window, one message and its replies.
"""

import asyncio
import logging
from collections import deque
from contextvars import Context
from struct import Struct
from typing import Protocol

from payload_processor.server.transports.direct import frames
from payload_processor.server.transports.direct.closed import Closure
from payload_processor.server.transports.direct.frames import (
    DATA,
    END_HEADERS,
    END_STREAM,
    HEAD,
    HEADERS,
    STREAM_WINDOW_BYTES,
    ErrorCode,
    frame,
)
from payload_processor.server.transports.direct.headers import Status, refusal_block, response_block, trailer_block
from payload_processor.server.transports.direct.pacer import NEW_CALL_MESSAGES, Pacer
from payload_processor.server.transports.direct.service import Handler, Unary
from payload_processor.server.transports.intake import Intake

log = logging.getLogger(__name__)
_PREFIX = Struct(">BI")  # of a message: whether it is compressed, and its length
_PREFIX_BYTES = _PREFIX.size
_read_prefix = _PREFIX.unpack_from
_pack_head_and_prefix = Struct(HEAD.format + "BI").pack
_LOW_WINDOW_BYTES = STREAM_WINDOW_BYTES // 2
_RESPONSE_BLOCK = response_block()
_RESPONSE_HEAD = len(_RESPONSE_BLOCK) << 8 | HEADERS


class SharedConnection(Protocol):
    """What the streams of one connection use of it."""

    loop: asyncio.AbstractEventLoop
    intake: Intake
    pacer: Pacer
    output: list[bytes | memoryview]
    blocked: dict[int, "Stream"]
    max_message_bytes: int
    send_window: int
    initial_send_window: int
    send_frame_bytes: int

    def flush(self) -> None: ...

    def forget(self, stream: "Stream", closure: Closure) -> None: ...


class Stream:
    __slots__ = (
        "_closed",
        "_connection",
        "_context",
        "_counted_bytes",
        "_declared_bytes",
        "_drained",
        "_handler",
        "_inbox",
        "_is_put_off",
        "_most_at_once",
        "_new_for",
        "_outbox",
        "_receive_window",
        "_replied",
        "_task",
        "_wanted",
        "_wants_room",
        "id",
        "peer_ended",
        "send_window",
    )

    def __init__(self, connection: SharedConnection, stream_id: int, handler: Handler, length: int | None) -> None:
        self._connection = connection
        self._handler = handler
        handler.push = self._push
        self._drained: asyncio.Event | None = None  # what a push waits for
        self._context = Context()  # or one request's id would show in another's log lines
        self._task: asyncio.Task[list[bytes]] | None = None
        self._inbox = bytearray()
        self._wanted = _PREFIX_BYTES  # how full the inbox must be to be worth a look
        self._wants_room = False
        self._counted_bytes = 0
        self._new_for = NEW_CALL_MESSAGES
        self._is_put_off = False
        # The largest message that skips the inbox: none, unless the stream only waits for input.
        self._most_at_once = connection.max_message_bytes if length is None else -1
        self._outbox: deque[memoryview] | None = None
        self._receive_window = STREAM_WINDOW_BYTES
        self._declared_bytes = length  # what its content-length still promises; gRPC clients send none
        self._replied = False
        self._closed = False
        self.id = stream_id
        self.send_window = connection.initial_send_window
        self.peer_ended = False

    def on_data(self, data: bytes, start: int, stop: int, frame_bytes: int) -> None:
        """Takes data[start:stop], from a frame whose size includes its padding."""
        self._receive_window = window = self._receive_window - frame_bytes
        size = stop - start - _PREFIX_BYTES
        if self._new_for and not (self._is_put_off or self._connection.pacer.has_time()):
            self._is_put_off, self._most_at_once = True, -1
            self._connection.pacer.put_off(self._go_on)
        if 0 <= size <= self._most_at_once and window >= 0 and _read_prefix(data, start) == (0, size):
            self._handle(data[stop - size : stop])  # the usual frame: one whole message
            if self._handler.done or window < _LOW_WINDOW_BYTES:
                self._advance()
            return
        self._most_at_once = -1
        if window < 0 or self.peer_ended:
            self.reset(ErrorCode.STREAM_CLOSED if self.peer_ended else ErrorCode.FLOW_CONTROL_ERROR)
            return
        if self._declared_bytes is not None:
            self._declared_bytes -= stop - start
            if self._declared_bytes < 0:
                self.reset(ErrorCode.PROTOCOL_ERROR)
                return
        self._inbox += memoryview(data)[start:stop]
        if len(self._inbox) >= self._wanted or window < _LOW_WINDOW_BYTES:
            self._advance()
        else:
            self._count_queues()

    def on_end(self) -> None:
        if self._closed:
            return
        self.peer_ended, self._most_at_once = True, -1
        if self._declared_bytes:
            self.reset(ErrorCode.PROTOCOL_ERROR)
        else:
            self._advance()

    def on_window(self) -> None:
        """Either of the windows that we send into has grown."""
        if self._outbox:
            self._empty_outbox(self._outbox)
            self._advance()

    def reset(self, code: ErrorCode) -> None:
        self._connection.output.append(frames.reset(self.id, code))
        self.close()

    def close(self, closure: Closure = Closure.OURS) -> None:
        if self._closed:
            return
        self._closed, self._outbox = True, None
        self._inbox.clear()
        if self._counted_bytes:
            self._count_queues()
        if self._wants_room:
            self._release_room()
        self._connection.forget(self, closure)
        if self._task:
            self._task.cancel()  # the handler is closed once it has unwound
        else:
            self._close_handler()

    def _close_handler(self) -> None:
        self._handler.push = None  # ends the reference cycle
        try:
            self._context.run(self._handler.close)
        except Exception:
            log.exception("a call failed while it was being closed")

    def _advance(self) -> None:
        """Does all that can be done now."""
        while not (self._closed or self._task or self._outbox or self._is_put_off):
            if self._handler.done:
                self._finish(Status.OK)
            elif (message := self._next_message()) is not None:
                self._handle(message)
            elif not self._closed:
                self._await_input()
                break
        if self._counted_bytes or self._inbox:
            self._count_queues()

    def _count_queues(self) -> None:
        size = len(self._inbox) + (sum(map(len, self._outbox)) if self._outbox else 0)
        self._connection.intake.count_queued(size - self._counted_bytes)
        self._counted_bytes = size

    def _next_message(self) -> bytes | None:
        inbox, limit = self._inbox, self._connection.max_message_bytes
        self._wanted = _PREFIX_BYTES
        if len(inbox) < _PREFIX_BYTES:
            return None
        compressed, size = _read_prefix(inbox)
        stop = _PREFIX_BYTES + size
        if compressed:
            self._finish(Status.UNIMPLEMENTED, "compressed messages are not supported")
        elif size > limit:
            self._finish(Status.RESOURCE_EXHAUSTED, f"a message is larger than {limit} bytes")
        elif len(inbox) < stop:
            self._wanted = stop
        else:
            message = bytes(memoryview(inbox)[_PREFIX_BYTES:stop])
            del inbox[:stop]
            if self._counted_bytes:
                self._count_queues()
            self._release_room()
            return message
        return None

    def _await_input(self) -> None:
        if not (self._inbox or self.peer_ended) and self._declared_bytes is None:
            self._most_at_once = self._connection.max_message_bytes
        if self.peer_ended:
            if self._inbox:
                self._finish(Status.INTERNAL, "the call ended inside a message")
            else:
                self._finish(Status.OK)
        elif self._receive_window < _LOW_WINDOW_BYTES and (self._wanted <= STREAM_WINDOW_BYTES or self._take_room()):
            # The rest of a large message all at once: window by window, 60 MiB would take 240 round trips.
            window = max(STREAM_WINDOW_BYTES, self._wanted - len(self._inbox))
            self._connection.output.append(frames.window_update(self.id, window - self._receive_window))
            self._receive_window = window

    def _take_room(self) -> bool:
        self._wants_room = True
        connection = self._connection
        return connection.intake.room.take(self, self._wanted, lambda: connection.loop.call_soon(self._resume))

    def _release_room(self) -> None:
        if self._wants_room:
            self._wants_room = False
            self._connection.intake.room.release(self)

    def _go_on(self) -> None:
        self._is_put_off = False
        self._advance()

    def _resume(self) -> None:
        self._advance()
        self._connection.flush()

    def _handle(self, message: bytes) -> None:
        """Must run outside any task: only there does a handler yield before it first waits for something."""
        if self._new_for:
            self._new_for -= 1
        try:
            replies = self._context.run(self._handler.handle, message)
            if not isinstance(replies, list):
                self._context.run(replies.send, None)
                self._task, self._most_at_once = self._connection.loop.create_task(replies, context=self._context), -1
                self._task.add_done_callback(self._on_handled, context=Context())
                return
        except StopIteration as finished:
            replies = finished.value
        except (Exception, asyncio.CancelledError) as error:
            self._fail(error)
            return
        if replies:
            self._send(replies)

    def _on_handled(self, task: "asyncio.Task[list[bytes]]") -> None:
        self._task = None
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if self._closed:
            self._close_handler()
            return
        if error is None:
            self._send(task.result())
        else:
            self._fail(error)
        self._resume()

    def _fail(self, error: BaseException) -> None:
        self._context.run(log.error, "a call failed", exc_info=error)
        self._finish(Status.INTERNAL, "the call failed")

    def _send(self, replies: list[bytes]) -> None:
        connection = self._connection
        output = connection.output
        if not self._replied and replies:
            self._replied = True
            output += (HEAD.pack(_RESPONSE_HEAD, END_HEADERS, self.id), _RESPONSE_BLOCK)
        unsent = iter(replies)
        for reply in unsent:
            size = len(reply) + _PREFIX_BYTES
            if size > self.send_window or size > connection.send_window or size > connection.send_frame_bytes:
                self._queue([reply, *unsent])
                return
            self.send_window -= size
            connection.send_window -= size
            output += (_pack_head_and_prefix(size << 8, 0, self.id, 0, size - _PREFIX_BYTES), reply)

    def _queue(self, replies: list[bytes]) -> None:
        outbox: deque[memoryview] = deque()
        self._outbox, self._most_at_once = outbox, -1
        for reply in replies:
            outbox += (memoryview(_PREFIX.pack(0, len(reply))), memoryview(reply))
        self._empty_outbox(outbox)
        self._count_queues()

    async def _push(self, replies: list[bytes]) -> None:
        if self._closed:
            return
        self._send(replies)
        self._connection.flush()
        if self._outbox:
            self._drained = asyncio.Event()
            await self._drained.wait()
        if self._handler.done:
            self._connection.loop.call_soon(self._resume, context=Context())

    def _empty_outbox(self, outbox: deque[memoryview]) -> None:
        connection = self._connection
        while outbox:
            space = min(self.send_window, connection.send_window, connection.send_frame_bytes)
            if space <= 0:
                if self.send_window > 0:
                    connection.blocked[self.id] = self
                return
            pieces, size = [], 0
            while outbox and size + len(outbox[0]) <= space:
                size += len(outbox[0])
                pieces.append(outbox.popleft())
            if outbox and size < space:
                pieces.append(outbox[0][: space - size])
                outbox[0], size = outbox[0][space - size :], space
            self.send_window -= size
            connection.send_window -= size
            connection.output += (HEAD.pack(size << 8 | DATA, 0, self.id), *pieces)
        self._outbox = None
        if self._drained:
            self._drained.set()

    def _finish(self, status: Status, message: str = "") -> None:
        block = trailer_block(status, message) if self._replied else refusal_block(status, message, 200)
        self._connection.output.append(ending(self.id, block, self.peer_ended))
        self.close(Closure.PEER_ENDED if self.peer_ended else Closure.OURS)


class NotGrpc(Stream):
    """A plain HTTP request. It is told in words what this port is, and what it sends is dropped."""

    __slots__ = ()

    def __init__(self, connection: SharedConnection, stream_id: int, length: int | None, status: int, why: str) -> None:
        super().__init__(connection, stream_id, Unary(bytes), length)
        connection.output.append(frame(HEADERS, END_HEADERS, stream_id, refusal_block(Status.INTERNAL, why, status)))
        self._outbox = deque([memoryview(f"This port serves gRPC, and {why}.\n".encode())])
        self._most_at_once = -1

    def _advance(self) -> None:
        self._inbox.clear()
        if self._closed or self._outbox:
            return
        if not self._replied:
            self._replied = True
            self._connection.output.append(frame(DATA, END_STREAM, self.id))
        if self.peer_ended:
            self.close(Closure.PEER_ENDED)
        elif self._receive_window < _LOW_WINDOW_BYTES:
            self.reset(ErrorCode.NO_ERROR)


def ending(stream_id: int, block: bytes, peer_ended: bool) -> bytes:
    """The last headers, and then a reset that asks a peer which is still sending to stop."""
    last = frame(HEADERS, END_HEADERS | END_STREAM, stream_id, block)
    return last if peer_ended else last + frames.reset(stream_id, ErrorCode.NO_ERROR)

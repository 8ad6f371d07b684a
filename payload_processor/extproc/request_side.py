"""The request's messages, up to the reply that lets it go upstream."""

import asyncio

from payload_processor.api.errors import Reject
from payload_processor.extproc import ext_proc_pb2 as pb
from payload_processor.extproc import wire
from payload_processor.extproc.modes import FULL_DUPLEX, Modes, request_body_unavailable
from payload_processor.pipeline.exchange.exchange import LARGE_BODY_BYTES, Exchange

# Refusing at the headers is cheapest. But a client that is still sending may see a broken pipe in place of the 503.
_SENT_AT_ONCE_BYTES = 64 * 1024
_WHOLE_BODY_MODES = (pb.BUFFERED, FULL_DUPLEX)
# In full duplex, Envoy 1.40 sends a body twice if trailers follow it and its route keeps a copy for retries.
# Our routes do not retry a request with this header.
NO_RETRY_HEADER = "x-gateway-no-retry"


class RequestSide:
    """Hooks other than `process_request_headers` run once, when the whole body is here, or on the headers
    if Envoy will not send it whole.

    no body       headers ▶ hooks ▶ reply
    BUFFERED      headers ▶ reply; one body ▶ hooks ▶ reply with the header changes
    full duplex   headers; bodies until end of stream or trailers ▶ hooks ▶ headers reply, body pieces
    other modes   headers ▶ hooks, refused if one reads the body ▶ reply; bodies pass
    """

    __slots__ = ("_declared", "_exchange", "_modes", "_pieces", "_saw_body", "_size", "_waiting", "open")

    def __init__(self, exchange: Exchange, modes: Modes) -> None:
        self._exchange = exchange
        self._modes = modes
        self._pieces: list[bytes] = []
        self._size = self._declared = 0
        self._saw_body = False
        self._waiting = False  # for the body, before the hooks
        self.open = True  # more of the request is to come

    def on_headers(self, end: bool) -> wire.Replies:
        self.open = not end
        return self._after_gates() if self._exchange.pipeline.gates else self._begin()

    async def _after_gates(self) -> list[bytes]:
        await self._exchange.run_gates()
        replies = self._begin()
        return replies if isinstance(replies, list) else await replies

    def _begin(self) -> wire.Replies:
        request, mode = self._exchange.request, self._modes.request
        if self.open and not request.is_upgrade:
            if mode in _WHOLE_BODY_MODES:
                declared = request.tracked_headers.get("content-length", "")
                if declared.isascii() and declared.isdigit():
                    self._expect(int(declared[:20]))
                self._waiting = True
                if mode == FULL_DUPLEX:
                    return []
                # With no length declared, only trailers may follow. Unless Envoy sends them, which Envoy Gateway
                # cannot be set to do, such a request would go upstream without the hooks.
                return [wire.reply("request_headers") + (b"" if self._declared else self._modes.trailers_override)]
            request.content.withhold(request_body_unavailable(self._modes))
        return self._release_without_body()

    async def _release_without_body(self) -> list[bytes]:
        headers, body = await self._exchange.run_request(b"")
        if body is not None:
            del headers["content-length"]
            self._exchange.lost_change("request body")
        return [wire.reply("request_headers", headers.take_changes())]

    def _expect(self, size: int) -> None:
        self._exchange.request.content.check_size(size)
        self._declared = size
        if size <= _SENT_AT_ONCE_BYTES and (admission := self._exchange.runtime.admission):
            admission.check(size)

    @property
    def next_message_bytes(self) -> int:
        """The size of the body, if it is declared and will come whole in the next message."""
        return self._declared if self._waiting and self._modes.request == pb.BUFFERED else 0

    def on_body(self, data: bytes, end: bool) -> wire.Replies:
        if not self.open:
            return []  # Envoy has been seen to repeat the last chunk
        buffered = self._modes.request == pb.BUFFERED
        self.open = not end and not buffered
        if not self._waiting:
            if self._modes.request == FULL_DUPLEX:
                return wire.pieces("request_body", data, end)
            return [wire.reply("request_body")]
        if data:
            self._size += len(data)
            self._exchange.request.content.check_size(self._size)
            self._exchange.memory.hold(len(data))
            self._pieces.append(data)
        if buffered:
            return self._release_buffered(data)
        self._saw_body = True
        return self._release(end=True) if end else []

    async def _release_buffered(self, data: bytes) -> list[bytes]:
        self._waiting = False
        self._pieces.clear()
        headers, body = await self._exchange.run_request(data)
        return [wire.reply("request_body", headers.take_changes(), body)]

    async def on_trailers(self) -> list[bytes]:
        self.open = False
        if self._waiting and self._modes.request == pb.BUFFERED:
            # The headers reply has left, so a routing header that the client forged could not be taken out.
            raise Reject(400, "A request with trailers needs a body.", code="invalid_body")
        replies = await self._release(end=False) if self._waiting else []
        return [*replies, wire.reply("request_trailers")]

    async def _release(self, *, end: bool) -> list[bytes]:
        self._waiting = False
        received, saw_body = b"".join(self._pieces), self._saw_body  # a lone piece is not copied
        self._pieces.clear()
        headers, body = await self._exchange.run_request(received)
        if len(received) > LARGE_BODY_BYTES:
            await asyncio.sleep(0)  # before the copying that sending it takes
        if saw_body and not end:
            headers[NO_RETRY_HEADER] = "trailers"
        replies = [wire.reply("request_headers", headers.take_changes())]
        if saw_body:  # Envoy takes a body reply to bare trailers for an error
            replies += wire.pieces("request_body", received if body is None else body, end)
        return replies

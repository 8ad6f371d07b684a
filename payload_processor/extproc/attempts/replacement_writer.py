"""Writing another reply in place of the one whose headers Envoy is waiting on."""

import asyncio
from contextlib import suppress
from functools import partial

from payload_processor.api.errors import Reject
from payload_processor.api.messages.headers import ENVOYS_OWN, Headers
from payload_processor.extproc import wire
from payload_processor.pipeline.calling.served import TrackedHeaders
from payload_processor.pipeline.exchange.exchange import Exchange
from payload_processor.pipeline.exchange.local_reply import LocalReply
from payload_processor.pipeline.reply.response_flow import CUT_SHORT, OPENING, ResponseFlow

_ABOUT_THE_BODY = ("content-type", "content-length", "content-encoding")
# Routes and other filters add these to every reply, so they are no part of the backend's that failed.
_THE_GATEWAYS = ("x-gateway-", "access-control-", "vary", "strict-transport-security", "alt-svc")


class ReplacementWriter:
    """What Envoy accepts from us depends on what it has sent:

    no body message            only an `ImmediateResponse`, so the reply leaves in one burst once it is whole
    a body, and its end        the headers reply, and then pieces at any pace
    a body that is still open  the same, but our end must wait for Envoy's unless `early_end`

    Envoy's `local_reply_config` rewrites an `ImmediateResponse` by the flags of the reply that it replaces, so after
    a body that has ended, errors leave as pieces too.
    """

    envoys_headers = False  # no backend had a part in the held headers

    def __init__(
        self, exchange: Exchange, held: TrackedHeaders, push: wire.Push, *, can_stream: bool, early_end: bool
    ) -> None:
        self._push = push
        self._exchange = exchange
        self._headers = held
        self._can_stream = can_stream
        self._early_end = early_end
        self._envoy_ended = asyncio.Event()
        self._has_trailers = False
        self._waiting: list[bytes] = []
        self.size = 0
        self.status: int | None = None  # once the client has been sent one

    def envoy_ended(self, *, trailers: bool) -> None:
        self._has_trailers = trailers
        self._envoy_ended.set()

    def replace_headers(self, new: Headers) -> TrackedHeaders:
        """The held headers, changed into `new`."""
        headers = self._headers
        for name in headers:
            if name in _ABOUT_THE_BODY or not (self.envoys_headers or name.startswith(_THE_GATEWAYS)):
                del headers[name]
        headers[":status"] = new[":status"]
        for name in new:
            is_taken = name in headers and name.startswith(_THE_GATEWAYS)
            if not (is_taken or name.startswith(ENVOYS_OWN) or name in wire.FRAMING_HEADERS):
                del headers[name]
                with suppress(Reject, ValueError):  # the reply matters more than a header that cannot be sent
                    for value in new.get_all(name):
                        headers.add(name, value)
        return headers

    async def write(self, flow: ResponseFlow, output: bytes) -> None:
        self.size += len(output)
        if not self._can_stream:
            self._exchange.memory.hold(len(output))
            self._waiting.append(output)
        elif flow.progress is not OPENING and (output or self.status is None):
            await self._push(self._pieces(flow, output, end=False))

    async def finish(self, flow: ResponseFlow, output: bytes) -> None:
        if flow.progress is CUT_SHORT and self._can_stream:
            output = await flow.set_error_apart(output, partial(self.write, flow))
        if self.status is None and not (self._can_stream and self._envoy_ended.is_set()):
            body = b"".join([*self._waiting, output])
            reply = LocalReply(flow.response.status, self._headers, body, "payload_processor_fallback")
            await self._push([wire.immediate(reply)])
            return
        if not (self._early_end or self._envoy_ended.is_set()):
            await self.write(flow, output)
            await self._envoy_ended.wait()
            output = b""
        await self._push(self._ending(self._pieces(flow, output, end=not self._has_trailers)))

    def local(self, reply: LocalReply) -> list[bytes]:
        """The gateway's own reply. After the headers have left, this aborts the response."""
        if self.status is not None or not (self._can_stream and self._envoy_ended.is_set()):
            return [wire.immediate(reply)]
        headers = self.replace_headers(Headers([(":status", str(reply.status)), *reply.headers.pairs()]))
        pieces = wire.pieces("response_body", reply.body, not self._has_trailers)
        return self._ending([wire.reply("response_headers", headers.take_changes()), *pieces])

    def _pieces(self, flow: ResponseFlow, output: bytes, *, end: bool) -> list[bytes]:
        pieces = wire.pieces("response_body", output, end)
        if self.status is not None:
            if self._headers.take_changes():
                self._exchange.lost_change("response headers")
            return pieces
        self.status = flow.response.status
        del self._headers["content-length"]
        return [wire.reply("response_headers", self._headers.take_changes()), *pieces]

    def _ending(self, replies: list[bytes]) -> list[bytes]:
        return [*replies, wire.reply("response_trailers")] if self._has_trailers else replies

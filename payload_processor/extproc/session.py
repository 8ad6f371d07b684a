"""One ext_proc stream, which is one HTTP request."""

import asyncio
import logging
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import Any

from payload_processor.api.encoding.jsoncodec import dump_json, load_json
from payload_processor.api.errors import Answer, Reject
from payload_processor.dialects import OTHER, error_dialect
from payload_processor.extproc import ext_proc_pb2 as pb
from payload_processor.extproc import wire
from payload_processor.extproc.attempts.held_first_reply import HeldFirstReply
from payload_processor.extproc.attempts.replacement_writer import ReplacementWriter
from payload_processor.extproc.modes import (
    FULL_DUPLEX,
    USABLE_RESPONSE_MODES,
    Modes,
    WrongMode,
    fallback_unavailable,
    response_body_unavailable,
)
from payload_processor.extproc.request_side import RequestSide
from payload_processor.extproc.response_side import ResponseSide
from payload_processor.observability.logs import request_id
from payload_processor.pipeline.calling.hook_caller import internal_error
from payload_processor.pipeline.chain.chain import Chain
from payload_processor.pipeline.chain.runtime import Runtime
from payload_processor.pipeline.exchange.exchange import Exchange, Recalled
from payload_processor.pipeline.exchange.local_reply import LocalReply, answer_reply, error_reply
from payload_processor.pipeline.reply.replay import replay

log = logging.getLogger(__name__)
_parse = pb.Incoming.FromString
_SCALARS = frozenset({str, int, float, bool, type(None)})
_NAMES = frozenset({str})


def _plain_copy(metadata: dict[str, Any]) -> dict[str, Any]:
    """Through JSON, which makes plain values of tuples and dataclasses, unless it has only counts and names."""
    is_flat = _SCALARS.issuperset(map(type, metadata.values())) and _NAMES.issuperset(map(type, metadata))
    plain: dict[str, Any] = metadata.copy() if is_flat else load_json(dump_json(metadata))
    return plain


@dataclass(slots=True)
class Processor:
    """Serves all streams of a worker. `assumed` are the modes of a proxy that does not say which it uses."""

    runtime: Runtime
    assumed: Modes = field(default_factory=Modes)
    early_end: bool = False
    override_works: bool = False  # Envoy has been seen to honour our choice of response mode

    def open(self) -> "Session":
        return TracedSession(self) if self.runtime.pipeline.tracers else Session(self)


class Session:
    """A transport passes each message to `handle`, one at a time, and sends the replies in order.

    It runs them in one `contextvars` context per stream, which carries the request's id into log lines.
    Once `done` it ends the gRPC stream with OK. However the stream ends, it calls `close`.
    `handle` never raises. If it gives a coroutine, that suspends only for an `async` hook, and outside a task it
    first yields a bare None. So a transport may start it with `send(None)`, and make a task if it does not finish.

    The transport also sets `push`, which sends replies that answer no message and waits until the peer has taken
    them. The session calls it from a task of its own, one call at a time, and from then on `handle` gives no replies.
    Its last call has no replies, and only lets the transport see `done`. `handle` may also push its own first replies.
    """

    __slots__ = (
        "_exchange",
        "_first_reply",
        "_may_override",
        "_metadata",
        "_modes",
        "_overrode",
        "_processor",
        "_request",
        "_request_id",
        "_response",
        "done",
        "push",
    )

    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._modes = processor.assumed
        self._exchange: Exchange | None = None
        self._request: RequestSide | None = None
        self._response: ResponseSide | None = None
        self._first_reply: HeldFirstReply | None = None  # in place of `_response`, unless a group's first attempt wins
        self._may_override = self._overrode = False
        self._metadata: dict[str, Any] = {}  # as last sent
        self._request_id = ""
        self.done = False
        self.push: wire.Push | None = None

    @property
    def is_replacing(self) -> bool:
        """Whether the reply will come through `push`."""
        return self._first_reply is not None and self._first_reply.task is not None

    def handle(self, data: bytes) -> wire.Replies:
        """Takes a serialised ProcessingRequest, and gives serialised ProcessingResponses."""
        if self.done:
            return []
        try:
            if (side := self._response) is None:
                replies = self._on_request_part(b"", True) if data == wire.REQUEST_END else self._dispatch(data)
            elif not (chunk := wire.chunk_in(data)):
                replies = side.on_body(b"", True) if data == wire.RESPONSE_END else self._dispatch(data)
            elif (relay := side.relay) is None or (output := relay(chunk)) is None:
                replies = side.on_body(chunk, False)
            else:  # by far the commonest
                replies = wire.chunk_replies(output)
                if (exchange := self._exchange) is None or exchange.state.metadata == self._metadata:
                    return replies
            return self._settle(replies) if isinstance(replies, list) else self._settle_later(replies)
        except Exception as error:
            return self._end_with(error)

    async def _settle_later(self, pending: Awaitable[list[bytes]]) -> list[bytes]:
        if exchange := self._exchange:
            exchange.hooks.renew_deadline()
        try:
            return self._settle(await pending)
        except Recalled as recalled:
            return self._end_with(await replay(recalled))
        except Exception as error:
            return self._end_with(error)

    def _settle(self, replies: list[bytes]) -> list[bytes]:
        """What follows every message."""
        exchange = self._exchange
        if (side := self._response) is not None:
            self.done = side.done
        elif exchange is not None:
            if self._may_override:
                self._choose_response_mode(exchange, replies)
            if exchange.chain is not None:
                self._after_request_hooks(exchange, exchange.chain)
        if exchange is None or exchange.state.metadata == self._metadata:
            return replies
        # Counts go on while hooks hold text back, and Envoy charges the last that it has if the client leaves.
        if replies or (side is not None and side.is_in_mid_body):
            self._add_metadata(exchange, replies)
        return replies

    @property
    def next_message_bytes(self) -> int:
        """How large the next message is known to be, or 0."""
        return self._request.next_message_bytes if self._request else 0

    def close(self) -> None:
        exchange, response = self._exchange, self._response or self._first_reply
        if self._first_reply is not None:
            self._first_reply.cancel()
        if response is not None and self._overrode and response.saw_body:
            self._processor.override_works = True
        self.done = True
        self._exchange = self._request = self._response = self._first_reply = None
        if exchange is None or exchange.finished:
            return
        request_id.set(self._request_id)
        if self._overrode and response is not None and response.holding and not self._processor.override_works:
            log.error(
                "no response body came after we asked for it. Unless the client or the backend went away, Envoy "
                "ignores our request: set allow_mode_override to true on its ext_proc filter"
            )
        exchange.finish("aborted", response.status if response else None)

    def _dispatch(self, data: bytes) -> wire.Replies:
        message = _parse(data)
        kind = message.WhichOneof("request")
        if kind == "response_body" and self._response:
            return self._response.on_body((body := message.response_body).body, body.end_of_stream)
        if kind == "request_body" and self._exchange:
            return self._on_request_part((body := message.request_body).body, body.end_of_stream)
        if message.HasField("protocol_config"):
            self._modes = Modes.of(message.protocol_config)
        if message.observability_mode:
            log.error("Envoy's ext_proc filter is in observability_mode, where plugins have no effect: turn it off")
            self.done = True
            return []
        if kind == "request_headers" and self._exchange is None:
            return self._on_request_headers(message.request_headers)
        if kind in ("response_headers", "response_body", "response_trailers"):
            return self._on_response_part(kind, message)
        if kind in ("request_body", "request_trailers"):  # a body comes here only if its headers never did
            return self._on_request_part(None)
        raise WrongMode(f"the proxy sent an unknown or repeated ext_proc message ({kind})")

    def _on_request_headers(self, message: pb.Incoming.Headers) -> wire.Replies:
        headers = wire.read_headers(message)
        self._request_id = headers.get("x-request-id", "")
        request_id.set(self._request_id)
        self._exchange = exchange = Exchange(self._processor.runtime, headers)
        self._request = RequestSide(exchange, self._modes)
        self._may_override = self._modes.response not in USABLE_RESPONSE_MODES
        return self._request.on_headers(message.end_of_stream)

    def _choose_response_mode(self, exchange: Exchange, replies: list[bytes]) -> None:
        """In the reply to the request's headers."""
        self._may_override = False
        needs_body = exchange.chain.needs_body if exchange.chain else exchange.pipeline.needs_response_body
        if needs_body and self._modes.override:
            replies[0] += self._modes.override
            self._overrode = True

    def _on_request_part(self, body: bytes | None, end: bool = True) -> wire.Replies:
        """Takes a piece of the body, or None for the trailers."""
        exchange, request = self._exchange, self._request
        if exchange is None or request is None:
            raise WrongMode("a request body came without its headers: set Envoy's request_header_mode to SEND")
        if self._response is not None and exchange.chain is None:
            return []  # Envoy has answered the client itself
        return request.on_trailers() if body is None else request.on_body(body, end)

    def _after_request_hooks(self, exchange: Exchange, chain: Chain) -> None:
        if (mode := self._response_mode) == FULL_DUPLEX:
            return  # and whatever Envoy has sent and we have not returned would be lost if we closed
        if chain.needs_body and mode not in USABLE_RESPONSE_MODES:
            raise response_body_unavailable(self._modes)
        if exchange.fallbacks is not None:
            if exchange.fallbacks.needs_attempts:
                raise fallback_unavailable(self._modes)
            exchange.fallbacks = None
        if not (chain.needs_response or (self._modes.request == FULL_DUPLEX and self._request and self._request.open)):
            exchange.finish("completed")
            self.done = True

    @property
    def _response_mode(self) -> pb.BodySendMode:
        return FULL_DUPLEX if self._overrode else self._modes.response

    def _on_response_part(self, kind: str, message: pb.Incoming) -> wire.Replies:
        exchange, side, processor = self._exchange, self._response, self._processor
        if side is None:
            if self._first_reply is None and kind == "response_headers" and exchange and exchange.fallbacks:
                route = exchange.fallbacks
                if route.judges_success or wire.read_status(message.response_headers) >= 300:
                    self._first_reply = HeldFirstReply(exchange, route, self._push, early_end=processor.early_end)
            if self._first_reply is not None:
                return self._on_first_reply_part(self._first_reply, kind, message)
            if kind != "response_headers" and exchange and exchange.chain and exchange.chain.needs_response:
                raise WrongMode("a response body came without its headers: set Envoy's response_header_mode to SEND")
            side = self._response = ResponseSide(exchange, self._response_mode, self.push, processor.early_end)
        if kind == "response_headers":
            details = wire.read_details(message) if exchange and exchange.route else None
            is_sure = processor.override_works or not self._overrode
            return side.on_headers(message.response_headers, details, is_sure=is_sure)
        if kind == "response_body":
            return side.on_body(message.response_body.body, message.response_body.end_of_stream)
        return side.on_trailers()

    async def _on_first_reply_part(self, first_reply: HeldFirstReply, kind: str, message: pb.Incoming) -> list[bytes]:
        replies = await first_reply.on_message(kind, message)
        if first_reply.kept is not None:
            self._first_reply, self._response = None, first_reply.kept
        elif first_reply.writer is not None and first_reply.task is None:
            first_reply.task = asyncio.get_running_loop().create_task(
                self._replace_reply(first_reply, first_reply.writer)
            )
        return replies

    async def _replace_reply(self, first_reply: HeldFirstReply, writer: ReplacementWriter) -> None:
        try:
            await first_reply.deliver_another()
        except Exception as error:
            await self._push(writer.local(self._local_reply(error, self._exchange)))
        # Only now, since a transport that sees `done` drops what is still being pushed.
        self.done = True
        await self._push([])

    async def _push(self, replies: list[bytes]) -> None:
        if replies and (exchange := self._exchange) and exchange.state.metadata != self._metadata:
            self._add_metadata(exchange, replies)
        if self.push is not None:
            await self.push(replies)

    def _add_metadata(self, exchange: Exchange, replies: list[bytes]) -> None:
        """To the last reply, or else to an empty piece of the response's body."""
        try:
            if (current := _plain_copy(exchange.state.metadata)) != self._metadata:
                message = wire.metadata(current)
                if not replies:
                    replies += wire.pieces("response_body", b"", False)
                replies[-1] += message
                self._metadata = current
        except (TypeError, ValueError, OverflowError):
            exchange.state.metadata.clear()
            exchange.lost_change("metadata", "it is not JSON")

    def _end_with(self, error: Exception) -> list[bytes]:
        self.done = True
        exchange = self._exchange
        try:
            replies = [wire.immediate(self._local_reply(error, exchange))]
        except Exception as second:
            replies = [wire.immediate(self._local_reply(second, exchange))]
        if exchange is not None:
            self._add_metadata(exchange, replies)
        return replies

    def _local_reply(self, error: Exception, exchange: Exchange | None) -> LocalReply:
        side = self._response or self._first_reply
        sent = side.status if side else None
        if isinstance(error, Answer) and exchange is not None:
            reply = answer_reply(error, exchange.request, exchange.dialect)
            if sent is not None:
                log.error("a plugin answered after the response had begun, which aborts the response")
            exchange.finish("completed" if sent is None else "failed", sent or reply.status)
            return reply
        if isinstance(error, WrongMode):
            log.error("%s", error.advice)
        elif not isinstance(error, Reject):
            log.error("the processor failed", exc_info=error)
        refusal = error if isinstance(error, Reject) else internal_error()
        if exchange is None:
            return error_reply(refusal, OTHER, None)
        reply = error_reply(refusal, error_dialect(exchange.dialect, exchange.request.headers), exchange.request)
        exchange.fail(refusal, sent or reply.status)
        return reply


class TracedSession(Session):
    """Shows the request's trace each message. It is a class of its own so that other streams pay nothing for that."""

    __slots__ = ()

    def handle(self, data: bytes) -> wire.Replies:
        if (exchange := self._exchange) and exchange.trace and not self.done:
            exchange.trace.heard(data)
        replies = super().handle(data)
        return self._shown(replies) if isinstance(replies, list) else replies

    async def _settle_later(self, pending: Awaitable[list[bytes]]) -> list[bytes]:
        return self._shown(await super()._settle_later(pending))

    async def _push(self, replies: list[bytes]) -> None:
        await super()._push(self._shown(replies))

    def _shown(self, replies: list[bytes]) -> list[bytes]:
        if replies and (exchange := self._exchange) and exchange.trace:
            exchange.trace.said(replies)
        return replies

    def close(self) -> None:
        exchange = self._exchange
        super().close()
        if exchange and exchange.trace:
            exchange.trace.closed()

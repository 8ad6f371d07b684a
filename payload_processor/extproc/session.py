"""One ext_proc stream, which is one HTTP request."""

import asyncio
import logging
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

from payload_processor.api.errors import Answer, Reject
from payload_processor.api.jsoncodec import dump_json, load_json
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
from payload_processor.pipeline.chain.runtime import Runtime
from payload_processor.pipeline.exchange.exchange import Exchange, Recalled
from payload_processor.pipeline.exchange.local_reply import LocalReply, answer_reply, error_reply
from payload_processor.pipeline.reply.replay import replay

log = logging.getLogger(__name__)
_parse = pb.ProcessingRequest.FromString


def _plain_copy(metadata: dict[str, Any]) -> dict[str, Any]:
    """Through JSON, which makes plain values of tuples and dataclasses, unless it has only counts and names."""
    for name, value in metadata.items():
        kind = type(value)
        is_plain = kind in (int, bool) or (value.isascii() if kind is str else kind is float and isfinite(value))
        if not is_plain or type(name) is not str:
            plain: dict[str, Any] = load_json(dump_json(metadata))
            return plain
    return metadata.copy()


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
    `handle` never raises, and suspends only for an `async` hook. Outside a task it first yields a bare None,
    so a transport may start it with `send(None)` and hand it to `create_task` if it does not finish.

    The transport also sets `push`, which sends replies that answer no message and waits until the peer has taken
    them. The session calls it from a task of its own, one call at a time, and from then on `handle` gives no replies.
    Its last call has no replies, and only lets the transport see `done`. `handle` may also push its own first replies.
    """

    __slots__ = (
        "_exchange",
        "_first_reply",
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
        self._overrode = False
        self._metadata: dict[str, Any] = {}  # as last sent
        self._request_id = ""
        self.done = False
        self.push: wire.Push | None = None

    @property
    def is_replacing(self) -> bool:
        """Whether the reply will come through `push`."""
        return self._first_reply is not None and self._first_reply.task is not None

    def relay(self, data: bytes) -> list[bytes] | None:
        """A quick `handle` for most chunks of a stream. A transport may try it first. After None, `handle` is next."""
        side, exchange = self._response, self._exchange
        if side is None or (relay := side.relay) is None or exchange is None or not (chunk := wire.chunk_in(data)):
            return None
        try:
            if (output := relay(chunk)) is None:
                return None
            replies = wire.pieces("response_body", output, False) if output else []
            if exchange.state.metadata != self._metadata:
                self._add_metadata(exchange, replies)
        except Exception as error:
            return self._end_with(error)
        return replies

    async def handle(self, data: bytes) -> list[bytes]:
        """Takes a serialised ProcessingRequest, and gives serialised ProcessingResponses."""
        if self.done:
            return []
        if exchange := self._exchange:
            exchange.hooks.renew_deadline()
        try:
            if (side := self._response) and (chunk := wire.chunk_in(data)):
                replies = await side.on_body(chunk, False)
                self.done = side.done
            elif side and data == wire.RESPONSE_END:
                replies = await side.on_body(b"", True)
                self.done = side.done
            elif exchange and data == wire.REQUEST_END:
                replies = await self._on_request_part(b"", True)
            elif (kind := (message := _parse(data)).WhichOneof("request")) == "response_body" and side:
                body = message.response_body
                replies = await side.on_body(body.body, body.end_of_stream)
                self.done = side.done
            elif kind == "request_body" and self._exchange:
                data, end = message.request_body.body, message.request_body.end_of_stream
                del message  # a request that waits must hold its body only once
                replies = await self._on_request_part(data, end)
            else:
                replies = await self._dispatch(kind, message)
            if (exchange := self._exchange) and exchange.state.metadata != self._metadata:
                self._add_metadata(exchange, replies)
        except Recalled as recalled:
            return self._end_with(await replay(recalled))
        except Exception as error:
            return self._end_with(error)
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

    async def _dispatch(self, kind: str | None, message: pb.ProcessingRequest) -> list[bytes]:
        if message.HasField("protocol_config"):
            config = message.protocol_config
            early = config.send_body_without_waiting_for_header_response
            self._modes = Modes.of(config.request_body_mode, config.response_body_mode, early)
        if message.observability_mode:
            log.error("Envoy's ext_proc filter is in observability_mode, where plugins have no effect: turn it off")
            self.done = True
            return []
        if kind == "request_headers" and self._exchange is None:
            return await self._on_request_headers(message.request_headers)
        if kind in ("request_body", "request_trailers"):  # a body comes here only if its headers never did
            return await self._on_request_part(None)
        if kind in ("response_headers", "response_body", "response_trailers"):
            return await self._on_response_part(kind, message)
        raise WrongMode(f"the proxy sent an unknown or repeated ext_proc message ({kind})")

    async def _on_request_headers(self, message: pb.HttpHeaders) -> list[bytes]:
        headers = wire.read_headers(message)
        self._request_id = headers.get("x-request-id", "")
        request_id.set(self._request_id)
        self._exchange = exchange = Exchange(self._processor.runtime, headers)
        self._request = RequestSide(exchange, self._modes)
        replies = await self._request.on_headers(message.end_of_stream)
        needs_body = exchange.chain.needs_body if exchange.chain else exchange.pipeline.needs_response_body
        if needs_body and self._modes.response not in USABLE_RESPONSE_MODES and self._modes.override:
            replies[0] += self._modes.override
            self._overrode = True
        self._after_request_part(exchange, self._request)
        return replies

    async def _on_request_part(self, body: bytes | None, end: bool = True) -> list[bytes]:
        """Takes a piece of the body, or None for the trailers."""
        exchange, request = self._exchange, self._request
        if exchange is None or request is None:
            raise WrongMode("a request body came without its headers: set Envoy's request_header_mode to SEND")
        if self._response is not None and exchange.chain is None:
            return []  # Envoy has answered the client itself
        replies = await (request.on_trailers() if body is None else request.on_body(body, end))
        self._after_request_part(exchange, request)
        return replies

    def _after_request_part(self, exchange: Exchange, request: RequestSide) -> None:
        if (chain := exchange.chain) is None:
            return
        mode = self._response_mode
        if chain.needs_body and mode not in USABLE_RESPONSE_MODES:
            raise response_body_unavailable(self._modes)
        if exchange.fallbacks is not None and mode != FULL_DUPLEX:
            if exchange.fallbacks.needs_attempts:
                raise fallback_unavailable(self._modes)
            exchange.fallbacks = None
        # Under full duplex, whatever Envoy has sent and we have not returned is lost when we close.
        if not (chain.needs_response or mode == FULL_DUPLEX or (request.open and self._modes.request == FULL_DUPLEX)):
            exchange.finish("completed")
            self.done = True

    @property
    def _response_mode(self) -> pb.BodySendMode:
        return FULL_DUPLEX if self._overrode else self._modes.response

    async def _on_response_part(self, kind: str, message: pb.ProcessingRequest) -> list[bytes]:
        exchange, side = self._exchange, self._response
        if side is None:
            if self._first_reply is None and kind == "response_headers" and exchange and exchange.fallbacks:
                route, early_end = exchange.fallbacks, self._processor.early_end
                if route.judges_success or wire.read_status(message.response_headers) >= 300:
                    self._first_reply = HeldFirstReply(exchange, route, self._push, early_end=early_end)
            if self._first_reply is not None:
                return await self._on_first_reply_part(self._first_reply, kind, message)
            if kind != "response_headers" and exchange and exchange.chain and exchange.chain.needs_response:
                raise WrongMode("a response body came without its headers: set Envoy's response_header_mode to SEND")
            side = self._response = ResponseSide(
                exchange, self._response_mode, self.push, early_end=self._processor.early_end
            )
        if kind == "response_headers":
            details = wire.read_details(message) if exchange and exchange.route else None
            is_sure = self._processor.override_works or not self._overrode
            replies = await side.on_headers(message.response_headers, details, is_sure=is_sure)
        elif kind == "response_body":
            replies = await side.on_body(message.response_body.body, message.response_body.end_of_stream)
        else:
            replies = await side.on_trailers()
        self.done = side.done
        return replies

    async def _on_first_reply_part(
        self, first_reply: HeldFirstReply, kind: str, message: pb.ProcessingRequest
    ) -> list[bytes]:
        replies = await first_reply.on_message(kind, message)
        if first_reply.kept is not None:
            self._first_reply, self._response, self.done = None, first_reply.kept, first_reply.kept.done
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
        if (exchange := self._exchange) and exchange.state.metadata != self._metadata:
            self._add_metadata(exchange, replies)
        if self.push is not None:
            await self.push(replies)

    def _add_metadata(self, exchange: Exchange, replies: list[bytes]) -> None:
        try:
            if replies and (current := _plain_copy(exchange.state.metadata)) != self._metadata:
                replies[-1] += wire.metadata(current)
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

    def relay(self, data: bytes) -> list[bytes] | None:
        if (replies := super().relay(data)) is not None and (exchange := self._exchange) and exchange.trace:
            exchange.trace.heard(data)
            self._shown(replies)
        return replies

    async def handle(self, data: bytes) -> list[bytes]:
        if (exchange := self._exchange) and exchange.trace and not self.done:
            exchange.trace.heard(data)
        return self._shown(await super().handle(data))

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

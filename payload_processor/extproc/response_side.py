"""The response's messages, in each of Envoy's body modes."""

from collections.abc import Callable
from time import perf_counter

from payload_processor.api.encoding.compression import is_compressed
from payload_processor.api.errors import Answer, Reject
from payload_processor.api.messages.headers import Headers
from payload_processor.extproc import ext_proc_pb2 as pb
from payload_processor.extproc import wire
from payload_processor.extproc.modes import FULL_DUPLEX, WrongMode
from payload_processor.extproc.origin import origin_by
from payload_processor.pipeline.calling.served import ServedResponse
from payload_processor.pipeline.exchange.exchange import Exchange
from payload_processor.pipeline.reply.buffered import BufferedFlow
from payload_processor.pipeline.reply.response_flow import CUT_SHORT, OPENING, ResponseFlow
from payload_processor.pipeline.reply.response_form import open_decoded, open_response

_NEVER_HAS_BODY = (204, 304)


class ResponseSide:
    """full duplex   the headers reply waits until the flow is ready; then any number of pieces per body message
    BUFFERED      headers reply at once; one body message, whose reply carries the header changes
    STREAMED      headers reply at once; exactly one reply per body message
    NONE          headers only

    Without a flow the response only passes: no hook wants it, or it is Envoy's answer to a request that
    the hooks never saw.
    """

    __slots__ = (
        "_early_end",
        "_exchange",
        "_flow",
        "_mode",
        "_push",
        "_remaining",
        "_status",
        "done",
        "holding",
        "relay",
        "saw_body",
    )

    def __init__(
        self, exchange: Exchange | None, mode: pb.BodySendMode, push: wire.Push | None, early_end: bool
    ) -> None:
        self._push = push
        self._exchange = exchange
        self._mode = mode
        self._early_end = early_end
        self._flow: ResponseFlow | None = None
        self._status: int | None = None
        self._remaining: int | None = None
        self.holding = False  # the headers reply
        self.relay: Callable[[bytes], bytes | None] | None = None  # once a chunk needs no more than its flow's `relay`
        self.saw_body = False
        self.done = False  # the gRPC stream can close without losing anything

    @property
    def status(self) -> int | None:
        """The status that the client has been sent, if any."""
        return None if self.holding else self._status

    @property
    def is_in_mid_body(self) -> bool:
        """Whether Envoy would take a piece of the body, though it answered no message."""
        return self._mode == FULL_DUPLEX and self.saw_body and not (self.holding or self.done)

    def on_headers(
        self,
        message: pb.Incoming.Headers,
        details: str | None = None,
        decoded: ServedResponse | None = None,
        *,
        is_sure: bool = False,
    ) -> wire.Replies:
        """`decoded` is this very response, if a group's judge has already translated all of it.

        `is_sure` says that Envoy is known to be in our `mode`, and has not ignored an override.
        """
        exchange, end = self._exchange, message.end_of_stream
        chain = exchange.chain if exchange else None
        if exchange is None or chain is None or not chain.needs_response:
            self._status = wire.read_status(message)
            self._pass(end or self._mode != FULL_DUPLEX)
            return [wire.reply("response_headers")]
        self.holding = True
        if decoded is None:
            flow = open_response(exchange, chain, wire.read_headers(message), origin_by(details), has_body=not end)
        else:
            flow = open_decoded(exchange, chain, decoded)
        self._flow, self._status = flow, flow.response.status
        return self._after_header_hooks(flow, end, is_sure) if chain.headers else self._begin(flow, end, is_sure)

    async def _after_header_hooks(self, flow: ResponseFlow, end: bool, is_sure: bool) -> list[bytes]:
        await flow.start(can_hold=end or self._mode != pb.STREAMED)
        return await wire.awaited(self._begin(flow, end, is_sure))

    def _begin(self, flow: ResponseFlow, end: bool, is_sure: bool) -> wire.Replies:
        if end:
            return self._end_without_body(flow)
        if not flow.chain.needs_body or self._status == 101:
            self._flow = None
            if flow.response.content.has_lost_edits():
                flow.exchange.lost_change("response body")
            replies = self._release_headers(flow)
            self._pass(self._mode != FULL_DUPLEX)
            return replies
        if self._mode == FULL_DUPLEX:
            # Held even if no hook minds: should Envoy ignore our override, the request times out.
            is_sure = is_sure or flow.follows_a_read_reply
            return self._release_headers(flow) if flow.opens_at_once and is_sure else []
        if self._mode == pb.STREAMED:
            self._prepare_streamed(flow, flow.response.headers)
            return self._release_headers(flow)
        return [wire.reply("response_headers")]

    def _prepare_streamed(self, flow: ResponseFlow, headers: Headers) -> None:
        length = headers.get("content-length", "")
        # With trailers that Envoy does not show us, the length is the only sign of the end.
        self._remaining = int(length) if length.isascii() and length.isdigit() else None
        if isinstance(flow, BufferedFlow) and is_compressed(headers.get("content-encoding", "")):
            del headers["content-encoding"]  # whether hooks will edit the body is not known yet
            flow.always_inflates = True

    def on_body(self, data: bytes, end: bool) -> wire.Replies:
        flow = self._flow
        if not self.saw_body:
            self.saw_body = True
            if self._exchange is not None:
                self._exchange.first_chunk_at = perf_counter()
        if self._mode != FULL_DUPLEX:
            return self._one_reply(flow, data, end)
        if flow is None:
            if end:
                self._pass(end)
            self.relay = bytes
            return wire.pieces("response_body", data, end)
        return [] if not end and flow.collect(data) else self._feed(flow, data, end)

    async def _feed(self, flow: ResponseFlow, data: bytes, end: bool) -> list[bytes]:
        output = await flow.feed(data, end)
        if flow.progress is CUT_SHORT:
            end = end or self._early_end
            output = await flow.set_error_apart(output, self._send_ahead) if self._push else output
            if flow.lasts and self._push and not end:  # the client would stay on a stream that says no more
                await self._send_ahead(output)
                raise Reject(503, "The stream has ended. Open it again.", code="stream_ended")
        self.done = end
        if self.holding:
            if flow.progress is OPENING:
                return []
            replies = self._release_headers(flow)
            return replies + wire.pieces("response_body", output, end) if output or end else replies
        if flow.response.tracked_headers.has_changes():
            self._report_late_changes(flow)
        self.relay = flow.relay
        return wire.pieces("response_body", output, end) if output or end else []

    async def _send_ahead(self, output: bytes) -> None:
        assert self._flow is not None
        assert self._push is not None
        replies = self._release_headers(self._flow) if self.holding else []
        await self._push(replies + wire.pieces("response_body", output, False) if output else replies)

    async def _one_reply(self, flow: ResponseFlow | None, data: bytes, end: bool) -> list[bytes]:
        self.done = end = end or self._mode == pb.BUFFERED
        if flow is None:
            self._pass(end)
            return [wire.reply("response_body")]
        if self._remaining is not None:
            self._remaining -= len(data)
        output = await flow.feed(data, end or self._remaining == 0)
        changed = None if output == data else output
        if self._mode == pb.STREAMED:
            self._report_late_changes(flow)
            return [wire.reply("response_body", None, changed)]
        headers = flow.response.tracked_headers
        if changed is not None and "content-length" in headers:
            headers["content-length"] = str(len(output))
        self.holding = False
        return [wire.reply("response_body", headers.take_changes(), changed)]

    async def on_trailers(self) -> list[bytes]:
        flow, replies = self._flow, []
        self.done = True
        if flow is None:
            self._pass(True)
        elif self._mode == FULL_DUPLEX and not self.saw_body:
            replies = await self._end_without_body(flow)
        elif self._mode == FULL_DUPLEX:
            output = await flow.feed(b"", True)
            replies = self._release_headers(flow) if self.holding else []
            replies += wire.pieces("response_body", output, False) if output else []
        elif not flow.finished and await flow.feed(b"", True):
            raise WrongMode(
                "a response ended with trailers while plugins held some of its body, which this mode cannot "
                "send: set Envoy's response_body_mode to FULL_DUPLEX_STREAMED"
            )
        return [*replies, wire.reply("response_trailers")]

    async def _end_without_body(self, flow: ResponseFlow) -> list[bytes]:
        self.done = True
        output, response = await flow.feed(b"", True), flow.response
        if output and response.status not in _NEVER_HAS_BODY and flow.exchange.request.method != "HEAD":
            # Envoy takes no body reply for a response that has no body.
            raise Answer(output, status=response.status, headers=response.headers)
        return self._release_headers(flow)

    def _release_headers(self, flow: ResponseFlow) -> list[bytes]:
        headers = flow.response.tracked_headers
        if self._flow is not None and flow.edits_body and not (flow.finished and isinstance(flow, BufferedFlow)):
            del headers["content-length"]
        flow.headers_left()
        self.holding, self._status = False, flow.response.status
        return [wire.reply("response_headers", headers.take_changes())]

    def _report_late_changes(self, flow: ResponseFlow) -> None:
        changes = flow.response.tracked_headers.take_changes().keys() - {"content-length"}
        if ":status" in changes and not flow.response.ok:
            # An error must not reach the client as a success, so the response is aborted.
            raise WrongMode(
                "a response turned out to be an error after its status had left: unless a plugin set the status "
                "late, set Envoy's response_body_mode to FULL_DUPLEX_STREAMED"
            )
        if changes:
            flow.exchange.lost_change("response headers")

    def _pass(self, end: bool) -> None:
        self.done = end
        exchange = self._exchange
        if end and exchange is not None:
            if exchange.chain is None:
                exchange.finish("rejected" if 400 <= (self._status or 0) < 500 else "failed", self._status)
            else:
                exchange.finish("failed" if (self._status or 0) >= 500 else "completed", self._status)

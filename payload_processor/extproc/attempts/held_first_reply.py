"""The response to a request of a group, until it is known whose reply the client gets."""

import asyncio
import logging

from payload_processor.api.attempts import FallbackRoute
from payload_processor.extproc import ext_proc_pb2 as pb
from payload_processor.extproc import wire
from payload_processor.extproc.attempts.attempt_loop import deliver_another
from payload_processor.extproc.attempts.replacement_writer import ReplacementWriter
from payload_processor.extproc.modes import FULL_DUPLEX, WrongMode
from payload_processor.extproc.origin import FROM_BACKEND, SERVICE_TIME_HEADER, origin_by
from payload_processor.extproc.response_side import ResponseSide
from payload_processor.pipeline.exchange.exchange import Exchange
from payload_processor.pipeline.reply.attempt_judge import AttemptJudge, Verdict

log = logging.getLogger(__name__)


class HeldFirstReply:
    """Holds what Envoy sends, and judges it.

    If it wins, `kept` is an ordinary `ResponseSide` that has been given all of it, and this object's work is done.
    If it loses, `writer` is set: the session runs `deliver_another` as `task`, and Envoy's further bytes are discarded.
    """

    def __init__(self, exchange: Exchange, route: FallbackRoute, push: wire.Push, *, early_end: bool) -> None:
        self._exchange = exchange
        self._route = route
        self._push = push
        self._early_end = early_end
        self._headers: pb.Incoming.Headers
        self._details: str | None = None
        self._judge: AttemptJudge
        self.saw_body = False
        self.kept: ResponseSide | None = None
        self.writer: ReplacementWriter | None = None
        self.task: asyncio.Task[None] | None = None

    @property
    def holding(self) -> bool:
        """Whether it is still waiting for Envoy to send enough to judge by."""
        return self.writer is None and self.kept is None

    @property
    def status(self) -> int | None:
        """The status that the client has been sent, if any."""
        return self.writer.status if self.writer else None

    async def on_message(self, kind: str, message: pb.Incoming) -> list[bytes]:
        data, ended_with = b"", None
        if kind == "response_headers":
            self._open_judge(message.response_headers, wire.read_details(message))
            if not message.response_headers.end_of_stream:
                return []
            ended_with = "headers"
        elif kind == "response_body":
            self.saw_body = True
            data, ended_with = message.response_body.body, "body" if message.response_body.end_of_stream else None
        else:
            ended_with = "trailers"
        if self.writer is None:
            verdict = self._judge.feed(data, ended_with is not None)
            if verdict is Verdict.WON:
                return await self._keep(ended_with)
            if verdict is Verdict.LOST:
                self._open_writer()
        if self.writer is not None and ended_with:
            self.writer.envoy_ended(trailers=ended_with == "trailers")
        return []

    async def deliver_another(self) -> None:
        assert self.writer is not None
        await deliver_another(self._exchange, self._route, self.writer)

    def cancel(self) -> None:
        if self.task is not None:
            self.task.cancel()
            self.task = None

    def _open_judge(self, message: pb.Incoming.Headers, details: str | None) -> None:
        headers = wire.read_headers(message)
        self._headers, self._details = message, details
        is_backends = details == FROM_BACKEND or (details is None and SERVICE_TIME_HEADER in headers)
        if self._route.processor_sends_first and is_backends:
            raise WrongMode("Envoy sent a request with an unknown x-gateway-backend upstream: add the refusal route")
        is_unexplained = details is None and not (is_backends or self._route.processor_sends_first)
        if is_unexplained and wire.read_status(message) >= 400:
            log.warning(
                "Envoy does not say who made a response, so a backend's failure may go without a fallback: "
                "add response.code_details to its ext_proc filter's response_attributes"
            )
        self._judge = AttemptJudge(self._exchange, self._route, headers, origin_by(details))

    def _open_writer(self) -> None:
        held = wire.read_headers(self._headers)
        self.writer = ReplacementWriter(
            self._exchange, held, self._push, can_stream=self.saw_body, early_end=self._early_end
        )
        self.writer.envoys_headers = self._details not in (None, FROM_BACKEND)

    async def _keep(self, ended_with: str | None) -> list[bytes]:
        side = self.kept = ResponseSide(self._exchange, FULL_DUPLEX, self._push, self._early_end)
        # A cache must see the reply's headers before they are decoded.
        decoded = self._judge.decoded if self.saw_body and not self._exchange.recording else None
        replies = await wire.awaited(side.on_headers(self._headers, self._details, decoded))
        if self.saw_body:
            replies += await wire.awaited(side.on_body(self._judge.take_bytes(), ended_with == "body"))
        return replies + await side.on_trailers() if ended_with == "trailers" else replies

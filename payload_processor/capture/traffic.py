"""What passed through Envoy, put together again from the ext_proc messages of one request."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from time import sleep
from typing import Any

from payload_processor.api.messages.headers import Headers
from payload_processor.extproc import ext_proc_pb2 as pb
from payload_processor.extproc import wire

_MESSAGES_PER_TURN = 50  # after which the event loop's thread gets the interpreter back


@dataclass
class Leg:
    """One direction, as it came to the processor or as it left. `at` is None until its headers have."""

    headers: Headers = field(default_factory=Headers)
    pieces: list[bytes] = field(default_factory=list)
    at: float | None = None
    last_at: float = 0
    ended: bool = False


class Traffic:
    """`upstream.at` is None if the request never left, and `client.at` if the client got no reply."""

    def __init__(self, arrived: Headers, messages: Iterable[tuple[float, bool, bytes]]) -> None:
        self.request, self.upstream = Leg(arrived), Leg(arrived.copy())
        self.reply, self.client = Leg(), Leg()
        self.details: str | None = None
        self._sides = {"request": (self.request, self.upstream), "response": (self.reply, self.client)}
        self._awaits_our_word = False
        for count, (at, is_ours, data) in enumerate(messages, 1):
            (self._said if is_ours else self._heard)(at, data)
            if not count % _MESSAGES_PER_TURN:
                sleep(0)
        if self._awaits_our_word:
            self.upstream.at = None

    def _heard(self, at: float, data: bytes) -> None:
        message = pb.Incoming.FromString(data)
        kind = message.WhichOneof("request") or ""
        direction, _, part = kind.partition("_")
        if direction not in self._sides:
            return
        came, left = self._sides[direction]
        content = getattr(message, kind)
        came.last_at, came.ended = at, part == "trailers" or content.end_of_stream
        if part == "body":
            came.pieces.append(content.body)
            self._awaits_our_word |= direction == "request"
        elif kind == "response_headers":
            came.headers, came.at, self.details = wire.read_headers(content), at, wire.read_details(message)
            left.headers = came.headers.copy()

    def _said(self, at: float, data: bytes) -> None:
        message = pb.ProcessingResponse.FromString(data)
        kind = message.WhichOneof("response") or ""
        if kind == "immediate_response":
            self._answered(at, message.immediate_response)
        elif kind.endswith(("_headers", "_body")):
            came, left = self._sides[kind.partition("_")[0]]
            common = getattr(message, kind).response
            wire.apply_mutation(left.headers, common.header_mutation)
            self._awaits_our_word &= not kind.startswith("request")
            if kind.endswith("_headers"):
                left.at = at
            else:
                left.pieces.append(_piece_in(common.body_mutation, came))
            left.last_at = at

    def _answered(self, at: float, answer: pb.ImmediateResponse) -> None:
        if self.reply.at is None:
            self.upstream.at = None
        if not self.client.pieces:  # later it only breaks the response off
            self.client.headers = Headers({":status": str(answer.status.code)})
            wire.apply_mutation(self.client.headers, answer.headers)
            self.client.pieces, self.client.at = [answer.body], at


def _piece_in(mutation: Any, came: Leg) -> bytes:
    match mutation.WhichOneof("mutation"):
        case "streamed_response":
            return bytes(mutation.streamed_response.body)
        case None:  # what has just come goes on
            return came.pieces[-1] if came.pieces else b""
        case _:
            return bytes(mutation.body)

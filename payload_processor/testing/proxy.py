"""Envoy's side of the ext_proc protocol in full duplex, without sockets."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.json_format import MessageToDict

from payload_processor.api.messages.headers import ENVOYS_OWN, Headers
from payload_processor.extproc import ext_proc_pb2 as pb
from payload_processor.extproc.origin import FROM_BACKEND
from payload_processor.extproc.session import Session
from payload_processor.extproc.wire import METADATA_NAMESPACE, NO_CONTEXT, apply_mutation, awaited


@dataclass
class Side:
    """One direction of the traffic, as it leaves the proxy. `released` once its headers have."""

    headers: Headers = field(default_factory=Headers)
    pieces: list[bytes] = field(default_factory=list)
    released: bool = False
    ended: bool = False


class Proxy:
    """Serves one request."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.request = Side()
        self.response = Side()
        self.metadata: dict[str, Any] = {}
        self.answered = False  # by the processor itself
        self.aborted = False  # the client's response broke off
        self.over = asyncio.Event()  # a pushed reply has ended, or its client has left
        session.push = self._take_pushed

    async def send_headers(
        self, direction: str, pairs: Iterable[tuple[str, str]], *, end: bool, details: str = FROM_BACKEND
    ) -> None:
        side: Side = getattr(self, direction)
        side.headers, side.ended = Headers(pairs), end
        message = pb.ProcessingRequest()
        headers = getattr(message, f"{direction}_headers")
        headers.end_of_stream = end
        if direction == "response":
            message.attributes["envoy.filters.http.ext_proc"]["response.code_details"] = details
        for name, value in side.headers.pairs():
            headers.headers.headers.add(key=name, raw_value=value.encode(errors="surrogatepass"))
        await self._exchange(message)

    async def send_body(self, direction: str, data: bytes, *, end: bool) -> None:
        message = pb.ProcessingRequest()
        body = getattr(message, f"{direction}_body")
        body.body, body.end_of_stream = data, end
        await self._exchange(message)

    async def _exchange(self, message: pb.ProcessingRequest) -> None:
        self._take(await awaited(self.session.handle(message.SerializeToString() + NO_CONTEXT)))

    async def _take_pushed(self, replies: list[bytes]) -> None:
        self._take(replies)
        if self.session.done:
            self.over.set()

    def _take(self, replies: list[bytes]) -> None:
        for data in replies:
            reply = pb.ProcessingResponse.FromString(data)
            if reply.HasField("dynamic_metadata"):
                self.metadata.update(MessageToDict(reply.dynamic_metadata)[METADATA_NAMESPACE])
            kind = str(reply.WhichOneof("response"))
            if kind == "immediate_response":
                self._answer(reply.immediate_response)
                continue
            direction, _, part = kind.partition("_")
            side, common = getattr(self, direction), getattr(reply, kind).response
            if refused := [o.header.key for o in common.header_mutation.set_headers if _is_fixed(o.header.key)]:
                problem = f"Envoy does not let a plugin set {refused[0]}.".encode()
                self._answer(pb.ImmediateResponse(status=pb.HttpStatus(code=500), body=problem))
                self.session.close()
                return
            if part == "headers":
                apply_mutation(side.headers, common.header_mutation)
                side.released = True
            else:
                side.pieces.append(common.body_mutation.streamed_response.body)
                side.ended = common.body_mutation.streamed_response.end_of_stream

    def _answer(self, answer: pb.ImmediateResponse) -> None:
        if self.response.released:
            self.aborted = True
            return
        self.answered = True
        self.response = Side(Headers({":status": str(answer.status.code)}), [answer.body], True, True)
        apply_mutation(self.response.headers, answer.headers)


def _is_fixed(name: str) -> bool:
    return name == "host" or (name.startswith(ENVOYS_OWN) and name not in (":path", ":status"))

"""The backends of one request in a test, as Envoy and the processor's own attempts reach them."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import NoReturn

from payload_processor.api.attempts import NO_BACKEND
from payload_processor.api.contracts.translation import BACKEND_HEADER
from payload_processor.api.messages.headers import Headers
from payload_processor.api.network.http import HttpCall
from payload_processor.testing.proxy import Proxy
from payload_processor.testing.replies import BackendReply
from payload_processor.testing.result import BackendRequest

ReplySource = BackendReply | Callable[[BackendRequest], BackendReply]
Replies = ReplySource | Mapping[str, ReplySource]
# What Envoy answers for itself, and its `response.code_details`.
NO_ROUTE = BackendReply({"error": {"message": "No route.", "code": "no_route"}}, 502), "cluster_not_found"
_PLAIN = {"content-type": "text/plain"}
FOR_FAULT = {
    "unreachable": (BackendReply("upstream connect error", 503, _PLAIN), "upstream_reset_before_response_started"),
    "silent": (BackendReply("upstream request timeout", 504, _PLAIN), "response_timeout"),
}


class Backends:
    """The client leaves when a backend has no reply, or after `abort_after` bytes of a successful one."""

    def __init__(self, proxy: Proxy, replies: Replies | None, cuts: list[int], abort_after: int | None) -> None:
        self._proxy = proxy
        self._replies = replies
        self._cuts = cuts
        self._abort_after = abort_after
        self._error: Exception | None = None
        self.requests: list[BackendRequest] = []
        self.last_reply = b""

    async def play(self) -> None:
        """From the request's leaving Envoy until the client has its reply or has left."""
        proxy = self._proxy
        request = BackendRequest(proxy.request.headers, b"".join(proxy.request.pieces))
        if request.headers.get(BACKEND_HEADER) == NO_BACKEND:
            await self._send(*NO_ROUTE)
        elif (reply := self._reply_to(request)) is None:
            return
        elif reply.fault:
            await self._send(*FOR_FAULT[reply.fault])
        else:
            await self._send(reply, "via_upstream", self._leaves_after(reply))
        if proxy.session.is_replacing and not proxy.session.done:
            await proxy.over.wait()
        if self._error:
            raise self._error

    async def attempt(self, call: HttpCall) -> "ScriptedIncoming":
        request = BackendRequest(call.headers.copy(), call.raw)
        try:
            reply = self._reply_to(request)
        except Exception as error:  # the test's own mistake, which must not pass for the gateway's
            reply, self._error = None, error
        if reply is None:
            return await leave(self._proxy)
        if reply.fault:
            raise TimeoutError if reply.fault == "silent" else ConnectionError("it is scripted so")
        leaves_after = self._leaves_after(reply)
        pieces = self._pieces(reply.raw[:leaves_after])
        return ScriptedIncoming(Headers(reply.header_pairs), pieces, None if leaves_after is None else self._proxy)

    def _reply_to(self, request: BackendRequest) -> BackendReply | None:
        self.requests.append(request)
        given = self._replies
        source = given.get(request.headers.get(BACKEND_HEADER, "")) if isinstance(given, Mapping) else given
        reply = source(request) if callable(source) else source
        self.last_reply = reply.raw if reply else b""
        return reply

    def _leaves_after(self, reply: BackendReply) -> int | None:
        return None if isinstance(self._replies, Mapping) and reply.status >= 400 else self._abort_after

    async def _send(self, reply: BackendReply, details: str, leaves_after: int | None = None) -> None:
        await self._proxy.send_headers("response", reply.header_pairs, end=not reply.raw, details=details)
        for piece in self._pieces(reply.raw[:leaves_after]):
            await self._proxy.send_body("response", piece, end=False)
        if leaves_after is not None:
            self._proxy.over.set()
        elif reply.raw:
            await self._proxy.send_body("response", b"", end=True)

    def _pieces(self, raw: bytes) -> Iterator[bytes]:
        offsets = [0, *(cut for cut in self._cuts if 0 < cut < len(raw)), len(raw)]
        return (raw[start:end] for start, end in pairwise(offsets) if start < end)


class ScriptedIncoming:
    """`leaving` is the proxy whose client leaves in place of the body's end."""

    def __init__(self, headers: Headers, pieces: Iterator[bytes], leaving: Proxy | None = None) -> None:
        self.headers = headers
        self._pieces = pieces
        self._leaving = leaving

    async def read(self) -> bytes:
        piece = next(self._pieces, b"")
        return piece if piece or self._leaving is None else await leave(self._leaving)

    def close(self) -> None:
        pass


async def leave(proxy: Proxy) -> NoReturn:
    """Waits for the cancellation that a client's leaving brings."""
    proxy.over.set()
    while True:
        await asyncio.Event().wait()

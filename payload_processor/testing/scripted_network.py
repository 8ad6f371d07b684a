"""Answering what the processor itself sends: attempts, side calls, and calls of `context.http`."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase

from payload_processor.api.contracts.translation import SideReply
from payload_processor.api.messages.headers import Headers
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.api.network.http import HttpCall, Incoming
from payload_processor.dialects.endpoints import dialect_for
from payload_processor.testing.backends import Backends, ScriptedIncoming
from payload_processor.testing.replies import BackendReply
from payload_processor.testing.result import read_reply

HttpAnswers = Mapping[str, BackendReply | Callable[[HttpCall], BackendReply]]


class NetworkScript:
    """Implements `ScriptedNetwork`. A key of `answers` is a URL or a glob, with or without a method before it.

    The first that matches answers.
    """

    def __init__(
        self, answers: HttpAnswers, backends: Backends | None = None, side_reply: BackendReply | None = None
    ) -> None:
        self._answers = answers
        self._backends = backends
        self._side_reply = side_reply
        self.calls: list[HttpCall] = []

    async def open(self, call: HttpCall) -> Incoming:
        if call.backend is not None and self._backends is not None:
            return await self._backends.attempt(call)
        self.calls.append(call)
        answer = next((answer for key, answer in self._answers.items() if _matches(key, call)), None)
        if answer is None:
            raise ConnectionError(f"the test gives no http answer for {call.method} {call.url.partition('?')[0]}")
        reply = answer(call) if callable(answer) else answer
        if reply.fault:
            raise (TimeoutError if reply.fault == "silent" else ConnectionError)(f"the server is {reply.fault}")
        return ScriptedIncoming(Headers(reply.header_pairs), iter([reply.raw]))

    def side_reply(self, request: InferenceRequest) -> SideReply | None:
        if (reply := self._side_reply) is None:
            return None
        read, _ = read_reply(dialect_for("POST", request.path), reply.status, reply.raw, is_stream=False)
        body = reply.body if isinstance(reply.body, dict) else {}
        return SideReply(reply.status, Headers(reply.header_pairs[1:]), body, reply.raw, read.text)


def _matches(key: str, call: HttpCall) -> bool:
    method, _, pattern = key.rpartition(" ")
    urls = (call.url, call.url.partition("?")[0])
    return method.upper() in ("", call.method) and any(url == pattern or fnmatchcase(url, pattern) for url in urls)

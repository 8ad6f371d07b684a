"""Answering what plugins send with `context.http`."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase

from payload_processor.api.headers import Headers
from payload_processor.api.http import HttpCall, HttpReply
from payload_processor.testing.replies import BackendReply

HttpAnswers = Mapping[str, BackendReply | Callable[[HttpCall], BackendReply]]


class HttpScript:
    """A key is a URL or a glob, with or without a method before it. The first that matches answers."""

    def __init__(self, answers: HttpAnswers) -> None:
        self._answers = answers
        self.calls: list[HttpCall] = []

    def __call__(self, call: HttpCall) -> HttpReply:
        self.calls.append(call)
        answer = next((answer for key, answer in self._answers.items() if _matches(key, call)), None)
        if answer is None:
            raise ConnectionError(f"the test gives no http answer for {call.method} {call.url.partition('?')[0]}")
        reply = answer(call) if callable(answer) else answer
        if reply.fault:
            raise (TimeoutError if reply.fault == "silent" else ConnectionError)(f"the server is {reply.fault}")
        return HttpReply(reply.status, Headers(reply.header_pairs[1:]), reply.raw)


def _matches(key: str, call: HttpCall) -> bool:
    method, _, pattern = key.rpartition(" ")
    urls = (call.url, call.url.partition("?")[0])
    return method.upper() in ("", call.method) and any(url == pattern or fnmatchcase(url, pattern) for url in urls)

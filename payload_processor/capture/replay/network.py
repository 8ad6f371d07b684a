"""The backends and services of one request, answering as they did when it was captured, or not at all."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from payload_processor.api.attempts import NO_BACKEND
from payload_processor.api.contracts.translation import BACKEND_HEADER, SideReply
from payload_processor.api.messages.headers import Headers
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.api.network.http import HttpCall, Incoming
from payload_processor.capture.reading import parsed
from payload_processor.capture.record import Call, Captured
from payload_processor.capture.recorder import Recorder
from payload_processor.capture.redaction import Redactor
from payload_processor.capture.replay.sameness import is_same, without_random_ids
from payload_processor.extproc.origin import FROM_BACKEND
from payload_processor.testing.backends import FOR_FAULT, NO_ROUTE, leave
from payload_processor.testing.proxy import Proxy
from payload_processor.testing.replies import BackendReply


def fault_of(call: Call) -> str | None:
    """As in `BackendReply`, if no backend answered."""
    if call.result == "timeout" and (call.details != FROM_BACKEND or call.reply is None):
        return "silent"
    is_envoys = call.result == "unreachable" and call.details not in (None, FROM_BACKEND)
    return "unreachable" if is_envoys or (call.reply is None and call.ending == "dropped") else None


def _question(url: str, body: bytes) -> tuple[Any, ...]:
    """What must agree for a recorded reply to stand for the reply to another request."""
    fields = fields if isinstance(fields := parsed(body), dict) else {}
    return Redactor(()).text(url.partition("?")[0]), fields.get("model"), bool(fields.get("stream"))


class RecordedNetwork:
    """Implements `ScriptedNetwork`. `missing` says what was asked for that was never recorded.

    `is_unchanged` tells by its name whether a plugin has the parameters that it had.
    """

    recorder: Recorder  # of the replay

    def __init__(self, captured: Captured, proxy: Proxy, is_unchanged: Callable[[str], bool]) -> None:
        self._proxy = proxy
        self._is_unchanged = is_unchanged
        self._client_left = captured.summary.outcome == "aborted"
        self._attempts = captured.attempts
        self._calls = [call for call in captured.calls if call.plugin is not None and call.backend is None]
        self._side_answers = list(captured.side_answers)
        self.missing: str | None = None
        self.lacks_side_reply = False

    async def play(self) -> None:
        """From the request's leaving Envoy until the client has its reply or has left."""
        proxy, headers = self._proxy, self._proxy.request.headers
        if (backend := headers.get(BACKEND_HEADER)) == NO_BACKEND:
            await self._send_whole(*NO_ROUTE)
        else:
            url = self.recorder.url_of(backend, headers[":path"])
            if (call := self._take_attempt(backend, url, b"".join(proxy.request.pieces))) is None:
                return
            if (fault := fault_of(call)) and call.details in (None, FROM_BACKEND):
                await self._send_whole(*FOR_FAULT[fault])
            elif not await self._send(call):
                self._note_cut(call)
                return
        if proxy.session.is_replacing and not proxy.session.done:
            await proxy.over.wait()

    async def _send_whole(self, reply: BackendReply, details: str) -> None:
        await self._proxy.send_headers("response", reply.header_pairs, end=False, details=details)
        await self._proxy.send_body("response", reply.raw, end=True)

    async def _send(self, call: Call) -> bool:
        """Whether the recording was enough."""
        if (reply := call.reply) is None:
            return False
        proxy, is_bare = self._proxy, call.ending == "whole" and not reply.body
        await proxy.send_headers("response", _pairs(call), end=is_bare, details=call.details or FROM_BACKEND)
        for piece in _pieces(call):
            await proxy.send_body("response", piece, end=False)
        is_enough = call.ending != "open" or proxy.session.is_replacing or self.recorder.outcome is not None
        if is_enough and not is_bare:
            await proxy.send_body("response", b"", end=True)
        return is_enough

    def _take_attempt(self, backend: str | None, url: str, body: bytes) -> Call | None:
        asked = _question(url, body)
        for position, call in enumerate(self._attempts):
            if call.backend == backend and _question(call.url, call.sent.body) == asked:
                return self._attempts.pop(position)
        self.missing = f"from {backend or 'the default upstream'}" + (f" for {asked[1]}" if asked[1] else "")
        return None

    def _note_cut(self, call: Call) -> None:
        if not self._client_left:
            self.missing = f"for the rest of the stream from {call.backend or 'the default upstream'}"

    async def open(self, call: HttpCall) -> Incoming:
        is_attempt = call.backend is not None and self.recorder.plugin_at_work is None
        found = self._take_attempt(call.backend, call.url, call.raw) if is_attempt else self._take_call(call)
        if found is None and not is_attempt:
            raise ConnectionError("there is no recorded reply")
        if found is not None and (fault := fault_of(found) or (found.reply is None and not is_attempt and "silent")):
            raise TimeoutError if fault == "silent" else ConnectionError("as recorded")
        if found is None or found.reply is None:
            return await leave(self._proxy)
        return _Replayed(found, self._at_the_cut if is_attempt else _time_out)

    async def _at_the_cut(self, call: Call) -> bytes:
        if self.recorder.outcome is not None:
            return b""
        self._note_cut(call)
        return await leave(self._proxy)

    def _take_call(self, call: HttpCall) -> Call | None:
        plugin, place = self.recorder.plugin_at_work, _question(call.url, b"")
        for position, then in enumerate(self._calls):
            is_there = _question(then.url, b"") == place and then.sent.headers.get(":method") == call.method
            if is_there and self._asks_the_same(plugin, then.plugin, then.sent.body, call.raw):
                return self._calls.pop(position)
        self._note_missing(plugin, call.url.split("/")[2].rpartition("@")[2])
        return None

    def side_reply(self, request: InferenceRequest) -> SideReply:
        plugin = self.recorder.plugin_at_work
        backend = self.recorder.side_answers[-1].backend if plugin else "a backend"
        for position, then in enumerate(self._side_answers):
            if then.backend == backend and self._asks_the_same(plugin, then.plugin, then.asked, request.raw):
                del self._side_answers[position]
                if (reply := then.reply) is None:
                    raise TimeoutError if then.timed_out else ConnectionError("as recorded")
                return SideReply(reply.status or 0, reply.headers, parsed(reply.body), reply.body, then.text)
        self._note_missing(plugin, backend)
        raise ConnectionError("there is no recorded reply")

    def _asks_the_same(self, plugin: str | None, asker: str | None, asked: bytes, asks: bytes) -> bool:
        is_as_it_was = plugin is not None and plugin == asker and self._is_unchanged(plugin)
        return is_as_it_was or is_same(parsed(without_random_ids(asked)), parsed(without_random_ids(asks)))

    def _note_missing(self, plugin: str | None, place: str) -> None:
        if self.recorder.outcome is None:  # what is sent afterwards, such as an audit record, changes nothing
            self.missing, self.lacks_side_reply = f"for the call of {plugin or 'a plugin'} to {place}", True


def _pairs(call: Call) -> list[tuple[str, str]]:
    assert call.reply is not None
    return [pair for pair in call.reply.pairs if pair[0] != "content-length"]


def _pieces(call: Call) -> Iterator[bytes]:
    body = call.reply.body if call.reply else b""
    return filter(None, (body[start:end] for start, end in pairwise([0, *call.cuts, len(body)])))


async def _time_out(call: Call) -> bytes:
    raise TimeoutError


class _Replayed:
    """Implements `Incoming`. `at_the_cut` is awaited if more is read than was recorded."""

    def __init__(self, call: Call, at_the_cut: Callable[[Call], Any]) -> None:
        self.headers = Headers(_pairs(call))
        self._call = call
        self._pieces = _pieces(call)
        self._at_the_cut = at_the_cut

    async def read(self) -> bytes:
        if (piece := next(self._pieces, b"")) or self._call.ending == "whole":
            return piece
        if self._call.ending == "dropped":
            raise ConnectionError("as recorded")
        return bytes(await self._at_the_cut(self._call))

    def close(self) -> None:
        pass

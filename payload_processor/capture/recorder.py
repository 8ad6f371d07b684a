"""Noting what happens to one request. This runs on the event loop, so it does little but keep references."""

from collections import defaultdict
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter, time
from typing import Any, Protocol

from payload_processor.api.conditions import Conditions, put_under
from payload_processor.api.content.events import Delta, Failed, PartKey
from payload_processor.api.contracts.recall import RecordedReply
from payload_processor.api.contracts.translation import SideReply
from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.api.errors import Answer, Reject
from payload_processor.api.messages.headers import Headers
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.api.network.http import HttpCall, Incoming
from payload_processor.api.state import CycleState, Outcome
from payload_processor.capture.gist import Gist, gist_of
from payload_processor.capture.record import Call, Ending, Message, Refusal, SideAnswer, Stage
from payload_processor.pipeline.calling.served import ServedRequest
from payload_processor.pipeline.chain.plugin import CHUNK, ENCODE, EVENT, PICK, RECALL, Step
from payload_processor.pipeline.chain.trace import Trace

MAX_EXCHANGE_BYTES = 96 * 1024 * 1024
# What Python needs to keep a piece besides its bytes, a stage with its headers, and an exchange besides those.
_PIECE_BYTES, _STAGE_BYTES, _EXCHANGE_BYTES = 150, 2048, 8 * 1024


class Sink(Protocol):
    def hold(self, size: int) -> bool: ...

    def drop(self) -> None: ...

    def submit(self, recorder: "Recorder") -> None: ...


class Selection(Protocol):
    def __call__(self, state: CycleState, ending: Ending) -> bool:
        """Whether to keep an exchange that has ended so."""


@dataclass
class OpenStage:
    """`stage.before` is None for a request that no plugin had edited yet. The texts are of events or chunks."""

    step: Step
    stage: Stage
    headers_before: Headers | None = None
    headers_after: Headers | None = None
    encoded: bool = False  # so the first attempt has what it made
    # By part, since a key could not be found among the pieces of parts that take turns.
    texts_in: dict[PartKey | None, list[str]] = field(default_factory=lambda: defaultdict(list))
    texts_out: dict[PartKey | None, list[str]] = field(default_factory=lambda: defaultdict(list))


@dataclass
class OpenCall:
    call: Call
    pieces: list[bytes] = field(default_factory=list)


class Recorder(Trace):
    """Serves one request."""

    def __init__(self, state: CycleState, sink: Sink, wanted: Selection, conditions: Conditions) -> None:
        self.state = state
        self.time = time()
        self.conditions = conditions
        put_under(conditions, state)
        self.arrived = state.request.headers.copy()
        self.dialect = state.request.dialect
        self.wire: list[tuple[float, bool, bytes]] = []  # when, whether it was ours, and the message
        self.stages: list[OpenStage] = []
        self.calls: list[OpenCall] = []
        self.side_answers: list[SideAnswer] = []
        self.outcome: Outcome | None = None
        self.gist: Gist | None = None
        self.seconds = 0.0
        self.held = 0
        self.is_cut = False
        self._sink = sink
        self._wanted = wanted
        self._is_dropped = self._is_closed = False
        self._streaming: dict[Step, OpenStage] = {}
        self._current: OpenStage | None = None
        self._argument: Any = None
        self._entered_at = 0.0
        self._request_body: bytes | None = None
        self._response_body = b""

    def now(self) -> float:
        return perf_counter() - self.state.started_at

    @property
    def plugin_at_work(self) -> str | None:
        return self._current.stage.plugin if self._current else None

    def url_of(self, backend: str | None, path: str) -> str:
        """Where Envoy sends a request, or only the path if that is up to Envoy's own routes."""
        for opened in self.stages:
            for upstream in opened.step.plugin.instance.upstreams if opened.encoded else ():
                if upstream.name == backend:
                    return "/".join(upstream.url.split("/")[:3]) + path
        return path

    def keeps(self, size: int) -> bool:
        """Whether there is room for a further piece of `size` bytes."""
        size += _PIECE_BYTES if self.held else _EXCHANGE_BYTES
        if self._is_dropped or self._is_closed or self.is_cut:
            return False
        if self.held + size > MAX_EXCHANGE_BYTES:
            self.is_cut = True
        elif self._sink.hold(size):
            self.held += size
            return True
        else:
            self._is_dropped = True
            self._let_go()
        return False

    def _let_go(self) -> None:
        self._sink.hold(-self.held)
        self.held = 0
        for call in self.calls:
            call.pieces.clear()
        self.wire, self.stages, self.side_answers, self.calls, self._streaming = [], [], [], [], {}

    def heard(self, message: bytes) -> None:
        if self.keeps(len(message)):
            self.wire.append((self.now(), False, message))

    def said(self, replies: Sequence[bytes]) -> None:
        for reply in replies:
            if self.keeps(len(reply)):
                self.wire.append((self.now(), True, reply))

    def before_hook(self, step: Step, arguments: tuple[Any, ...]) -> None:
        if step.hook in (EVENT, CHUNK):
            if (opened := self._streaming.get(step)) is None:
                opened = self._streaming[step] = self._open(step)
            self._argument = arguments[1]
        else:
            opened, self._argument = self._open(step), arguments[0]
            opened.headers_before = arguments[0].headers.copy()
            if isinstance(arguments[0], ServedRequest):
                self.conditions.draw_for(step.plugin.name, step.hook)
            else:
                self._response_body = _body_of(arguments[0])
        self._current, self._entered_at = opened, perf_counter()

    def _open(self, step: Step) -> OpenStage:
        opened = OpenStage(step, Stage(step.plugin.name, step.plugin.type, step.hook, "", self.now()))
        if self.keeps(_STAGE_BYTES):  # an MCP stream has one for each message
            self.stages.append(opened)
        return opened

    def skipped(self, step: Step, reason: str) -> None:
        if self._current is not None:
            self._current.stage.note = f"skipped: {reason}"

    def after_hook(self, step: Step, result: Any, error: BaseException | None) -> None:
        opened, argument, self._current, self._argument = self._current, self._argument, None, None
        if opened is None or self._is_closed:
            return
        stage = opened.stage
        stage.seconds += perf_counter() - self._entered_at
        if step.hook in (EVENT, CHUNK):
            self._note_text(opened, argument, [] if error else result)
        else:
            opened.headers_after = argument.headers.copy()
            if step.hook not in (RECALL, ENCODE):  # or they would be credited with the core's asking for usage
                self._note_body(stage, argument)
        if isinstance(error, Reject):
            stage.refusal = Refusal(error.status, error.code, error.message)
        elif isinstance(error, Answer):
            stage.note = f"answered with {error.status}"
        elif isinstance(error, Exception):
            stage.note = f"raised {type(error).__name__}: {error}"
        elif step.hook == PICK:
            stage.note = stage.note or f"picked {getattr(result, 'name', result)}"
        elif isinstance(result, RecordedReply) and self.keeps(len(result.raw)):
            stage.note, stage.recalled = "had the reply", Message(result.headers.pairs(), result.raw)
        elif step.hook == ENCODE:
            opened.encoded = result is not None

    def _note_text(self, opened: OpenStage, given: Any, result: Any) -> None:
        if opened.step.plugin.declares("observes_only"):
            return
        if isinstance(given, str):
            made = given if result is None else result if isinstance(result, str) else ""
            if self.keeps(len(given) + len(made)):
                opened.texts_in[None].append(given)
                opened.texts_out[None].append(made)
            return
        if isinstance(given, Delta) and self.keeps(len(given.text)):
            opened.texts_in[given.key].append(given.text)
        for event in result if isinstance(result, list) else (given,):
            if isinstance(event, Delta) and self.keeps(len(event.text)):
                opened.texts_out[event.key].append(event.text)
            elif isinstance(event, Failed) and event is not given:
                opened.stage.refusal = Refusal(event.status, None, event.message)

    def _note_body(self, stage: Stage, message: Any) -> None:
        if not isinstance(message, ServedRequest):
            before, after, self._response_body = self._response_body, _body_of(message), b""
            if before != after and self.keeps(len(before) + len(after)):
                stage.before, stage.after = before, after
            return
        with suppress(Reject):  # the pipeline reports a body that cannot be sent
            content = message.content
            edited = content.edited_bytes()
            if edited is None and self.gist is None and content.parsed and not content.folded_field:
                self.gist = gist_of(self.dialect, message.model, content.parsed)  # which spares the writer a parse
            if edited is not None and edited != self._request_body and self.keeps(len(edited)):
                stage.before, stage.after, self._request_body = self._request_body, edited, edited

    async def http_call(self, call: HttpCall, reply: Awaitable[Incoming]) -> Incoming:
        if self.outcome is not None or not self.keeps(len(call.raw)):
            return await reply
        sent = Message(Headers({":method": call.method, **call.headers}).pairs(), call.raw)
        plugin = self.plugin_at_work or (None if call.backend else "a plugin")
        opened = OpenCall(Call(sent, self.now(), plugin, call.backend, call.url))
        self.calls.append(opened)
        try:
            incoming = await reply
        except ConnectionError:
            opened.call.ending = "dropped"
            raise
        finally:
            opened.call.ended_at = self.now()
        opened.call.reply, opened.call.answered_at = Message(incoming.headers.pairs()), self.now()
        return _RecordedIncoming(incoming, opened, self)

    async def side_call(self, backend: str, request: InferenceRequest, reply: Awaitable[SideReply]) -> SideReply:
        if self._current is None or not self.keeps(len(request.raw)):
            return await reply
        self.side_answers.append(answer := SideAnswer(self._current.stage.plugin, backend, request.raw))
        try:
            given = await reply
        except ConnectionError:
            raise
        except BaseException:
            answer.timed_out = True
            raise
        pairs = Headers({**given.headers, ":status": str(given.status)}).pairs()
        if self.keeps(len(body := dump_json(given.body))):
            answer.reply, answer.text = Message(pairs, body), given.text
        return given

    def finish(self, outcome: Outcome, model: str) -> None:
        self.outcome, self.seconds = outcome, self.now()

    @property
    def ending(self) -> Ending:
        assert self.outcome is not None
        kind = self.outcome.kind
        if kind == "rejected":
            return "refused"
        if kind == "failed" or (self.outcome.status or 0) >= 400:
            return "failed"
        return "aborted" if kind == "aborted" else "recovered" if len(self.state.attempts) > 1 else "ok"

    def closed(self) -> None:
        self.keeps(0)
        self._is_closed = True
        if self.outcome is None or not self._wanted(self.state, self.ending):
            self._let_go()
        elif self._is_dropped:
            self._sink.drop()
        else:
            self._sink.submit(self)


def _body_of(message: Any) -> bytes:
    with suppress(Reject):
        raw: bytes = message.raw
        return raw
    return b""


class _RecordedIncoming:
    def __init__(self, incoming: Incoming, opened: OpenCall, recorder: Recorder) -> None:
        self.headers = incoming.headers
        self.close = incoming.close
        self._incoming = incoming
        self._opened = opened
        self._recorder = recorder

    async def read(self) -> bytes:
        call = self._opened.call
        try:
            piece = await self._incoming.read()
        except ConnectionError:
            call.ending = "dropped"
            raise
        finally:
            call.ended_at = self._recorder.now()
        if not piece:
            call.ending = "whole"
        elif self._recorder.keeps(len(piece)):
            self._opened.pieces.append(piece)
        return piece

"""One request's way through a pipeline: the request phase, and the end."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Any, Literal

from payload_processor.api.attempts import FallbackRoute, Route
from payload_processor.api.contracts.recall import Lookup, RecordedReply
from payload_processor.api.contracts.translation import BACKEND_HEADER, Translation
from payload_processor.api.errors import Fault, Reject
from payload_processor.api.messages.headers import put_header
from payload_processor.api.messages.message import skim
from payload_processor.api.state import Outcome, Profile
from payload_processor.decoding.errors import StreamError
from payload_processor.dialects.responses.removed_calls import answer_removed_calls
from payload_processor.pipeline.calling.counted_body import UNCOUNTED_BYTES
from payload_processor.pipeline.calling.hook_caller import HookCaller, Pending
from payload_processor.pipeline.calling.misuse import pick_problem, result_problem
from payload_processor.pipeline.calling.served import ServedRequest, ServedState, TrackedHeaders
from payload_processor.pipeline.capacity.memory import MemoryAccount
from payload_processor.pipeline.capacity.overload import Overloaded
from payload_processor.pipeline.chain.chain import Chain
from payload_processor.pipeline.chain.plugin import FINISH, HookMisuse, Plugin, Step
from payload_processor.pipeline.chain.reply_collector import collected_reply
from payload_processor.pipeline.chain.runtime import Runtime
from payload_processor.pipeline.chain.trace import begin_trace
from payload_processor.pipeline.exchange.access_notes import note_end, note_progress
from payload_processor.pipeline.exchange.finishing import notify, remember
from payload_processor.pipeline.exchange.recording import Recording
from payload_processor.pipeline.history.folding import Folding

log = logging.getLogger(__name__)
OutcomeKind = Literal["completed", "rejected", "failed", "aborted"]
# Each step on a larger body can take milliseconds, so open streams get a turn between two steps.
LARGE_BODY_BYTES = 2 * 1024 * 1024


class Recalled(Exception):
    """A plugin has the reply, so the request goes to no backend."""

    def __init__(self, exchange: "Exchange", chain: Chain, reply: RecordedReply) -> None:
        self.exchange = exchange
        self.chain = chain
        self.reply = reply


class Exchange:
    """Serves one request. Whoever makes one must call `finish`, which may be called again without harm."""

    __slots__ = (
        "_model",
        "_observers",
        "_path",
        "_received_headers",
        "chain",
        "dialect",
        "fallbacks",
        "finished",
        "first_chunk_at",
        "hide_usage",
        "hooks",
        "memory",
        "pipeline",
        "reads_usage",
        "recording",
        "request",
        "route",
        "runtime",
        "state",
        "trace",
        "translation",
    )

    def __init__(self, runtime: Runtime, headers: TrackedHeaders) -> None:
        self.runtime = runtime
        self.pipeline = pipeline = runtime.pipeline
        self._path: str = headers.get(":path", "")  # by which the dialect was chosen
        self.dialect = pipeline.dialect_at(headers.get(":method", ""), self._path)
        self.memory = MemoryAccount(runtime.memory)
        self.request = ServedRequest(headers, self.dialect, runtime.limits, self.memory)
        self.state = ServedState(self.request)
        tracers = (*pipeline.tracers, runtime.tracer) if runtime.tracer else pipeline.tracers
        self.trace = begin_trace(tracers, self.state) if tracers else None
        self.hooks = HookCaller(runtime, self.state, self.trace)
        self.chain: Chain | None = None  # set once the request has passed every request hook
        self.translation: Translation | None = None
        self.route: Route | None = None  # the translation, if it accounts for its backend
        self.fallbacks: FallbackRoute | None = None  # the same, if it may make several attempts
        self.reads_usage = False  # a plugin asked for token counts
        self.hide_usage = False  # and the client did not
        self.recording: Recording | None = None
        self._received_headers = headers.copy() if pipeline.recalls else headers
        self.first_chunk_at = 0.0
        self.finished = False
        self._model = ""
        self._observers: dict[Plugin, Step] = {}
        pipeline.acquire()
        runtime.metrics.in_flight.inc()

    async def run_gates(self) -> None:
        """Runs the hooks that may refuse a request for its headers alone."""
        request = self.request
        request.content.withhold(HookMisuse("the body has not come yet; read it in pre_process"))
        try:
            for step in self.pipeline.gates:
                if type(pending := self._start_request_hook(step, request)) is Pending:
                    await pending
        finally:
            request.content.withhold(None)

    def run_request(self, raw: bytes) -> Awaitable[tuple[TrackedHeaders, bytes | None]]:
        """Runs the request hooks in their turn. Gives the headers to send, and the body unless it is unchanged."""
        admission, work = self.runtime.admission, self._run_request(raw)
        return admission.run(work, len(raw), self.hooks) if admission else work

    async def _run_request(self, raw: bytes) -> tuple[TrackedHeaders, bytes | None]:
        state, pipeline, request = self.state, self.pipeline, self.request
        request.content.receive(raw)
        is_large, folding = len(raw) > LARGE_BODY_BYTES, None
        if len(raw) > UNCOUNTED_BYTES and pipeline.recollection and self.dialect.turns_field:
            folding = request.content.folding = Folding(pipeline.recollection, self.dialect, state)
        if pipeline.upstreams:  # also in a profile that does not translate, a client must not pick a backend
            del request.headers[BACKEND_HEADER]
            if is_large:  # translating is sure to read it
                await request.content.parse_ahead()
        for step in pipeline.pre:
            if is_large:
                await asyncio.sleep(0)
            if type(pending := self._start_request_hook(step, request)) is Pending:
                await pending
        chain = pipeline.first_chain if pipeline.picker is None else await self._pick(pipeline.picker)
        state.profile = chain.profile
        for step in chain.sees_on_pick:
            self._observers[step.plugin] = step
        if chain.events:
            answer_removed_calls(request)
        for step in chain.request:
            if is_large:
                await asyncio.sleep(0)
            if type(pending := self._start_request_hook(step, request)) is Pending:
                await pending
        self._follow_path()
        self.reads_usage = chain.needs_body and state.asked_for_usage
        is_counted_stream = self.reads_usage and self.dialect.generates and request.stream
        if is_counted_stream and not self.dialect.wants_usage(skim(request)):
            self.hide_usage = self.dialect.ask_for_usage(skim(request))
            request.content.look_for_edits()
        if chain.recalls:
            await self._recall(chain)
        for step in chain.encoders:
            if self.translation is None:
                if is_large:
                    await asyncio.sleep(0)
                encoded = self.hooks.start(step, (request,))
                self.translation = await encoded if type(encoded) is Pending else encoded
        if self.translation is not None and isinstance(self.translation, Route):
            self.route = self.translation
            self.fallbacks = self.route if isinstance(self.route, FallbackRoute) else None
        if is_large:
            await asyncio.sleep(0)
        was_copied = self.translation is not None and self.translation.body is not None
        headers, body = self._outgoing(chain)
        self.chain = chain
        if folding:
            folding.save(state)
        if raw:
            self.runtime.metrics.successes.inc()
        self._model = request.parsed_model
        if self.runtime.access_log:
            self.reads_usage |= chain.reads_body and self.dialect.operation != "other"
            self.note_progress()
        if chain.needs_response:
            request.let_go(was_copied=was_copied)
        else:
            request.content.discard()
            self.memory.release_all()
        return headers, body

    def _follow_path(self) -> None:
        """A hook that gives the request the path of another API has made it a request in that API."""
        request = self.request
        if (path := request.tracked_headers.get(":path", "")) != self._path:
            self._path = path
            if (dialect := self.pipeline.dialect_at(request.method, path, self.dialect)) is not self.dialect:
                self.dialect = dialect
                request.read_as(dialect)

    def _start_request_hook(self, step: Step, *arguments: Any) -> Any:
        self._follow_path()
        if observer := step.plugin.steps.get(FINISH):
            self._observers[step.plugin] = observer
        return self.hooks.start(step, arguments)

    async def _pick(self, picker: Step) -> Chain:
        picked = self._start_request_hook(picker, self.request, self.pipeline.profiles)
        if type(picked) is Pending:
            picked = await picked
        if problem := pick_problem(self.pipeline.profiles, picked):
            raise self.hooks.failed(picker, HookMisuse(problem))
        return self.pipeline.chains[picked.name if isinstance(picked, Profile) else picked]

    async def _recall(self, chain: Chain) -> None:
        """Raises `Recalled` if a plugin has the reply."""
        lookup = Lookup(self._received_headers, self._destination(chain))
        for step in chain.recalls:
            if (reply := await self.hooks.call(step, self.request, lookup)) is not None:
                if problem := result_problem(step, (), reply):
                    raise self.hooks.failed(step, HookMisuse(problem))
                self.state.cached = True
                self.runtime.metrics.successes.inc()
                raise Recalled(self, chain, reply)
        if lookup.max_recorded_bytes:
            self.recording = Recording(lookup.max_recorded_bytes, self.memory)

    def _destination(self, chain: Chain) -> str | None:
        for describe in chain.destinations:
            if (destination := describe(self.request)) is not None:
                return str(destination)
        return None

    def _outgoing(self, chain: Chain) -> tuple[TrackedHeaders, bytes | None]:
        request = self.request
        headers, body = request.tracked_headers, None
        if self.translation is not None:
            headers, body = TrackedHeaders.adopt(self.translation.headers), self.translation.body
            self.translation.body = None  # the response has no use for it
            request.tracked_headers.take_changes()
        if body is None:
            body = request.content.edited_bytes()
        if body is not None:
            del headers["content-encoding"]
            put_header(headers, "content-length", str(len(body)))
        if request.content.has_lost_edits():
            self.lost_change("request body")
        if (chain.reads_body or self.reads_usage) and "accept-encoding" in headers:
            put_header(headers, "accept-encoding", "identity")
        return headers, body

    def note_progress(self) -> None:
        if self.runtime.access_log and not self.finished:
            note_progress(self.state, self._model)

    def lost_change(self, target: str, reason: str = "it came too late, or there is none to change") -> None:
        self.runtime.metrics.lost_changes.labels(target.replace(" ", "_")).inc()
        log.warning("a plugin's change to the %s was not applied: %s", target, reason)

    def fail(self, error: Reject, status: int) -> None:
        """Ends the request because of `error`. `status` is what the client got, which is 200 in mid-stream."""
        fields = {"status": error.status, "code": error.code}
        if isinstance(error, StreamError):
            self.runtime.metrics.stream_errors.labels(error.violation).inc()
            where = {"violation": error.violation, "phase": error.phase, "upstream_request_id": error.request_id}
            log.warning("the backend's reply broke", extra={**fields, **where, "event_id": error.event_id})
            log.debug("the frame that broke it", extra={"excerpt": error.excerpt})
        elif isinstance(error, Fault):
            log.warning("request failed: %s", error.message, extra=fields)
        elif isinstance(error, Overloaded):
            self.runtime.refusals.note(error)
        else:
            log.info("request blocked", extra=fields)
        self.finish("failed" if isinstance(error, Fault | StreamError) else "rejected", status, error)

    def finish(self, kind: OutcomeKind, status: int | None = None, error: Reject | None = None) -> None:
        if self.finished:
            return
        self.finished = True
        state, metrics = self.state, self.runtime.metrics
        self.memory.close()
        if self.route is not None:
            self.route.close(error, aborted=kind == "aborted")
        metrics.in_flight.dec()
        metrics.requests.labels(state.profile.name if state.profile else "", kind).inc()
        if self.first_chunk_at:
            metrics.ttft_seconds.labels(self._model).observe(self.first_chunk_at - state.started_at)
        if self.chain is not None and self.request.tracked_headers.has_changes():
            self.lost_change("request headers")
        if self._observers or self.trace:
            usage = state.response.usage if state.response else None
            code, was_sent = error.code if error else None, self.chain is not None and not state.cached
            outcome = Outcome(kind, status, usage, code, collected_reply(state, status), was_sent)
            for step in reversed(self._observers.values()):
                notify(self, step, outcome)
            if self.trace:
                self.trace.finish(outcome, self.request.parsed_model or self._model)
        if self.recording and self.chain and kind in ("completed", "aborted"):
            remember(self, self.chain.remembers, self.recording, saw_end=kind == "completed")
        if self.runtime.access_log:
            note_end(state, self._model or self.request.parsed_model, error)
        self.pipeline.release()

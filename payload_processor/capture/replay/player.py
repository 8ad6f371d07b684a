"""One config, offline, with captured requests sent through it one at a time."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any

import time_machine

from payload_processor.api.conditions import Conditions, ReplaysBudgets
from payload_processor.api.contracts.recall import RecordedReply
from payload_processor.api.errors import Fault, Reject
from payload_processor.api.limits import Limits
from payload_processor.api.resources.secrets import REDACTED
from payload_processor.api.state import CycleState
from payload_processor.capture.assembly import assemble
from payload_processor.capture.reading import parsed
from payload_processor.capture.record import Captured, Stage
from payload_processor.capture.recorder import Recorder
from payload_processor.capture.replay.network import RecordedNetwork
from payload_processor.capture.replay.sameness import is_same
from payload_processor.config.document import Document
from payload_processor.config.loader import load_pipeline
from payload_processor.extproc.session import Processor
from payload_processor.pipeline.chain.plugin import ARRIVAL, ENCODE, RECALL, REQUEST_HOOKS, Step
from payload_processor.pipeline.chain.runtime import Runtime
from payload_processor.pipeline.chain.state_folder import StateFolder
from payload_processor.pipeline.chain.trace import Tracer
from payload_processor.testing.proxy import Proxy

# A key that was not saved, a rate limit, and an outage: what a plugin said for these reasons, a replay cannot work out.
_PASSING_STATUSES = (401, 429, 503, 504)
_NOT_THE_CONFIGS_DOING = ("gateway_overloaded", "hook_timeout", "envoy_mode")


@dataclass(frozen=True)
class Replayed:
    """`missing` names the reply that the new config needed and nobody recorded. `captured` ends there.

    If that was the reply to a plugin's own call, `captured` shows only how the plugin takes an outage.
    """

    captured: Captured
    missing: str | None
    lacks_side_reply: bool


def why_not_replayable(captured: Captured) -> str | None:
    summary = captured.summary
    if captured.is_cut:
        return "too large to be captured whole"
    if summary.code in _NOT_THE_CONFIGS_DOING:
        return f"ended by the gateway itself, with {summary.code}"
    if captured.refusing and captured.refusing.type == "web-origins":
        return "refused for their origin, which is up to --allowed-origins"
    if not (summary.code or summary.attempts or captured.refusing or summary.outcome == "ok"):
        return "ended by the client or by Envoy before the plugins were done"
    return None


def caller_of(captured: Captured) -> tuple[str, str | None, str | None] | None:
    """Nobody, if the request did not get in."""
    summary, stage = captured.summary, captured.refusing
    if summary.client is None or (stage and stage.refusal and stage.refusal.status == 401):
        return None
    return summary.client, summary.user, summary.key_name


class Player(Tracer):
    """Plugins keep their state from one request to the next, and read the time at which each was captured."""

    def __init__(self, document: Document, limits: Limits, state: StateFolder) -> None:
        self._runtime = runtime = Runtime(limits, offline=True)
        runtime.state = state
        runtime.pipeline = self.pipeline = load_pipeline(document, runtime, placeholder_secrets=True)
        self.pipeline.add_tracer(self)
        self._digests = {plugin.name: plugin.digest for plugin in self.pipeline.plugins}
        self._budgets = [one.instance for one in self.pipeline.plugins if isinstance(one.instance, ReplaysBudgets)]
        for plugin in self.pipeline.plugins:
            for step in plugin.steps.values():
                if step.hook in REQUEST_HOOKS:
                    step.method = self._following_the_record(step, step.method)
        self._then: Captured
        self._network: RecordedNetwork

    async def play(self, captured: Captured) -> Replayed:
        proxy = Proxy(Processor(self._runtime).open())
        self._then = captured
        self._runtime.network = self._network = network = RecordedNetwork(captured, proxy, self._is_unchanged)
        with time_machine.travel(captured.summary.time):
            try:
                await self._send(proxy, captured)
            finally:
                proxy.session.close()
                await self.pipeline.drained()
        replayed = assemble(network.recorder)
        for budgets in self._budgets if network.missing is None else ():
            budgets.carry_over(dict(captured.conditions), dict(replayed.conditions))
        return Replayed(replayed, network.missing, network.lacks_side_reply)

    async def _send(self, proxy: Proxy, captured: Captured) -> None:
        headers, body, summary = captured.request.headers, captured.request.body, captured.summary
        for stage in captured.stages if caller_of(captured) else ():
            for name, old, new in stage.headers if stage.hook == ARRIVAL else ():
                if old and REDACTED in old:  # the plugin took the key out, and is now told the caller in its place
                    headers.update({name: new}) if new else headers.pop(name, None)
        was_read = summary.profile is not None or any(stage.hook != ARRIVAL for stage in captured.stages)
        is_whole = was_read or summary.method in ("GET", "HEAD", "DELETE")
        if is_whole and "content-length" in headers:
            headers["content-length"] = str(len(body))
        await proxy.send_headers("request", headers.pairs(), end=is_whole and not body)
        if body:
            await proxy.send_body("request", body, end=is_whole)
        if proxy.answered:
            return
        if is_whole:
            await self._network.play()
        else:
            self._network.missing = "for a request that was refused before its body was read"

    def begin(self, state: CycleState) -> Recorder:
        then = self._then
        conditions = Conditions(then.seed, then.conditions, caller_of(then))
        self._network.recorder = Recorder(state, _Unlimited(), lambda state, ending: True, conditions)
        return self._network.recorder

    def _is_unchanged(self, plugin: str) -> bool:
        return any(stage.plugin == plugin and stage.digest == self._digests.get(plugin) for stage in self._then.stages)

    def _following_the_record(self, step: Step, hook: Callable[..., Any]) -> Callable[..., Any]:
        """If its parameters are the same, a plugin repeats what it decided by a key, a limit or a cache."""
        identity = step.plugin.name, step.hook, step.plugin.digest
        own_statuses = (429,) if isinstance(step.plugin.instance, ReplaysBudgets) else ()

        def call(state: CycleState, request: Any, *others: Any) -> Any:
            then = next((it for it in self._then.stages if (it.plugin, it.hook, it.digest) == identity), None)
            if then is None:
                return hook(state, request, *others)
            if (refusal := then.refusal) and refusal.status in _PASSING_STATUSES and refusal.status not in own_statuses:
                kind = Fault if self._then.summary.outcome == "failed" else Reject
                raise kind(refusal.status, refusal.message, code=refusal.code)
            try:
                result = hook(state, request, *others)
            except Reject as error:
                return excuse(state, then, error)
            return settle(state, request, then, result) if isawaitable(result) else self._result(request, then, result)

        async def settle(state: CycleState, request: Any, then: Stage, pending: Awaitable[Any]) -> Any:
            try:
                return self._result(request, then, await pending)
            except Reject as error:
                return excuse(state, then, error)

        def excuse(state: CycleState, then: Stage, error: Reject) -> None:
            if error.status in own_statuses:
                raise error
            self._excuse(state, then, error)

        return call

    def _excuse(self, state: CycleState, then: Stage, error: Reject) -> None:
        """Lets a request go on that the same plugin let in, unless it refuses for a reason that the replay has."""
        conditions: Conditions = state[Conditions]
        wants_key = error.status == 401 and not (then.hook == ARRIVAL and conditions.caller_was_read)
        if then.refusal or then.hook == ENCODE or not (wants_key or error.status == 429):
            raise error
        if wants_key and conditions.caller:
            state.client, state.user, state.key_name = conditions.caller

    def _result(self, request: Any, then: Stage, result: Any) -> Any:
        if then.hook != RECALL:
            return result
        earlier = self._then.stages[: self._then.stages.index(then)]
        asked = next((stage.after for stage in reversed(earlier) if stage.after), self._then.request.body)
        if not is_same(_without_usage_option(asked), _without_usage_option(request.raw)):
            return result
        return then.recalled and RecordedReply(then.recalled.headers, then.recalled.body)


def _without_usage_option(body: bytes) -> Any:
    """The core adds it after the request hooks."""
    fields = parsed(body)
    return {**fields, "stream_options": None} if isinstance(fields, dict) else fields


class _Unlimited:
    """A `Sink` for a recorder that is read directly."""

    def hold(self, size: int) -> bool:
        return True

    def drop(self) -> None:
        pass

    def submit(self, recorder: Recorder) -> None:
        pass

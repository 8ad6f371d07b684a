"""Calling `on_finish` and `remember_reply`, which can no longer affect the request, and may outlive it."""

import asyncio
from collections.abc import Awaitable, Coroutine, Sequence
from functools import partial
from inspect import isawaitable
from typing import Any, Protocol

from payload_processor.api.contracts.recall import RecordedReply
from payload_processor.api.state import Outcome
from payload_processor.dialects.common.base import WireDialect
from payload_processor.pipeline.calling.awaiting import settled
from payload_processor.pipeline.calling.hook_caller import HookCaller
from payload_processor.pipeline.calling.served import ServedState
from payload_processor.pipeline.chain.pipeline import Pipeline
from payload_processor.pipeline.chain.plugin import Step
from payload_processor.pipeline.chain.runtime import Runtime
from payload_processor.pipeline.exchange.recording import Recording

_background: set[asyncio.Task[None]] = set()  # the loop keeps only weak references


class Finished(Protocol):
    """The part of an `Exchange` that is of use once it is over."""

    runtime: Runtime
    dialect: WireDialect
    pipeline: Pipeline
    state: ServedState
    hooks: HookCaller

    def lost_change(self, target: str, reason: str = ...) -> None: ...


def notify(exchange: Finished, step: Step, outcome: Outcome | RecordedReply) -> None:
    try:
        if step.in_thread:
            result = step.plugin.threads.run(partial(step.method, exchange.state, outcome))
        else:
            result = step.method(exchange.state, outcome)
    except (Exception, asyncio.CancelledError, SystemExit) as error:
        exchange.hooks.failed(step, error)
        return
    if result is not None and isawaitable(result):
        _in_background(exchange, _await_observer(exchange, step, result))


def remember(exchange: Finished, steps: Sequence[Step], recording: Recording, *, saw_end: bool) -> None:
    """Checking the reply takes time, so it waits until the last piece has been handed to Envoy."""

    async def check_and_notify() -> None:
        try:
            limits = exchange.runtime.limits.for_whole_reply()
            if reply := await recording.whole_reply(exchange.dialect, limits, saw_end=saw_end):
                for step in steps:
                    notify(exchange, step, reply)
        finally:
            exchange.pipeline.release()

    if recording.has_data:
        _in_background(exchange, check_and_notify())


def _in_background(exchange: Finished, work: Coroutine[Any, Any, None]) -> None:
    """In a task of its own, since the request's may be the thing that was cancelled. `work` releases the pipeline."""
    exchange.pipeline.acquire()
    task = asyncio.get_running_loop().create_task(work)
    _background.add(task)
    task.add_done_callback(_background.discard)


async def _await_observer(exchange: Finished, step: Step, pending: Awaitable[Any]) -> None:
    sent = dict(exchange.state.metadata)
    try:
        async with asyncio.timeout(min(step.plugin.timeout, exchange.runtime.limits.hook_timeout)):
            await settled(pending)
        if exchange.state.metadata != sent:
            exchange.lost_change("metadata", "an async on_finish runs after the last reply to Envoy")
    except (Exception, SystemExit) as error:
        exchange.hooks.failed(step, error)
    finally:
        exchange.pipeline.release()

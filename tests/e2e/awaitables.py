"""Plugins whose hooks hand back something awaitable that is no native coroutine, as compiled code does."""

import asyncio
import types
from collections.abc import Coroutine

from payload_plugins.selection import Model
from payload_processor import Reject, TextDelta


class CompiledCoroutine(Coroutine):
    def __init__(self, inner):
        self._inner = inner

    def send(self, value):
        return self._inner.send(value)

    def throw(self, *error):
        return self._inner.throw(*error)

    def __await__(self):
        return self._inner.__await__()


class BareAwaitable:
    def __init__(self, inner):
        self._inner = inner

    def __await__(self):
        return self._inner.__await__()


@types.coroutine
def from_generator(inner):
    return (yield from inner.__await__())


async def handed_back(inner):
    return inner


KINDS = {
    "compiled": CompiledCoroutine,
    "bare": BareAwaitable,
    "generator": from_generator,
    "future": asyncio.ensure_future,
    "handed-back": handed_back,
}


def later(state, function):
    async def call():
        await asyncio.sleep(0)
        return function()

    return KINDS[state.request.headers["x-kind"]](call())


def refuse_in(hook):
    def method(self, state, *arguments):
        def check():
            if state.request.headers.get("x-refuse-in") == hook:
                raise Reject(403, f"Refused in {hook}.")

        return later(state, check)

    return method


class Guard:
    def __init__(self, context):
        self._finished = context.metrics.counter("test_finished_total", "Calls of on_finish.", ["kind"])

    pre_process = refuse_in("pre_process")
    process_request = refuse_in("process_request")
    process_response_headers = refuse_in("process_response_headers")
    process_response = refuse_in("process_response")
    process_response_chunk = refuse_in("process_response_chunk")
    post_process = refuse_in("post_process")

    def pick(self, state, request, profiles):
        return later(state, lambda: profiles["default"])

    def process_response_event(self, state, response, event):
        return later(state, lambda: [event.with_text(event.text.upper())] if isinstance(event, TextDelta) else None)

    def on_finish(self, state, outcome):
        return later(state, self._finished.labels(state.request.headers["x-kind"]).inc)


class Selection:
    def supply(self, publish):
        publish({"small": {}, "large": {}})

    def filter(self, state, request, models: list[Model]):
        return later(state, lambda: [model for model in models if model.name == "large"])

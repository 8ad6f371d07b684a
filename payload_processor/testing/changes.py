"""Watching one request's hooks, to say what each of them changed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from payload_processor.api.conditions import Conditions, put_under
from payload_processor.api.content.events import Delta, Event
from payload_processor.api.encoding.jsoncodec import dump_json, load_json
from payload_processor.api.errors import Answer, Reject
from payload_processor.api.messages.message import HttpMessage
from payload_processor.api.state import CycleState, Outcome
from payload_processor.pipeline.chain.plugin import CHUNK, ENCODE, EVENT, PICK, Step
from payload_processor.pipeline.chain.trace import Trace, Tracer

MAX_SHOWN_CHARS = 200
ABSENT = object()


@dataclass(frozen=True)
class _View:
    headers: dict[str, str]
    raw: bytes
    metadata: bytes

    @classmethod
    def of(cls, message: HttpMessage, state: CycleState) -> Self:
        raw, metadata = b"", b"{}"
        with suppress(Reject, TypeError):  # the hook, or the pipeline after it, will report these
            raw, metadata = message.raw, dump_json(state.metadata)
        return cls(dict(message.headers), raw, metadata)


@dataclass
class Change:
    """One call of a hook."""

    step: Step
    arguments: tuple[Any, ...]
    before: _View
    after: _View = field(init=False)
    result: Any = None
    error: BaseException | None = None


class Watcher(Tracer, Trace):
    """A tracer for one request."""

    state: CycleState
    outcome: Outcome

    def __init__(self, conditions: Conditions | None = None) -> None:
        self.changes: list[Change] = []
        self._conditions = conditions

    def begin(self, state: CycleState) -> Self:
        self.state = state
        put_under(self._conditions or state.get(Conditions), state)
        return self

    def before_hook(self, step: Step, arguments: tuple[Any, ...]) -> None:
        self.changes.append(Change(step, arguments, _View.of(arguments[0], self.state)))
        if self._conditions is not None:
            self._conditions.draw_for(step.plugin.name, step.hook)

    def after_hook(self, step: Step, result: Any, error: BaseException | None) -> None:
        change = self.changes[-1]
        change.result, change.error, change.after = result, error, _View.of(change.arguments[0], self.state)
        if step.hook == ENCODE and result is not None:
            raw = change.after.raw if result.body is None else result.body
            change.after = _View(dict(result.headers), raw, change.after.metadata)

    def finish(self, outcome: Outcome, model: str) -> None:
        self.outcome = outcome


def explain(changes: Sequence[Change]) -> str:
    lines, silent = [], set()
    for change in changes:
        step, found = change.step, list(_describe(change))
        label = f"{step.plugin.name} ({'translation' if step.hook == ENCODE else step.hook})"
        if found:
            lines += [label, *(f"    {line}" for line in found)]
        elif step not in silent and not any(any(_describe(other)) for other in changes if other.step is step):
            lines.append(f"{label}: no change")
        silent.add(step)
    return "\n".join(lines)


def _describe(change: Change) -> Iterator[str]:
    before, after, result, error = change.before, change.after, change.result, change.error
    yield from differences("header", before.headers, after.headers)
    if before.raw != after.raw:
        yield from differences("body", _parsed(before.raw), _parsed(after.raw))
    yield from differences("metadata", load_json(before.metadata), load_json(after.metadata))
    if isinstance(error, Reject):
        yield f"rejected with {error.status}: {error.message}"
    elif isinstance(error, Answer):
        yield f"answered with {error.status}"
    elif error is not None:
        yield f"raised {error!r}"
    elif change.step.hook == PICK:
        yield f"picked {getattr(result, 'name', result)}"
    elif change.step.hook == EVENT and isinstance(result, list) and result != [change.arguments[1]]:
        yield f"{_event(change.arguments[1])} -> {', '.join(map(_event, result)) or 'nothing'}"
    elif change.step.hook == CHUNK and isinstance(result, str) and result != change.arguments[1]:
        yield f"chunk {shown(change.arguments[1])} -> {shown(result)}"


def _event(event: Event) -> str:
    return type(event).__name__ + (f" {shown(event.text)}" if isinstance(event, Delta) else "")


def _parsed(raw: bytes) -> Any:
    try:
        return load_json(raw)
    except ValueError:
        return raw.decode(errors="replace")


def changed_values(path: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each place where two JSON values differ, with both values there. One of them may be `ABSENT`."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            inner = f"{path} {key}" if path == "header" else f"{path}.{key}"
            yield from changed_values(inner, old.get(key, ABSENT), new.get(key, ABSENT))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for position, pair in enumerate(zip(old, new, strict=True)):
            yield from changed_values(f"{path}[{position}]", *pair)
    elif old is ABSENT or new is ABSENT or dump_json(old) != dump_json(new):
        yield path, old, new


def differences(path: str, old: Any, new: Any) -> Iterator[str]:
    for where, was, now in changed_values(path, old, new):
        if was is ABSENT:
            yield f"+ {where}: {shown(now)}"
        else:
            yield f"- {where}" if now is ABSENT else f"~ {where}: {shown(was)} -> {shown(now)}"


def shown(value: Any) -> str:
    text = dump_json(value).decode()
    return text if len(text) <= MAX_SHOWN_CHARS else text[:MAX_SHOWN_CHARS] + "…"

"""Events to a whole reply."""

from dataclasses import dataclass, field

from payload_processor.api.content.events import (
    Completed,
    Delta,
    Event,
    PartKey,
    ReasoningDelta,
    Started,
    TextDelta,
    ToolCallDelta,
)
from payload_processor.api.content.reply import Choice, Reply, ToolCall
from payload_processor.api.limits import DEFAULT_LIMITS, Limits
from payload_processor.decoding.errors import Phase, StreamError


class StateBudget:
    """Counts what is kept for one stream against the limits, and raises `StreamError` past them."""

    __slots__ = ("_limits", "items", "size")

    def __init__(self, limits: Limits = DEFAULT_LIMITS) -> None:
        self._limits = limits
        self.size = 0
        self.items = 0

    def add(self, size: int = 0, items: int = 0) -> None:
        """Negative amounts give back, which never raises: a stream that is past its limit must still be ended."""
        self.size += size
        if size > 0 and self.size > (limit := self._limits.max_stream_state_bytes):
            raise _past("max-stream-state-bytes", limit)
        if items:
            self.items += items
            if items > 0 and self.items > (limit := self._limits.max_stream_items):
                raise _past("max-stream-items", limit)


def _past(flag: str, limit: int) -> StreamError:
    return StreamError.limit(Phase.ACCUMULATING, "The state kept for a stream", flag, limit)


@dataclass(slots=True)
class _Part:
    # UTF-8 rather than a list of strings, whose overhead would dwarf one-token deltas.
    text: bytearray = field(default_factory=bytearray)
    id: str = ""
    name: str = ""


class Accumulator:
    """Serves one reply. Without `keep_text` it keeps no text, reasoning or arguments, and does not grow."""

    def __init__(self, *, keep_text: bool = True, limits: Limits = DEFAULT_LIMITS) -> None:
        self._keep_text = keep_text
        self._budget = StateBudget(limits)
        self._parts: dict[PartKey, _Part] = {}
        self._model = ""
        self._end = Completed()

    def add(self, event: Event) -> None:
        if isinstance(event, Delta):
            self._add_delta(event)
        elif isinstance(event, Started):
            self._model = event.model
        elif isinstance(event, Completed):
            self._end = event

    def _add_delta(self, delta: Delta) -> None:
        part = self._parts.get(delta.key)
        if part is None:
            self._budget.add(items=1)
            part = self._parts[delta.key] = _Part()
        if isinstance(delta, ToolCallDelta):
            self._budget.add(len(delta.id) + len(delta.name))
            part.id += delta.id
            part.name += delta.name
        if self._keep_text:
            data = delta.text.encode("utf-8", "surrogatepass")
            self._budget.add(len(data))
            part.text += data

    def reply(self) -> Reply:
        """The reply so far."""
        parts: dict[int, list[tuple[type[Delta], _Part]]] = {index: [] for index in self._end.finish_reasons}
        for (kind, _, index), part in self._parts.items():
            parts.setdefault(index, []).append((kind, part))
        choices = tuple(self._choice(index, parts[index]) for index in sorted(parts)) or (Choice(),)
        first = choices[0]
        return Reply(
            first.text,
            first.reasoning,
            first.tool_calls,
            first.finish_reason,
            self._model,
            self._end.usage,
            choices,
        )

    def _choice(self, index: int, parts: list[tuple[type[Delta], _Part]]) -> Choice:
        return Choice(
            "".join(_text(part) for kind, part in parts if kind is TextDelta),
            "".join(_text(part) for kind, part in parts if kind is ReasoningDelta),
            tuple(ToolCall(part.id, part.name, _text(part)) for kind, part in parts if kind is ToolCallDelta),
            self._end.finish_reasons.get(index),
        )


def _text(part: _Part) -> str:
    return part.text.decode("utf-8", "surrogatepass")

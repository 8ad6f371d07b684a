"""Runs a filter over each part of a reply, and releases what it held back when the part ends."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from payload_plugins.guards.pacing import BLOCK_CHARS, Steps, blocks, paced
from payload_processor import Completed, Delta, Event, PartEnded, ReasoningDelta, Signature, ToolCallDelta


class Filter(Protocol):
    def feed(self, piece: str, final: bool) -> str:
        """What may leave now. `final` comes once, with the last piece."""


class PartFilters:
    """Serves one reply. `open_filter` gives None for a kind of part that is to pass as it is."""

    __slots__ = ("_filters", "_open_filter")

    def __init__(self, open_filter: Callable[[type[Delta]], Filter | None]) -> None:
        self._open_filter = open_filter
        self._filters: dict[tuple[type[Delta], int, int], Filter] = {}

    def process(self, event: Event) -> Awaitable[list[Event] | None] | list[Event] | None:
        if isinstance(event, Delta):
            key = (type(event), event.part, event.choice)
            part = self._filters.get(key)
            if part is None:
                if (part := self._open_filter(type(event))) is None:
                    return None
                self._filters[key] = part
            if len(event.text) > BLOCK_CHARS:
                return paced(_in_blocks(part, event))
            text = part.feed(event.text, False)
            return None if text == event.text else _instead(event, text)
        if isinstance(event, PartEnded):
            return self._release([event.key], event) if event.key in self._filters else None
        if isinstance(event, Signature) and event.kind is ReasoningDelta:  # it follows the text that it signs
            key = (ReasoningDelta, event.part, event.choice)
            return self._release([key], event) if key in self._filters else None
        if isinstance(event, Completed):
            return self._release(list(self._filters), event)
        return None

    def _release(self, keys: list[tuple[type[Delta], int, int]], end: Event) -> list[Event] | None:
        rests: list[Event] = []
        for key in keys:
            if text := self._filters.pop(key).feed("", True):
                kind, part, choice = key
                rests.append(kind(text, part, choice))
        return [*rests, end] if rests else None


def _in_blocks(part: Filter, delta: Delta) -> Steps[list[Event] | None]:
    pieces = []
    for block, _ in blocks(delta.text):
        pieces.append(part.feed(block, False))
        yield
    text = "".join(pieces)
    return None if text == delta.text else _instead(delta, text)


def _instead(delta: Delta, text: str) -> list[Event]:
    opens_call = isinstance(delta, ToolCallDelta) and (delta.id or delta.name)
    return [delta.with_text(text)] if text or opens_call else []

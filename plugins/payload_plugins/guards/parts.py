"""Runs a filter over each part of a reply, and releases what it held back when the part ends."""

from collections.abc import Awaitable, Callable
from os.path import commonprefix
from typing import Protocol

from payload_plugins.guards.matching.pacing import Steps, blocks, paced
from payload_processor import Completed, Delta, Event, PartEnded, ReasoningDelta, Signature, TextDelta, ToolCallDelta
from payload_processor.internal import Follow, PartKey, keep_text

_JOINED = (TextDelta, ReasoningDelta)
_FED_CHARS = 8192  # between two yields


class Filter(Protocol):
    @property
    def held(self) -> str:
        """What it was fed and has not let go."""

    def feed(self, piece: str, final: bool = False) -> str:
        """What may leave now. `final` comes once, with the last piece."""


class _Continued:
    """The filter of a part that follows another, whose `end` has left although it could have begun a match.

    A second filter reads on from that end. If it finds no such match, the part's `own` filter takes over.
    """

    __slots__ = ("_end", "_filter", "_joined", "_output", "_read")

    def __init__(self, end: str, joined: Filter, own: Filter) -> None:
        self._end = end
        self._joined: Filter | None = joined
        self._filter = own
        self._output = joined.feed(end, False)
        self._read = ""

    @property
    def held(self) -> str:
        return (self._joined or self._filter).held

    def feed(self, piece: str, final: bool = False) -> str:
        if self._joined is None:
            return self._filter.feed(piece, final)
        self._read += piece
        self._output += self._joined.feed(piece, final)
        if self._output.startswith(self._end):
            self._joined = None
            return self._filter.feed(self._read, final)
        if self._end.startswith(self._output):
            return ""
        self._filter, self._joined = self._joined, None
        return self._output[len(commonprefix([self._end, self._output])) :]  # noqa: RUF071


class PartFilters:
    """Serves one reply. `open_filter` gives None for a kind of part that is to pass as it is.

    With `joins_parts`, a match may run from one part of the answer into the next, as clients join them, and likewise
    in reasoning. `in_place_of` is for a reply that is known in advance. It is given a part and the end that its filter
    holds. If a match runs on from there, it gives the part's new end, and the filter goes on with the next part.
    """

    __slots__ = ("_carried", "_ends", "_filters", "_joins_parts", "_open_filter", "in_place_of")

    def __init__(self, open_filter: Callable[[type[Delta]], Filter | None], *, joins_parts: bool = True) -> None:
        self.in_place_of: Callable[[tuple[type[Delta], int, int], str], str | None] | None = None
        self._carried: dict[tuple[type[Delta], int], Filter] = {}  # by kind and choice
        self._joins_parts = joins_parts
        self._ends: dict[tuple[type[Delta], int], str] = {}  # by kind and choice: what the last part held to its end
        self._open_filter = open_filter
        self._filters: dict[tuple[type[Delta], int, int], Filter] = {}

    def process(self, event: Event) -> Awaitable[list[Event] | None] | list[Event] | None:
        if isinstance(event, Delta):
            key = (type(event), event.part, event.choice)
            part = self._filters.get(key)
            if part is None and event.part >= 0 and (part := self._carried.pop((type(event), event.choice), None)):
                self._filters[key] = part
            if part is None:
                if (part := self._open_filter(type(event))) is None:
                    return None
                end = self._ends.pop((type(event), event.choice), "") if self._ends and event.part >= 0 else ""
                if end and (joined := self._open_filter(type(event))):
                    part = _Continued(end, joined, part)
                self._filters[key] = part
            if len(event.text) > _FED_CHARS:
                return paced(_in_blocks(part, event))
            text = part.feed(event.text, False)
            return None if text == event.text else [event.with_text(text)] if text else _instead(event, text)
        if isinstance(event, PartEnded):
            return self._release([event.key], event) if event.key in self._filters else None
        if isinstance(event, Signature) and event.kind is ReasoningDelta:  # it follows the text that it signs
            key = (ReasoningDelta, event.part, event.choice)
            return self._release([key], event) if key in self._filters else None
        if isinstance(event, Completed):
            return self._release(list(self._filters), event)
        return None

    def follow(self, key: PartKey) -> Follow | None:
        """Takes the next texts of a part that `process` has opened, or that passes."""
        if (part := self._filters.get(key)) is not None:
            return part.feed
        kind, _, _ = key
        return keep_text if self._open_filter(kind) is None else None

    def _release(self, keys: list[tuple[type[Delta], int, int]], end: Event) -> list[Event] | None:
        rests: list[Event] = []
        for key in keys:
            (kind, part, choice), ended = key, self._filters.pop(key)
            held = ended.held
            is_joined = self._joins_parts and held and part >= 0 and kind in _JOINED
            if is_joined and self.in_place_of and (new_end := self.in_place_of(key, held)) is not None:
                self._carried[kind, choice] = ended
                rests += [kind(new_end, part, choice)] if new_end else []
                continue
            if text := ended.feed("", True):
                rests.append(kind(text, part, choice))
            if is_joined and held.endswith(text):
                self._ends[kind, choice] = held
        return [*rests, end] if rests else None


def _in_blocks(part: Filter, delta: Delta) -> Steps[list[Event] | None]:
    pieces = []
    for block, _ in blocks(delta.text, _FED_CHARS):
        pieces.append(part.feed(block, False))
        yield
    text = "".join(pieces)
    return None if text == delta.text else _instead(delta, text)


def _instead(delta: Delta, text: str) -> list[Event]:
    opens_call = isinstance(delta, ToolCallDelta) and (delta.id or delta.name)
    return [delta.with_text(text)] if text or opens_call else []

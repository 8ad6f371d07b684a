"""What a stream hook has taken and not given back, so that skipping its plugin leaves no hole in the reply."""

from collections.abc import Sequence
from dataclasses import replace

from payload_processor.api.content.events import Delta, Event, PartKey, ToolCallDelta


class HeldBack:
    """Serves one plugin on one reply.

    Text counts as held for as long as the hook's output is the start of its input. Once the hook rewrites, there is
    no telling what it has kept, so it `has_rewritten` and cannot be skipped.
    """

    __slots__ = ("_chunks", "_parts", "has_rewritten")

    def __init__(self) -> None:
        self._parts: dict[PartKey, tuple[Delta, list[str]]] = {}  # the first delta that is held, and all the texts
        self._chunks: list[str] = []
        self.has_rewritten = False

    def note_events(self, event: Event, result: Sequence[Event] | None) -> None:
        if isinstance(event, Delta) and event.part >= 0:  # a negative part lives and ends in its own frame
            self._parts.setdefault(event.key, (event, []))[1].append(event.text)
        for given in (event,) if result is None else result:
            if isinstance(given, Delta) and (held := self._parts.pop(given.key, None)):
                first, texts = held
                if isinstance(first, ToolCallDelta):
                    first = replace(first, id="", name="")  # these have left with `given`
                if rest := self._without(texts, given.text):
                    self._parts[given.key] = first, rest

    def note_chunk(self, chunk: str, result: str | None) -> None:
        self._chunks.append(chunk)
        self._chunks = self._without(self._chunks, chunk if result is None else result)

    def release_before_event(self, event: Event) -> list[Event] | None:
        held: list[Event] = [first.with_text("".join(texts)) for first, texts in self._parts.values()]
        self._parts.clear()
        return [*held, event] if held else None

    def release_before_chunk(self, chunk: str) -> str | None:
        held, self._chunks = self._chunks, []
        return "".join(held) + chunk if held else None

    def _without(self, texts: list[str], given: str) -> list[str]:
        if not given:
            return texts
        taken = "".join(texts)
        self.has_rewritten = self.has_rewritten or not taken.startswith(given)
        return [taken[len(given) :]] if len(taken) > len(given) and taken.startswith(given) else []

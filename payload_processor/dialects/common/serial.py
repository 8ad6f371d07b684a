"""The order of writing for APIs whose streams have one block or item open at a time."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from payload_processor.api.content.events import (
    Completed,
    Delta,
    Event,
    PartEnded,
    PartKey,
    ReasoningDelta,
    Signature,
    Started,
    TextDelta,
    ToolCallDelta,
)
from payload_processor.api.content.frames import Frame
from payload_processor.api.limits import Limits
from payload_processor.decoding.accumulator import StateBudget
from payload_processor.decoding.citations import Citation
from payload_processor.decoding.delta_frame import DeltaFrame
from payload_processor.dialects.common.arguments import Arguments
from payload_processor.dialects.common.carried import pack_call_id
from payload_processor.dialects.common.side_texts import SideTextDelta

_HELD_EVENT_BYTES = 100  # what a waiting event costs beyond its text


@dataclass(slots=True)
class _Waiting:
    events: list[Delta | Signature] = field(default_factory=list)
    id: str = ""
    name: str = ""
    size: int = 0
    ended: bool = False


class SerialWriter(ABC):
    """Serves one reply, of which it writes the first choice. A subclass adds its frames to `_frames`.

    Text can go on in a new block, but a call cannot. So other parts wait while a call's arguments are unfinished.
    """

    _call_id_prefix: ClassVar[str]

    def __init__(self, limits: Limits) -> None:
        self._budget = StateBudget(limits)
        self._frames: list[Frame] = []
        self._current: PartKey | None = None
        self._last: PartKey | None = None  # of the latest delta
        self._model: DeltaFrame | None = None  # of the current block's deltas
        self._arguments: Arguments | None = None  # of the current block, if it is a call
        self._waiting: dict[PartKey, _Waiting] = {}
        self._late_citations: list[Citation] = []
        self._calls: set[PartKey] = set()
        self._call_signatures: dict[PartKey, str] = {}

    @abstractmethod
    def _start(self, start: Started) -> None: ...

    @abstractmethod
    def _begin_block(self, first: Delta | Signature) -> None:
        """`first` is not written yet. For a call it has no text, and the whole id and name."""

    @abstractmethod
    def _extend_block(self, event: Delta | Signature) -> None: ...

    @abstractmethod
    def _end_block(self) -> None: ...

    @abstractmethod
    def _extend_ended_call(self, delta: Delta) -> None:
        """More arguments have come after a whole JSON object, and after another part."""

    @abstractmethod
    def _cite(self, citation: Citation) -> None:
        """The current block is a text."""

    @abstractmethod
    def _complete(self, end: Completed) -> None: ...

    def write(self, events: Sequence[Event]) -> list[Frame]:
        frames = self._frames = []
        for event in events:
            if isinstance(event, Delta):
                self._last = event.key
                if event.choice == 0 and not isinstance(event, SideTextDelta):
                    self._add(event.key, event)
            elif isinstance(event, Signature):
                self._add_signature(event)
            elif isinstance(event, PartEnded):
                self._end_part(event.key)
            elif isinstance(event, Started):
                self._start(event)
            elif isinstance(event, Citation) and event.choice == 0:
                self._add_citation(event)
            elif isinstance(event, Completed):
                self._write_waiting(at_end=True)
                self._write_late_citations()
                self._close()
                self._complete(event)
            if self._waiting:
                self._write_waiting()
        return frames

    def more(self, text: str) -> Frame | None:
        if (model := self._model) is None or self._last != self._current or self._waiting:
            return None
        if self._arguments:
            self._arguments.add(text)
        return self._continued(model, text)

    def _continued(self, model: DeltaFrame, text: str) -> Frame:
        return model.with_text(text)

    def _is_in_text(self) -> bool:
        kind, _, _ = self._current or (None, 0, 0)
        return kind is TextDelta

    def _add_citation(self, citation: Citation) -> None:
        if self._is_in_text():
            self._cite(citation)
        else:
            self._budget.add(citation.size)
            self._late_citations.append(citation)

    def _write_late_citations(self) -> None:
        """Those that came when no text was open go with the last text, or else with an empty one."""
        for citation in self._late_citations:
            if not self._is_in_text():
                self._open((TextDelta, 0, 0), TextDelta(""))
            self._cite(citation)

    def _add_signature(self, signature: Signature) -> None:
        key = (signature.kind, signature.part, signature.choice)
        if signature.choice == 0 and signature.kind is ReasoningDelta:
            self._add(key, signature)
        elif signature.choice == 0 and signature.kind is ToolCallDelta and key not in self._calls:
            self._budget.add(len(signature.value))
            self._call_signatures[key] = signature.value

    def _add(self, key: PartKey, event: Delta | Signature) -> None:
        if key == self._current:
            self._put(key, event)
        elif isinstance(event, Delta) and key in self._calls:
            if event.text.strip():
                self._extend_ended_call(event)
        else:
            size = _HELD_EVENT_BYTES + len(event.text if isinstance(event, Delta) else event.value)
            self._budget.add(size, key not in self._waiting)
            waiting = self._waiting.setdefault(key, _Waiting())
            waiting.events.append(event)
            waiting.size += size
            if isinstance(event, ToolCallDelta):
                waiting.id, waiting.name = waiting.id or event.id, waiting.name + event.name

    def _end_part(self, key: PartKey) -> None:
        if key == self._current:
            self._close()
        elif key in self._waiting:
            self._waiting[key].ended = True

    def _write_waiting(self, *, at_end: bool = False) -> None:
        while self._waiting and (at_end or self._arguments is None or self._arguments.is_whole):
            key, waiting = next(iter(self._waiting.items()))
            kind, part, choice = key
            if kind is ToolCallDelta:
                if not (waiting.name or waiting.ended or at_end):
                    return
                call_id = waiting.id or self._call_id_prefix + secrets.token_hex(12)
                call_id = pack_call_id(call_id, self._call_signatures.pop(key, ""))
                self._open(key, ToolCallDelta("", part, choice, call_id, waiting.name))
                self._calls.add(key)
                self._arguments = Arguments()
            del self._waiting[key]
            self._budget.add(-waiting.size, -(key not in self._calls))
            for event in waiting.events:
                self._put(key, event)
            if waiting.ended:
                self._close()

    def _put(self, key: PartKey, event: Delta | Signature) -> None:
        if isinstance(event, Delta) and not event.text:
            return
        if key != self._current or (isinstance(event, Signature) and event.redacted):
            self._open(key, event)
        self._extend_block(event)
        if isinstance(event, Signature):
            self._close()  # a second signature would replace this one
        elif self._arguments:
            self._arguments.add(event.text)

    def _open(self, key: PartKey, first: Delta | Signature) -> None:
        self._close()
        self._current = key
        self._begin_block(first)

    def _close(self) -> None:
        if self._arguments and self._arguments.is_empty:
            self._extend_block(ToolCallDelta("{}"))
        if self._current:
            self._end_block()
        self._current = self._arguments = None

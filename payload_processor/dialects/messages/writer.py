"""Neutral events, written as an Anthropic stream: one block at a time, numbered from 0."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from payload_processor.api.events import (
    Completed,
    Delta,
    Event,
    PartEnded,
    PartKey,
    ReasoningDelta,
    Signature,
    Started,
    ToolCallDelta,
)
from payload_processor.api.frames import Frame
from payload_processor.api.limits import Limits
from payload_processor.decoding.accumulator import StateBudget
from payload_processor.dialects.common.carried import pack_call_id
from payload_processor.dialects.common.named_events import frame_of
from payload_processor.dialects.common.side_texts import SideTextDelta
from payload_processor.dialects.messages import shapes
from payload_processor.dialects.messages.arguments import Arguments

_HELD_EVENT_BYTES = 100  # what a waiting event costs beyond its text


@dataclass(slots=True)
class _Waiting:
    events: list[Delta | Signature] = field(default_factory=list)
    id: str = ""
    name: str = ""
    size: int = 0
    ended: bool = False


class BlockWriter:
    """Serves one reply, of which it writes the first choice.

    Text can go on in a new block, but a call cannot. So other parts wait while a call's arguments are unfinished.
    """

    def __init__(self, limits: Limits) -> None:
        self._budget = StateBudget(limits)
        self._frames: list[Frame] = []
        self._index = -1
        self._current: PartKey | None = None
        self._arguments: Arguments | None = None  # of the current block, if it is a call
        self._waiting: dict[PartKey, _Waiting] = {}
        self._calls: dict[PartKey, int] = {}
        self._call_signatures: dict[PartKey, str] = {}

    def write(self, events: Sequence[Event]) -> list[Frame]:
        frames = self._frames = []
        for event in events:
            if isinstance(event, Delta):
                if event.choice == 0 and not isinstance(event, SideTextDelta):
                    self._add(event.key, event)
            elif isinstance(event, Signature):
                self._add_signature(event)
            elif isinstance(event, PartEnded):
                self._end_part(event.key)
            elif isinstance(event, Started):
                self._start(event)
            elif isinstance(event, Completed):
                self._complete(event)
            if self._waiting:
                self._write_waiting()
        return frames

    def _start(self, start: Started) -> None:
        message: dict[str, object] = {
            "id": start.id or "msg_" + secrets.token_hex(12),
            "type": "message",
            "role": "assistant",
            "model": start.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": shapes.usage_body(None),
        }
        self._frames.append(frame_of({"type": "message_start", "message": message}))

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
            if event.text.strip():  # not JSON any more, which is for the client to find out
                self._frames.append(shapes.block_delta(self._calls[key], shapes.delta_of(event)))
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
            if key[0] is ToolCallDelta:
                if not (waiting.name or waiting.ended or at_end):
                    return
                block = shapes.empty_block(ToolCallDelta("", id=waiting.id, name=waiting.name))
                block["id"] = pack_call_id(block["id"], self._call_signatures.pop(key, ""))
                self._open(key, block)
                self._calls[key], self._arguments = self._index, Arguments()
            del self._waiting[key]
            self._budget.add(-waiting.size, -(key not in self._calls))
            for event in waiting.events:
                self._put(key, event)
            if waiting.ended:
                self._close()

    def _put(self, key: PartKey, event: Delta | Signature) -> None:
        if isinstance(event, Delta) and not event.text:
            return
        redacted = isinstance(event, Signature) and event.redacted
        if key != self._current or redacted:
            self._open(key, shapes.empty_block(event))
        if not redacted:
            self._frames.append(shapes.block_delta(self._index, shapes.delta_of(event)))
        if isinstance(event, Signature):
            self._close()  # a second signature would replace this one
        elif self._arguments:
            self._arguments.add(event.text)

    def _open(self, key: PartKey, block: dict[str, object]) -> None:
        self._close()
        self._index += 1
        self._current = key
        self._frames.append(shapes.block_start(self._index, block))

    def _close(self) -> None:
        if self._arguments and self._arguments.is_empty:
            self._frames.append(shapes.block_delta(self._index, shapes.delta_of(ToolCallDelta("{}"))))
        if self._current:
            self._frames.append(shapes.block_stop(self._index))
        self._current = self._arguments = None

    def _complete(self, end: Completed) -> None:
        self._write_waiting(at_end=True)
        self._close()
        delta = shapes.ending(end, has_calls=bool(self._calls))
        self._frames.append(frame_of({"type": "message_delta", "delta": delta, "usage": shapes.usage_body(end.usage)}))
        self._frames.append(shapes.MESSAGE_STOP)

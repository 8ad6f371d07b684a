"""Hooks' edits, carried back into the events of an Anthropic stream."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from payload_processor.api.content.events import (
    Completed,
    Delta,
    Event,
    Opaque,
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
from payload_processor.decoding.delta_frame import DeltaFrame
from payload_processor.dialects.common.arguments import Arguments
from payload_processor.dialects.common.edits import (
    DeltaRewriter,
    Draft,
    is_dropped,
    is_whole_side_text,
    says_something,
    side_edits,
)
from payload_processor.dialects.common.named_events import event_of, frame_of
from payload_processor.dialects.messages import shapes
from payload_processor.dialects.messages.normaliser import block_kind

# The fields of a starting block that events stand for.
_EMPTY: dict[type[Delta] | None, dict[str, Any]] = {
    TextDelta: {"text": ""},
    ReasoningDelta: {"thinking": "", "signature": ""},
    ToolCallDelta: {"input": {}},
}
_USUAL_FIELDS = 5  # of a delta event and its delta. One with more leaves even while hooks hold all of its text.


@dataclass(slots=True, eq=False)
class _Block:
    start: dict[str, Any] | None = None  # its `content_block_start`, while that waits for hooks to let it through
    index: int | None = None  # the client's, once it has started
    ours: bool = False  # no `content_block_stop` will come from the backend
    arguments: Arguments | None = None  # of a call, as hooks let them through
    edited: bool = False

    @property
    def is_owed_arguments(self) -> bool:
        return self.edited and self.arguments is not None and not (self.arguments.is_whole or self.arguments.is_empty)


class BlockRewriter(DeltaRewriter):
    """A block's stop waits for the next frame, and `message_delta` for `message_stop`.

    So text released at `Completed` is in time for the last block. For an earlier one it follows the block's
    stop, under its index, where the SDKs still add it. Only a call with unfinished arguments stays open for it.
    """

    def __init__(self, limits: Limits) -> None:
        self._budget = StateBudget(limits)
        self._frames: list[Frame] = []
        self._by_source: dict[int, _Block] = {}
        self._by_part: dict[tuple[type[Delta] | None, int], _Block] = {}
        self._open: list[_Block] = []
        self._count = 0
        self._stops: list[Frame] = []
        self._ending: list[Frame] = []
        self._output_tokens = 0
        self._read_calls = self._sent_calls = False

    def follow(self, frame: DeltaFrame, key: PartKey, text: str | None, may_write: bool) -> list[Frame] | None:
        _, part, _ = key
        block = self._by_source[part]
        if block.index != part or self._stops or self._ending:
            return None
        if text is not None:
            block.edited = True
        if block.arguments:
            block.arguments.add(frame.text if text is None else text)
        return [frame] if text is None else [frame.with_text(text)] if text else []

    def rewrite(self, frame: Frame | None, read: list[Event], kept: list[Event]) -> list[Frame]:
        event = event_of(frame)
        name = event.get("type")
        frames = self._frames = []
        unwritten = kept if frame is None else self._on_frame(frame, event, read, kept)
        template = event if name == "content_block_delta" else None
        for one in unwritten:
            self._write(one, frame, template)
        if kept and isinstance(end := kept[-1], Completed):
            original = read[-1] if read and isinstance(read[-1], Completed) else None
            self._complete(end, original)
            frames.append(frame if frame and original else shapes.MESSAGE_STOP)
        return frames

    def release(self) -> list[Frame]:
        return self._take(self._stops) + self._take(self._ending)

    def _on_frame(self, frame: Frame, event: dict[str, Any], read: list[Event], kept: list[Event]) -> list[Event]:
        """Sends or holds what is left of the frame. Returns the kept events that this does not cover."""
        untouched = kept is read
        if not untouched and (edits := [(text, new) for text, new in side_edits(read, kept) if text.value != new]):
            event = Draft(event, edits).body
        match event.get("type"):
            case "message_start":
                self._output_tokens = (event["message"].get("usage") or {}).get("output_tokens") or 0
                if not untouched:
                    return self._on_message(frame, event, kept)
                self._pass_message(frame, event["message"])
            case "content_block_start":
                self._frames += self.release()
                self._on_block(event, frame, untouched, is_dropped(frame, read, kept))
            case "content_block_delta":
                self._frames += self.release()
                block = self._by_source[event["index"]]
                index, block.edited = block.index, block.edited or not untouched
                if index is None:
                    return kept
                if untouched and block.arguments and read and isinstance(read[0], ToolCallDelta):
                    block.arguments.add(read[0].text)
                if untouched or (isinstance(read[0], Opaque) and not is_dropped(frame, read, kept)):
                    self._frames.append(_numbered(event, index, frame))
                elif not kept and isinstance(read[0], Delta) and len(event) + len(event["delta"]) > _USUAL_FIELDS:
                    emptied = {**event["delta"], **shapes.delta_of(read[0].with_text(""))}
                    self._frames.append(frame_of({**event, "index": index, "delta": emptied}))
            case "content_block_stop":
                self._on_stop(event, frame)
            case "message_delta":
                self._hold(self._ending, frame)
            case "message_stop":
                pass
            case _ if is_dropped(frame, read, kept):
                pass
            case _ if self._ending:
                self._hold(self._ending, frame)
            case _:
                self._frames += [*self._take(self._stops), frame]  # a ping must not wait
        return [] if untouched else kept

    def _on_message(self, frame: Frame, event: dict[str, Any], kept: list[Event]) -> list[Event]:
        """An edited message that begins with whole blocks begins empty instead, and they follow it."""
        message = event["message"]
        model = next((one.model for one in kept if isinstance(one, Started)), message.get("model"))
        self._frames.append(_changed({**event, "message": {**message, "model": model, "content": []}}, frame))
        by_part: dict[int | None, list[Event]] = defaultdict(list)
        for one in kept:
            by_part[getattr(one, "part", None)].append(one)
        for index, content in enumerate(message.get("content") or ()):
            start = {"type": "content_block_start", "index": index, "content_block": content}
            self._on_block(start, None, untouched=False, dropped=False)
            self._by_source[index].ours = True
            for one in by_part.pop(index, ()):
                self._write(one, frame, None)
        return [one for events in by_part.values() for one in events]

    def _pass_message(self, frame: Frame, message: dict[str, Any]) -> None:
        self._frames.append(frame)
        for index, content in enumerate(message.get("content") or ()):
            self._budget.add(items=1)
            self._by_source[index] = self._by_part[block_kind(content), index] = _Block(index=index)
            self._count += 1
            self._read_calls = self._sent_calls = self._read_calls or content.get("type") == "tool_use"

    def _on_block(self, event: dict[str, Any], frame: Frame | None, untouched: bool, dropped: bool) -> None:
        content, source = event["content_block"], event["index"]
        kind = block_kind(content)
        self._read_calls = self._read_calls or content.get("type") == "tool_use"
        known = self._by_part.get((kind, source))
        if known and known in self._open and content == {"type": "text", "text": ""}:
            known.ours = False  # a hook began this text
            self._by_source[source] = known
            return
        self._budget.add(items=1)
        block = self._by_source[source] = self._by_part[kind, source] = _Block()
        if kind is ToolCallDelta:
            block.arguments = Arguments()
        if not untouched:
            blank = {name: empty for name, empty in _EMPTY.get(kind, {}).items() if content.get(name)}
            event = {**event, "content_block": {**content, **blank}}
        if untouched or not (dropped or kind is ToolCallDelta or content.get("type") == "redacted_thinking"):
            self._start(block, event, frame)
        elif not dropped:
            self._budget.add(len(frame.raw) if frame else 0)
            block.start = event

    def _on_stop(self, event: dict[str, Any], frame: Frame) -> None:
        block = self._by_source[event["index"]]
        block.ours = True
        if block.index is not None and block in self._open and not block.is_owed_arguments:
            self._open.remove(block)
            self._hold(self._stops, _numbered(event, block.index, frame))

    def _start(self, block: _Block, event: dict[str, Any], frame: Frame | None = None) -> int:
        for finished in [one for one in self._open if one.ours and not one.is_owed_arguments]:
            self._stop(finished)
        index = block.index = self._count
        block.start = None
        self._count += 1
        self._open.append(block)
        self._sent_calls = self._sent_calls or event["content_block"].get("type") == "tool_use"
        self._frames += [*self._take(self._stops), _numbered(event, index, frame)]
        return index

    def _stop(self, block: _Block) -> None:
        self._open.remove(block)
        self._hold(self._stops, shapes.block_stop(block.index or 0))

    def _write(self, event: Event, frame: Frame | None, template: dict[str, Any] | None) -> None:
        if isinstance(event, Delta):
            if says_something(event) and not is_whole_side_text(event):
                self._write_piece(event, template)
        elif isinstance(event, Signature) and event.kind is ReasoningDelta:
            self._write_piece(event, template)
        elif isinstance(event, PartEnded):
            block = self._by_part.get((event.kind, event.part))
            if block and block.ours and block in self._open and not block.is_owed_arguments:
                self._stop(block)
        elif isinstance(event, Opaque) and event.frame and event.frame is not frame:
            self._frames.append(event.frame)

    def _write_piece(self, piece: Delta | Signature, template: dict[str, Any] | None) -> None:
        key = (shapes.kind_of(piece), piece.part)
        block = self._by_part.get(key)
        if block is None:
            self._budget.add(items=1)
            block = self._by_part[key] = _Block(ours=True)
        index = self._start(block, _start_with(piece, block.start)) if block.index is None else block.index
        if piece.redacted if isinstance(piece, Signature) else not piece.text:
            return
        if block.arguments and isinstance(piece, ToolCallDelta):
            block.arguments.add(piece.text)
        delta = shapes.delta_of(piece)
        if template and template["index"] == piece.part and template["delta"]["type"] == delta["type"]:
            self._frames.append(frame_of({**template, "index": index, "delta": {**template["delta"], **delta}}))
        else:
            self._frames.append(shapes.block_delta(index, delta))

    def _complete(self, end: Completed, original: Completed | None) -> None:
        for block in list(self._open):
            self._stop(block)
        self._frames += self._take(self._stops)
        held = self._take(self._ending)
        changes: dict[str, Any] = {}
        reason = end.finish_reason or ("stop" if original is None else None)
        if original is None or replace(end, usage=None) != replace(original, usage=None):
            changes = shapes.ending(replace(end, finish_reasons={0: reason or "stop"}), has_calls=False)
        elif self._sent_calls != self._read_calls and reason in ("stop", "tool_calls"):
            changes = {"stop_reason": "tool_use" if self._sent_calls else "end_turn", "stop_sequence": None}
        usage = shapes.usage_body(end.usage) if end.usage != (original.usage if original else None) else {}
        if changes or usage:
            if not any(event_of(frame).get("type") == "message_delta" for frame in held):
                delta = shapes.ending(end, has_calls=False)
                held.append(
                    frame_of({"type": "message_delta", "delta": delta, "usage": {"output_tokens": self._output_tokens}})
                )
            held = [_with_ending(frame, changes, usage) for frame in held]
        self._frames += held

    def _hold(self, held: list[Frame], frame: Frame) -> None:
        self._budget.add(len(frame.raw), 1)
        held.append(frame)

    def _take(self, held: list[Frame]) -> list[Frame]:
        frames = held[:]
        held.clear()
        self._budget.add(-sum(len(frame.raw) for frame in frames), -len(frames))
        return frames


def _changed(event: dict[str, Any], frame: Frame | None) -> Frame:
    return frame if frame is not None and frame.json == event else frame_of(event)


def _numbered(event: dict[str, Any], index: int, frame: Frame | None) -> Frame:
    return _changed({**event, "index": index}, frame)


def _start_with(piece: Delta | Signature, waiting: dict[str, Any] | None) -> dict[str, Any]:
    """The `content_block_start` for a block's first piece: the backend's, with what hooks changed, or a new one."""
    content = shapes.empty_block(piece)
    if waiting is None:
        return {"type": "content_block_start", "index": 0, "content_block": content}
    if isinstance(piece, ToolCallDelta):
        content = {name: value for name, value in (("id", piece.id), ("name", piece.name)) if value}
    return {**waiting, "content_block": {**waiting["content_block"], **content}}


def _with_ending(frame: Frame, changes: dict[str, Any], usage: dict[str, Any]) -> Frame:
    event = event_of(frame)
    if event.get("type") != "message_delta":
        return frame
    return frame_of({**event, "delta": {**event["delta"], **changes}, "usage": {**(event.get("usage") or {}), **usage}})

"""Neutral events, written as an OpenAI stream that the SDK's accumulator accepts."""

import secrets
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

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
from payload_processor.decoding.errors import StreamError
from payload_processor.decoding.stencil import is_only_text
from payload_processor.dialects.chat.shapes import DONE, ChatShape, TextShape, usage_body
from payload_processor.dialects.common.carried import pack_call_id
from payload_processor.dialects.common.side_texts import SideTextDelta

# Every choice below the highest index is opened, so a backend must not name any index it likes.
MAX_CHOICES = 4096
_MAX_MODELS = 8


def _envelope(shape: TextShape, kind: str, start: Started) -> dict[str, Any]:
    id = start.id or shape.id_prefix + secrets.token_hex(12)
    return {"id": id, "object": kind, "created": int(time.time()), "model": start.model}


def text_reply(shape: TextShape, events: Sequence[Event]) -> dict[str, Any] | None:
    """The whole reply, without the detour through chunks. None unless it is one choice of plain text."""
    texts = []
    for event in events[1:-1]:
        if type(event) is TextDelta and not event.choice and event.logprobs is None:
            texts.append(event.text)
        elif type(event) is not PartEnded:
            return None
    if not (texts and type(start := events[0]) is Started and type(end := events[-1]) is Completed):
        return None
    if any(end.finish_reasons):  # names another choice than 0
        return None
    text = "".join(texts)
    said = {"message": {"role": "assistant", "content": text}} if isinstance(shape, ChatShape) else {"text": text}
    reply = _envelope(shape, shape.reply_object, start)
    reply["choices"] = [{"index": 0, **said, "logprobs": None, "finish_reason": end.finish_reason or None}]
    if end.usage is not None:
        reply["usage"] = usage_body(end.usage)
    return reply


class ChunkWriter:
    """Serves one reply. The SDK joins repeated strings and indexes into lists, so a role, id or name is sent
    once, and choices and calls appear in order from 0.
    """

    def __init__(self, shape: TextShape, limits: Limits, *, include_usage: bool) -> None:
        self._shape = shape
        self._is_chat = isinstance(shape, ChatShape)
        self._include_usage = include_usage
        self._envelope: dict[str, Any] = {}
        self._models: dict[PartKey, DeltaFrame | None] = {}  # of each open part
        self._last: PartKey = (Delta, 0, 0)
        self._call_counts: list[int] = []  # one entry for each choice opened so far
        self._calls: dict[PartKey, int] = {}
        self._without_arguments: set[PartKey] = set()
        self._budget = StateBudget(limits)
        self._call_signatures: dict[PartKey, str] = {}  # until the call's first delta
        self._reasoning_length: Counter[int] = Counter()  # per choice
        self._reasoning_starts: dict[PartKey, int] = {}
        self._signed_blocks: Counter[int] = Counter()
        self._annotations: dict[int, list[dict[str, Any]]] = {}  # sent at the end: the SDK cannot join two lists

    def write(self, events: Sequence[Event]) -> list[Frame]:
        frames: list[Frame] = []
        for event in events:
            if isinstance(event, Delta):
                self._write_delta(event, frames)
                self._last = event.key
            elif isinstance(event, Started):
                self._envelope = _envelope(self._shape, self._shape.chunk_object, event)
                self._open_choices(0, frames)
            elif isinstance(event, PartEnded):
                if event.key in self._without_arguments:
                    self._write_delta(event.delta("{}"), frames)
                self._models.pop(event.key, None)
            elif isinstance(event, Signature) and self._is_chat:
                self._write_signature(event, frames)
            elif isinstance(event, Citation) and event.url and self._is_chat:
                self._budget.add(event.size)
                self._annotations.setdefault(event.choice, []).append(
                    {"type": "url_citation", "url_citation": event.as_url_citation()}
                )
            elif isinstance(event, Completed):
                self._complete(event, frames)
        return frames

    def more(self, text: str) -> Frame | None:
        if (model := self._models.get(self._last)) is None:
            return None
        if self._last[0] is ReasoningDelta:
            self._reasoning_length[self._last[2]] += len(text)
        return model.with_text(text)

    def _chunk(self, choice: dict[str, Any]) -> Frame:
        return Frame.of({**self._envelope, "choices": [choice]})

    def _open_choices(self, last: int, frames: list[Frame]) -> None:
        if not 0 <= last < MAX_CHOICES:
            raise StreamError.protocol("a choice index is out of range")
        for index in range(len(self._call_counts), last + 1):
            self._call_counts.append(0)
            if self._is_chat:
                frames.append(self._chunk({**self._shape.choice(index), "delta": {"role": "assistant"}}))

    def _write_delta(self, delta: Delta, frames: list[Frame]) -> None:
        kind, text = type(delta), delta.text
        key, is_usual = (kind, delta.part, delta.choice), bool(text) and is_only_text(delta)
        if kind is ReasoningDelta:
            self._reasoning_starts.setdefault(key, self._reasoning_length[delta.choice])
            self._reasoning_length[delta.choice] += len(text)
        if is_usual and (model := self._models.get(key)):
            frames.append(model.with_text(text))
            return
        self._open_choices(delta.choice, frames)
        choice = self._shape.choice(delta.choice)
        if type(delta) is TextDelta:
            # Every text part is content here: `put` would take part 1 for a refusal.
            holder, field = (choice["delta"], "content") if self._is_chat else (choice, "text")
            holder[field], choice["logprobs"] = text, delta.logprobs
        elif not self._is_chat or isinstance(delta, SideTextDelta):
            return
        elif isinstance(delta, ToolCallDelta):
            field, is_usual = "arguments", is_usual and key in self._calls
            choice["delta"]["tool_calls"] = [self._call(delta)]
        else:
            field = "reasoning_content"
            self._shape.put(choice, delta)
        frame = self._chunk(choice)
        if is_usual and len(self._models) < _MAX_MODELS:
            model = self._models[key] = DeltaFrame.cut(frame, field, is_ours=True)
            frame = model or frame
        frames.append(frame)

    def _write_signature(self, signature: Signature, frames: list[Frame]) -> None:
        """`streaming.carried` reads these back from the client's next request."""
        index = signature.choice
        key = (signature.kind, signature.part, index)
        if signature.kind is ToolCallDelta and key not in self._calls:
            self._budget.add(len(signature.value))
            self._call_signatures[key] = signature.value
        elif signature.kind is ReasoningDelta:
            self._open_choices(index, frames)
            block: dict[str, Any] = {"index": self._signed_blocks[index]}
            self._signed_blocks[index] += 1
            if signature.redacted:
                block.update(type="redacted_thinking", data=signature.value)
            else:
                end = self._reasoning_length[index]
                start = self._reasoning_starts.pop(key, end)
                block.update(type="thinking", signature=signature.value, start=start, end=end)
            frames.append(self._chunk({**self._shape.choice(index), "delta": {"thinking_blocks": [block]}}))

    def _call(self, delta: ToolCallDelta) -> dict[str, Any]:
        key = delta.key
        function = {"name": delta.name, "arguments": delta.text} if delta.name else {"arguments": delta.text}
        if key in self._calls:
            call = {"index": self._calls[key], "function": function}
        else:
            index = self._calls[key] = self._call_counts[delta.choice]
            self._call_counts[delta.choice] += 1
            self._without_arguments.add(key)
            call_id = delta.id or "call_" + secrets.token_hex(12)
            if signature := self._call_signatures.pop(key, ""):
                self._budget.add(-len(signature))
                call_id = pack_call_id(call_id, signature)
            call = {"index": index, "id": call_id, "type": "function", "function": function}
        if delta.text:
            self._without_arguments.discard(key)
        return call

    def _complete(self, end: Completed, frames: list[Frame]) -> None:
        self._open_choices(max(end.finish_reasons, default=0), frames)
        for index, calls in enumerate(self._call_counts):
            if annotations := self._annotations.get(index):
                frames.append(self._chunk({**self._shape.choice(index), "delta": {"annotations": annotations}}))
            reason = end.finish_reasons.get(index)
            if calls and reason in (None, "stop"):
                reason = "tool_calls"
            frames.append(self._chunk({**self._shape.choice(index), "finish_reason": reason}))
        if self._include_usage and end.usage is not None:
            frames.append(Frame.of({**self._envelope, "choices": [], "usage": usage_body(end.usage)}))
        frames.append(DONE)

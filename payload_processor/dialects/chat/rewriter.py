"""Hooks' edits, carried back into the chunks of an OpenAI stream."""

from typing import Any

from payload_processor.api.content.events import (
    Completed,
    Delta,
    Event,
    Opaque,
    PartKey,
    ReasoningDelta,
    Started,
    ToolCallDelta,
)
from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.jsoncodec import load_json
from payload_processor.api.limits import Limits
from payload_processor.decoding.accumulator import StateBudget
from payload_processor.decoding.delta_frame import DeltaFrame
from payload_processor.decoding.errors import StreamError
from payload_processor.dialects.chat.logprobs import HeldLogprobs, has_tokens
from payload_processor.dialects.chat.shapes import DONE, TextShape, has_other_fields, usage_body
from payload_processor.dialects.common.edits import DeltaRewriter, Draft, is_whole_side_text, side_edits
from payload_processor.dialects.common.held_text import HeldText
from payload_processor.dialects.common.leftovers import Copies
from payload_processor.dialects.common.texts import objects

_ENVELOPE = ("id", "object", "created", "model")


def _chunk_of(frame: Frame | None) -> dict[str, Any] | None:
    """The frame's JSON, if it is a chunk with choices or usage."""
    if frame is None or not frame.payload or frame.payload.lstrip()[:1] != b"{":
        return None
    try:
        chunk: dict[str, Any] = frame.json
    except ValueError:
        return None
    return chunk if chunk.get("choices") or chunk.get("usage") else None


def _in_place_of(frame: Frame, chunk: dict[str, Any]) -> Frame:
    """A frame's `id` may be that of an earlier frame, where a guard may have edited it."""
    has_id = frame.id is not None and any(line.startswith(b"id:") for line in frame.raw.splitlines())
    return Frame.of(chunk, frame.event, frame.id if has_id else None)


def _editable(frame: Frame) -> dict[str, Any]:
    chunk: dict[str, Any] = load_json(frame.payload or b"")
    return chunk


def _with_side_edits(frame: Frame, read: list[Event], kept: list[Event]) -> dict[str, Any]:
    edits = side_edits(read, kept)
    return Draft(frame.json, edits).body if edits else _editable(frame)


def _without_usage(frame: Frame) -> list[Frame]:
    chunk = _chunk_of(frame)
    if chunk is None or not chunk.get("usage"):
        return [frame]
    return [Frame.of({**chunk, "usage": None}, frame.event)] if chunk.get("choices") else []


class UsageHider:
    """The rewriter for a stream that hooks only watch."""

    def __init__(self, hide_usage: bool) -> None:
        self._hide_usage = hide_usage

    def rewrite(self, frame: Frame | None, read: list[Event], kept: list[Event]) -> list[Frame]:
        return [] if frame is None else _without_usage(frame) if self._hide_usage else [frame]

    def release(self) -> list[Frame]:
        return []


class ChunkRewriter(DeltaRewriter):
    """Finish and usage chunks wait for `[DONE]`, so that text released at `Completed` goes before them."""

    def __init__(self, shape: TextShape, limits: Limits, copies: Copies, *, hide_usage: bool) -> None:
        self._copies = copies
        self._text = HeldText()
        self._shape = shape
        self._hide_usage = hide_usage
        self._budget = StateBudget(limits)
        self._held: list[Frame] = []
        self._last: dict[str, Any] = {}
        self._model: str | None = None  # set if a hook renamed it
        self._edited = False
        self._logprobs: HeldLogprobs | None = None
        self._calls: dict[int, dict[int, int]] = {}  # per choice: part to index, without gaps for dropped calls
        self._renumbered = False
        self._finished: dict[int, bool] = {}  # per choice that the client has met
        self._read_calls: set[int] = set()  # the choices in which the backend made any

    def follow(self, frame: DeltaFrame, key: PartKey, text: str | None, may_write: bool) -> list[Frame] | None:
        if self._held or self._logprobs or self._renumbered or self._model is not None:
            return None
        (kind, part, choice), is_ours = key, frame.mould.is_ours
        if kind is ToolCallDelta and (part not in self._calls.get(choice, ()) or (text == "" and not is_ours)):
            return None
        self._edited = self._edited or text is not None
        if not is_ours and (text is not None or self._text.owed):  # no log probabilities follow ours
            self._text.pass_on(key, frame.text, frame.text if text is None else text)
        return [frame] if text is None else [frame.with_text(text)] if text or not is_ours else []

    def rewrite(self, frame: Frame | None, read: list[Event], kept: list[Event]) -> list[Frame]:
        chunk = _chunk_of(frame)
        closes, has_logprobs = False, False
        if chunk is not None:
            self._last = chunk
            choices = chunk.get("choices")
            closes = not choices
            for choice in choices or ():
                if type(choice.get("index") or 0) is not int:
                    raise StreamError.protocol("an index is not an integer")
                closes = closes or bool(choice.get("finish_reason"))
                has_logprobs = has_logprobs or has_tokens(choice)
        if has_logprobs and self._logprobs is None:
            self._logprobs = HeldLogprobs(self._budget, self._text)
        deltas = self._note(read, kept)
        if kept and isinstance(kept[-1], Completed):
            return self._complete(frame, read, kept, deltas, kept[-1])
        for choice in (chunk.get("choices") or ()) if chunk else ():
            if choice.get("finish_reason") or (choice.get("index") or 0) not in self._finished:
                self._note_choice(choice, finished=bool(choice.get("finish_reason")))
        frames = self._frames(frame, chunk, read, kept, deltas)
        if not closes and not self._held:
            return self._visible(frames)
        # More text means that other choices go on, and their text must not wait behind this one's finish.
        ready = self.release() if deltas else []
        if closes or not deltas:
            split = len(frames) - 1 if closes else 0
            self._hold(frames[split:])
            frames = frames[:split]
        return ready + self._visible(frames)

    def release(self) -> list[Frame]:
        held, self._held = self._held, []
        self._budget.add(-sum(len(frame.raw) for frame in held), -len(held))
        return self._visible(held)

    def _hold(self, frames: list[Frame]) -> None:
        self._budget.add(sum(len(frame.raw) for frame in frames), len(frames))
        self._held += frames

    def _visible(self, frames: list[Frame]) -> list[Frame]:
        return [shown for frame in frames for shown in _without_usage(frame)] if self._hide_usage else frames

    def _note(self, read: list[Event], kept: list[Event]) -> list[Delta]:
        deltas: list[Delta] = []
        self._edited = self._edited or kept is not read
        for event in read:
            if type(event) is ToolCallDelta:
                self._read_calls.add(event.choice)
        for event in kept:
            if isinstance(event, ToolCallDelta):
                if event.text or event.id or event.name:
                    self._number(event)
                    deltas.append(event)
            elif isinstance(event, Delta):
                if event.text and not is_whole_side_text(event):
                    deltas.append(event)
            elif isinstance(event, Started) and event not in read:
                self._model = event.model
        if kept is not read or self._text.owed:
            self._text.note(read, kept)
        return deltas

    def _note_choice(self, choice: dict[str, Any], *, finished: bool) -> None:
        index = choice.get("index") or 0
        self._budget.add(items=index not in self._finished)
        self._finished[index] = finished

    def _number(self, delta: ToolCallDelta) -> None:
        indexes = self._calls.setdefault(delta.choice, {})
        if delta.part >= 0 and delta.part not in indexes:
            self._budget.add(items=1)
            indexes[delta.part] = next(reversed(indexes.values()), -1) + 1 if self._edited else delta.part
            self._renumbered = self._renumbered or indexes[delta.part] != delta.part

    def _frames(
        self,
        frame: Frame | None,
        chunk: dict[str, Any] | None,
        read: list[Event],
        kept: list[Event],
        deltas: list[Delta],
    ) -> list[Frame]:
        """What becomes of one frame. Its own chunk, if it leaves at all, is last."""
        if kept is read and frame is not None and (chunk is None or self._may_pass(chunk, read)):
            return [frame]
        frames = [event.frame for event in kept if isinstance(event, Opaque) and event.frame]
        had_deltas = any(isinstance(event, Delta) for event in read)
        opens = any(isinstance(event, Started) for event in read)
        if self._shape.thinks_in_content and not any(type(event) is ReasoningDelta for event in read):
            # Reasoning that was held back must not turn this chunk's text into a list of parts.
            thoughts: list[Delta] = [delta for delta in deltas if type(delta) is ReasoningDelta]
            frames += [self._new_chunk(thoughts)] if thoughts else []
            deltas = [delta for delta in deltas if type(delta) is not ReasoningDelta]
        if deltas and not had_deltas and not opens:
            frames.append(self._new_chunk(deltas))
            deltas = []
        is_emptied = type(frame) is DeltaFrame and frame.mould.is_ours and not (deltas or opens)
        if frame is None or chunk is None or is_emptied:
            return frames
        if not had_deltas and not deltas and self._may_pass(chunk, read):
            return [*frames, frame]
        edited = _with_side_edits(frame, read, kept)
        for choice in edited.get("choices") or ():
            deltas = deltas + self._waiting_calls(choice, deltas)
            self._shape.blank(choice, keep_copies=self._copies.are_guarded or kept is read)
            if self._logprobs:
                self._logprobs.hold(choice)
        return [*frames, self._frame(edited, deltas, frame)]

    def _waiting_calls(self, choice: dict[str, Any], deltas: list[Delta]) -> list[Delta]:
        """Empty deltas for the begun calls of which hooks let nothing through now, to carry their other fields."""
        index, fields = choice.get("index") or 0, choice.get("delta")
        begun = self._calls.get(index)
        if not begun or not isinstance(fields, dict):
            return []
        parts = [call.get("index") for call in objects(fields.get("tool_calls")) if has_other_fields(call)]
        carried = {delta.key for delta in deltas}
        waiting = [ToolCallDelta("", part, index) for part in parts if part in begun]
        return [delta for delta in waiting if delta.key not in carried]

    def _may_pass(self, chunk: dict[str, Any], read: list[Event]) -> bool:
        if self._model is not None or self._renumbered:
            return False
        logprobs = self._logprobs
        return logprobs is None or all(logprobs.may_pass(choice, read) for choice in chunk.get("choices") or ())

    def _new_chunk(self, deltas: list[Delta], **fields: Any) -> Frame:
        envelope = {name: self._last[name] for name in _ENVELOPE if name in self._last}
        return self._frame({"object": self._shape.chunk_object, **envelope, "choices": [], **fields}, deltas)

    def _frame(self, chunk: dict[str, Any], deltas: list[Delta], source: Frame | None = None) -> Frame:
        choices = chunk["choices"] = chunk.get("choices") or []
        for delta in deltas:
            choice = _find_choice(choices, delta.choice)
            if choice is None:
                choices.append(choice := self._shape.choice(delta.choice))
            self._shape.put(choice, delta, self._calls.get(delta.choice, {}).get(delta.part, 0))
        for choice in choices:
            self._shape.tidy(choice)
        if self._model is not None:
            chunk["model"] = self._model
        return _in_place_of(source, chunk) if source else Frame.of(chunk)

    def _complete(
        self, frame: Frame | None, read: list[Event], kept: list[Event], deltas: list[Delta], end: Completed
    ) -> list[Frame]:
        original = read[-1] if read and isinstance(read[-1], Completed) else None
        frames = [event.frame for event in kept if isinstance(event, Opaque) and event.frame]
        if original is None:
            frames += self._opening(frame, read, kept)
        deltas = [delta for delta in deltas if not self._join_held(delta)]
        if deltas:
            frames.append(self._new_chunk(deltas))
        if original and self._logprobs and (owed := self._logprobs.rest()):
            frames.append(self._new_chunk([], choices=[self._shape.choice(index) | owed[index] for index in owed]))
        reasons = {index: self._reason_that_fits_calls(reason, index) for index, reason in end.finish_reasons.items()}
        if original is None:
            unfinished = [index for index, finished in self._finished.items() if not finished]
            reasons = dict.fromkeys(unfinished if self._finished else [0], end.finish_reason or "stop") | reasons
        if original is None or reasons != original.finish_reasons:
            self._set_finish_reasons(reasons)
        if end.usage != (original.usage if original else None):
            self._held = [shown for held in self._held for shown in _without_usage(held)]
            if end.usage is not None:
                self._held.append(self._new_chunk([], usage=usage_body(end.usage)))
        return [*frames, *self.release(), frame if original and frame else DONE]

    def _reason_that_fits_calls(self, reason: str, choice: int) -> str:
        """A client looks for calls if the reason says so, and hooks may have dropped or added them."""
        has_calls = choice in self._calls
        if has_calls != (choice in self._read_calls) and reason in ("stop", "tool_calls", "function_call"):
            return "tool_calls" if has_calls else "stop"
        return reason

    def _opening(self, frame: Frame | None, read: list[Event], kept: list[Event]) -> list[Frame]:
        """The chunk at which a hook ends the reply, without its text, if it opens a choice: it carries the role."""
        choices = (_chunk_of(frame) or {}).get("choices") or ()
        opened = [choice for choice in choices if (choice.get("index") or 0) not in self._finished]
        if frame is None or not opened:
            return []
        for choice in opened:
            self._note_choice(choice, finished=False)
        edited = _with_side_edits(frame, read, kept)
        edited.pop("usage", None)
        for choice in edited["choices"]:
            self._shape.blank(choice, keep_copies=False)
            choice.pop("token_ids", None)
            choice.update(logprobs=None, finish_reason=None)
        return [self._frame(edited, [], frame)]

    def _join_held(self, delta: Delta) -> bool:
        """Appends late text to a held chunk that has both text and the finish, as vLLM's last one does."""
        for position, held in enumerate(self._held):
            choice = _find_choice((_chunk_of(held) or {}).get("choices") or [], delta.choice)
            if choice and (choice.get("text") or any((choice.get("delta") or {}).values())):
                self._held[position] = self._frame(_editable(held), [delta], held)
                return True
        return False

    def _set_finish_reasons(self, reasons: dict[int, str]) -> None:
        for position, held in enumerate(self._held):
            if _chunk_of(held):
                edited = _editable(held)
                for choice in edited.get("choices") or ():
                    if choice.get("finish_reason"):
                        choice["finish_reason"] = reasons.pop(choice.get("index") or 0, choice["finish_reason"])
                self._held[position] = self._frame(edited, [], held)
        if reasons:
            choices = [{**self._shape.choice(index), "finish_reason": reason} for index, reason in reasons.items()]
            self._held.insert(0, self._new_chunk([], choices=choices))


def _find_choice(choices: list[dict[str, Any]], index: int) -> dict[str, Any] | None:
    return next((choice for choice in choices if (choice.get("index") or 0) == index), None)

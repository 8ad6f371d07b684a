"""Gemini's replies, read as events. A whole reply has the shape of one frame."""

from dataclasses import dataclass
from typing import Any

from payload_processor.api.content.events import Delta, ReasoningDelta, TextDelta, ToolCallDelta
from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.jsoncodec import load_json
from payload_processor.api.limits import DEFAULT_LIMITS, Limits
from payload_processor.decoding.errors import StreamError
from payload_processor.decoding.normaliser import Normaliser
from payload_processor.dialects.gemini import shapes
from payload_processor.dialects.gemini.billing import bill_reply
from payload_processor.dialects.gemini.errors import read_error
from payload_processor.dialects.gemini.spelling import Json, field_of


@dataclass(slots=True)
class Candidate:
    """Gemini numbers no parts, so a new one begins whenever the kind of content changes."""

    index: int
    part: int = -1
    kind: type[Delta] | None = None
    has_calls: bool = False
    is_finished: bool = False


class GeminiNormaliser(Normaliser):
    """There is no end marker: a reply is complete if every candidate has finished when the body ends.

    Each part that has a `kind_of` gives exactly one delta, which the rewriter relies on.
    """

    def __init__(self, model: str = "", limits: Limits = DEFAULT_LIMITS) -> None:
        super().__init__(model, limits)
        self.candidates: dict[int, Candidate] = {}

    def on_frame(self, frame: Frame) -> None:
        if (chunk := shapes.chunk_of(frame)) is not None:
            self._read(chunk)
        if frame.stray.lstrip().startswith(("{", "[")):  # an error, as bare JSON among the events
            body = load_json(frame.stray)
            raise read_error(body[0] if isinstance(body, list) else body)

    def on_reply(self, body: Any) -> None:
        for chunk in body if isinstance(body, list) else [body]:
            self._read(chunk)

    def bill_lists(self, body: Any) -> None:
        bill_reply(self.billing, body, self.model)

    def delta_field(self, frame: Frame, delta: Delta) -> str | None:
        match frame.json:
            case {"candidates": [{"content": {"parts": [part]}} as candidate]}:
                if part.keys() <= {"text", "thought"} and candidate.keys() <= {"content", "index", "safetyRatings"}:
                    return None if frame.json.get("promptFeedback") else "text"
        return None

    def on_end(self) -> None:
        if self.finished and all(candidate.is_finished for candidate in self.candidates.values()):
            self.complete()

    def is_end_marker(self, frame: Frame) -> bool:
        try:
            return isinstance(load_json(frame.stray or frame.payload or b""), dict | list)
        except ValueError:
            return False

    def _read(self, body: Json) -> None:
        if body.get("error"):
            raise read_error(body)
        self.start(body.get("modelVersion"), body.get("responseId"))
        bill_reply(self.billing, body, self.model)
        if counts := body.get("usageMetadata"):
            self.usage = shapes.read_usage(counts) or self.usage
        if blocked := (body.get("promptFeedback") or {}).get("blockReason"):
            self._candidate(0).is_finished = True
            self.finish("content_filter", 0, str(blocked))
        for entry in body.get("candidates") or ():
            candidate = self._candidate(entry.get("index") or 0)
            self.read_candidate(entry, candidate)
            if word := shapes.finish_word_in(entry):
                reason, candidate.is_finished = shapes.finish_reason(word), True
                self.finish("tool_calls" if candidate.has_calls and reason == "stop" else reason, candidate.index, word)

    def read_candidate(self, entry: Json, candidate: Candidate) -> None:
        for part in (entry.get("content") or {}).get("parts") or ():
            kind = shapes.kind_of(part)
            if kind is ToolCallDelta:
                self.read_call(field_of(part, "functionCall"), candidate)
            elif kind is ReasoningDelta:
                self.reasoning(part["text"], self.continue_part(candidate, kind), candidate.index)
            elif kind is TextDelta:
                self.text(part["text"], self.continue_part(candidate, kind), candidate.index)
            elif part and "text" not in part:
                self.opaque()

    def read_call(self, call: Json, candidate: Candidate, signature: Any = None) -> None:
        arguments, number = call.get("args") or {}, self.begin_part(candidate, ToolCallDelta)
        if not isinstance(arguments, dict):
            raise StreamError.protocol("a call's arguments are not an object")
        self.signature(signature, number, candidate.index, kind=ToolCallDelta)
        self.tool_call(arguments, number, candidate.index, id=call.get("id"), name=call["name"])
        self.begin_part(candidate, None)
        candidate.has_calls = True

    def _candidate(self, index: int) -> Candidate:
        if index not in self.candidates:
            if type(index) is not int:
                raise StreamError.protocol("an index is not an integer")
            self.count_item()
            self.candidates[index] = Candidate(index)
        return self.candidates[index]

    def continue_part(self, candidate: Candidate, kind: type[Delta]) -> int:
        return candidate.part if candidate.kind is kind else self.begin_part(candidate, kind)

    def begin_part(self, candidate: Candidate, kind: type[Delta] | None) -> int:
        if candidate.kind:
            self.end_part(candidate.part, candidate.index)
        candidate.kind = kind
        candidate.part += kind is not None
        return candidate.part

"""Neutral events, written as a Gemini stream."""

import secrets
from collections import defaultdict
from collections.abc import Sequence

from payload_processor.api.content.dialect import Writer
from payload_processor.api.content.events import (
    Completed,
    Delta,
    Event,
    PartKey,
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
from payload_processor.dialects.common.side_texts import SideTextDelta
from payload_processor.dialects.gemini import shapes
from payload_processor.dialects.gemini.calls import GatheredCalls
from payload_processor.dialects.gemini.spelling import Json

_CALLS_PER_FRAME = 32
# Sent now and then while deltas write nothing. Clients fail on a comment, and ADK keeps an empty text as a part.
SIGN_OF_LIFE = Frame(b"\n\n", None)
_DELTAS_PER_SIGN_OF_LIFE = 40
_MAX_KEPT_CHARS = 256 * 1024  # of an answer. Beyond them, a cited place counts a byte for each character.


class ContentWriter(Writer):
    """Serves one reply. A turn's calls leave together at its end, since google-genai answers them frame by frame.

    A signature must be base64. It goes on its call, or else on the last part.
    """

    def __init__(self, limits: Limits) -> None:
        self._budget = StateBudget(limits)
        self._calls = GatheredCalls(self._budget)
        self._envelope: Json = {}
        self._choices = {0}
        self._signatures: dict[PartKey | int, str] = {}  # of a call, or of a choice
        self._citations: dict[int, list[Citation]] = defaultdict(list)
        self._answers: dict[int, list[str]] = defaultdict(list)
        self._kept_chars = 0
        self._unwritten = 0
        self._models: dict[PartKey, DeltaFrame | None] = {}  # of the part that was written last

    def write(self, events: Sequence[Event]) -> list[Frame]:
        frames: list[Frame] = []
        for event in events:
            if isinstance(event, Delta) and not isinstance(event, SideTextDelta):
                frames += self._delta(event)
            elif isinstance(event, Started):
                self._envelope = {"modelVersion": event.model, "responseId": event.id or secrets.token_hex(12)}
            elif isinstance(event, Signature):
                self._budget.add(len(event.value))
                place = (event.kind, event.part, event.choice) if event.kind is ToolCallDelta else event.choice
                self._signatures[place] = event.value
            elif isinstance(event, Citation) and event.url:
                self._budget.add(event.size)
                self._citations[event.choice].append(event)
            elif isinstance(event, Completed):
                frames += self._complete(event)
        return frames

    def _frame(self, choice: int, parts: list[Json], **fields: object) -> Frame:
        candidate = {"content": shapes.content(parts), **fields, "index": choice}
        return Frame.of({"candidates": [candidate], **self._envelope})

    def _delta(self, delta: Delta) -> list[Frame]:
        if delta.choice not in self._choices:
            self._budget.add(items=1)
            self._choices.add(delta.choice)
        if isinstance(delta, ToolCallDelta):
            self._calls.add(delta)
        elif delta.text:
            logprobs: Json = {}
            if type(delta) is TextDelta:
                logprobs = shapes.logprobs_body(delta.logprobs) if delta.logprobs else {}
                if self._kept_chars < _MAX_KEPT_CHARS:
                    self._kept_chars += len(delta.text) + 16  # and what keeping a piece costs
                    self._answers[delta.choice].append(delta.text)
            self._unwritten = 0
            if not logprobs and (model := self._models.get(delta.key)):
                return [model.with_text(delta.text)]
            frame = self._frame(delta.choice, [shapes.text_part(delta)], **logprobs)
            self._models = {delta.key: (model := None if logprobs else DeltaFrame.cut(frame, "text", is_ours=True))}
            return [model or frame]
        self._unwritten += 1
        return [] if self._unwritten % _DELTAS_PER_SIGN_OF_LIFE else [SIGN_OF_LIFE]

    def _complete(self, end: Completed) -> list[Frame]:
        frames, candidates = [], []
        for choice in sorted({*self._choices, *end.finish_reasons}):
            word, parts = shapes.finish_word(end.finish_reasons.get(choice)), []
            for key in self._calls.keys(choice):
                if call := self._calls.take(key, is_final=True):
                    parts.append({"functionCall": call, **self._signed(key)})
                elif word == "STOP":
                    word = "MALFORMED_FUNCTION_CALL"
            while len(parts) > _CALLS_PER_FRAME:
                frames.append(self._frame(choice, parts[:_CALLS_PER_FRAME]))
                del parts[:_CALLS_PER_FRAME]
            if signed := self._signed(choice):
                parts.append({"text": "", **signed})
            content = shapes.content(parts)
            candidates.append({"content": content, "finishReason": word, **self._grounding(choice), "index": choice})
        usage = {"usageMetadata": shapes.usage_body(end.usage)} if end.usage else {}
        return [*frames, Frame.of({"candidates": candidates, **usage, **self._envelope})]

    def _signed(self, place: PartKey | int) -> Json:
        return {"thoughtSignature": self._signatures[place]} if place in self._signatures else {}

    def _grounding(self, choice: int) -> Json:
        """Gemini counts a cited place in bytes."""
        if choice not in self._citations:
            return {}
        answer, sources, supports = "".join(self._answers[choice]), dict[tuple[str, str], int](), []
        for cited in self._citations[choice]:
            number = sources.setdefault((cited.url, cited.title or cited.url), len(sources))
            start, end = (
                len(answer[:at].encode(errors="replace")) + max(at - len(answer), 0) for at in (cited.start, cited.end)
            )
            supports.append({"segment": {"startIndex": start, "endIndex": end}, "groundingChunkIndices": [number]})
        chunks = [{"web": {"uri": url, "title": title}} for url, title in sources]
        return {"groundingMetadata": {"groundingChunks": chunks, "groundingSupports": supports}}

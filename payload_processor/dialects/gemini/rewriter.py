"""Hooks' edits, carried back into the frames of a Gemini stream."""

from collections import Counter, defaultdict, deque
from dataclasses import replace

from payload_processor.api.content.events import Completed, Delta, Event, PartKey, Started, ToolCallDelta
from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.api.limits import Limits
from payload_processor.decoding.accumulator import StateBudget
from payload_processor.decoding.delta_frame import DeltaFrame
from payload_processor.dialects.common.edits import DeltaRewriter, is_dropped, says_something
from payload_processor.dialects.common.side_texts import SideTextDelta
from payload_processor.dialects.gemini import shapes
from payload_processor.dialects.gemini.calls import GatheredCalls
from payload_processor.dialects.gemini.spelling import Json, key_of

_Deltas = dict[int, deque[Delta]]  # by choice
_SIGNATURE = "thoughtSignature"


def _without(item: Json, *names: str) -> Json:
    return {name: value for name, value in item.items() if name not in names}


def _says_nothing(chunk: Json) -> bool:
    """Such a frame is left out: ADK would cut the answer in two at its empty text. Later ones repeat the counts."""
    match chunk.get("candidates"):
        case [{"content": content, **rest}] if content == shapes.content([]) and rest.keys() <= {"index"}:
            return chunk.keys() <= shapes.ENVELOPE
    return False


def _deltas(events: list[Event]) -> _Deltas:
    found: _Deltas = defaultdict(deque)
    for event in events:
        if isinstance(event, Delta) and not isinstance(event, SideTextDelta) and says_something(event):
            found[event.choice].append(event)
    return found


class ContentRewriter(DeltaRewriter):
    """A frame with a finish reason waits for the end, so that text released at `Completed` goes before that."""

    def __init__(self, limits: Limits) -> None:
        self._budget = StateBudget(limits)
        self._calls = GatheredCalls(self._budget)
        self._call_parts: dict[PartKey, Json] = {}  # of calls that have not left, without name and arguments
        self._first_signatures: dict[int, str] = {}  # Gemini wants it back on whichever call comes first
        self._has_calls: set[int] = set()
        self._held: list[Frame] = []
        self._words: dict[int, str | None] = {}  # the finish reason of each choice that has been met
        self._envelope: Json = {}
        self._model: str | None = None  # set if a hook renamed it

    def follow(self, frame: DeltaFrame, key: PartKey, text: str | None, may_write: bool) -> list[Frame] | None:
        if self._calls or self._model or self._first_signatures or self._held or text == "":
            return None
        return [frame if text is None else frame.with_text(text)]

    def rewrite(self, frame: Frame | None, read: list[Event], kept: list[Event]) -> list[Frame]:
        chunk, end = shapes.chunk_of(frame), kept[-1] if kept and isinstance(kept[-1], Completed) else None
        candidates = (chunk.get("candidates") or ()) if chunk else ()
        closes = False
        for candidate in candidates:
            word = self._words[candidate.get("index") or 0] = shapes.finish_word_in(candidate)
            closes = closes or word is not None
        if chunk and (closes or not self._envelope):
            self._envelope = {name: chunk[name] for name in ("modelVersion", "responseId") if name in chunk}
        if kept is not read:
            renamed = (event.model for event in kept if isinstance(event, Started) and event not in read)
            self._model = next(renamed, self._model)
        frames, left = [frame] if frame else [], _deltas(kept if kept is not read or self._calls else [])
        if frame and chunk and (kept is not read or self._calls or self._model or self._first_signatures):
            drops_others = end is not None or is_dropped(frame, read, kept)
            frames, left = self._edited(frame, _deltas(read), _deltas(kept), drops_others), _deltas([])
        else:
            self._has_calls.update(event.choice for event in read if type(event) is ToolCallDelta)
        if end is not None:
            return self._complete([*self.release(), *frames], left, read, end)
        frames += [self._frame([self._candidate(choice, self._parts(left[choice]))]) for choice in list(left)]
        ready = self.release() if candidates else []  # the reply goes on after all
        if not (closes or self._held):
            return ready + frames
        self._budget.add(sum(len(one.raw) for one in frames), len(frames))
        self._held += frames
        return ready

    def release(self) -> list[Frame]:
        held, self._held = self._held, []
        self._budget.add(-sum(len(frame.raw) for frame in held), -len(held))
        return held

    def _frame(self, candidates: list[Json], **fields: Json) -> Frame:
        model = {"modelVersion": self._model} if self._model else {}
        return Frame.of({"candidates": candidates, **fields, **self._envelope, **model})

    def _candidate(self, choice: int, parts: list[Json]) -> Json:
        self._words.setdefault(choice, None)
        return {"content": shapes.content(parts), "index": choice}

    def _edited(self, frame: Frame, read: _Deltas, kept: _Deltas, drops_others: bool) -> list[Frame]:
        chunk, candidates = dict(frame.json), []
        for candidate in chunk.get("candidates") or ():
            choice, content = candidate.get("index") or 0, candidate.get("content") or {}
            given = list(content.get("parts") or ())
            parts = self._merged(given, read[choice], kept.pop(choice, deque()), drops_others)
            if parts != given:  # what the rest says of the text, or quotes of it, no longer holds
                stale = ("logprobsResult", "groundingMetadata") if drops_others else ("logprobsResult",)
                content = {**content, **shapes.content(parts)}
                candidate = {**_without(candidate, *stale), "content": content}
            candidates.append(candidate)
        candidates += [self._candidate(choice, self._parts(deltas)) for choice, deltas in kept.items()]
        if candidates:
            chunk["candidates"] = candidates
        if self._model:
            chunk["modelVersion"] = self._model
        if chunk == frame.json:
            return [frame]
        return [] if _says_nothing(chunk) else [Frame.of(chunk)]

    def _merged(self, given: list[Json], read: deque[Delta], kept: deque[Delta], drops_others: bool) -> list[Json]:
        """A candidate's parts, with what hooks kept in the place of each delta that was `read` from them."""
        keys = [read.popleft().key if shapes.kind_of(part) else None for part in given]
        to_come, parts = Counter(keys), []
        for part, key in zip(given, keys, strict=True):
            while kept and not to_come[kept[0].key]:  # released from an earlier frame, or a hook's own
                parts += self._parts(deque([kept.popleft()]))
            to_come[key] -= 1
            if key is None:
                parts += [] if drops_others and "text" not in part else [part]
                continue
            own: deque[Delta] = deque()
            while kept and kept[0].key == key and not (own and to_come[key]):
                own.append(kept.popleft())
            if key[0] is ToolCallDelta:
                self._note_call(key, part)
                parts += self._parts(own)
            elif (text := "".join(delta.text for delta in own)) or _without(part, "text", "thought"):
                parts.append({**part, "text": text})
        return parts + self._parts(kept)

    def _note_call(self, key: PartKey, part: Json) -> None:
        name, choice = key_of(part, "functionCall"), key[2]
        rest = self._call_parts[key] = {**part, name: _without(part[name], "id", "name", "args")}
        self._budget.add(len(dump_json(rest)))
        if _SIGNATURE in part and choice not in self._has_calls:
            self._first_signatures.setdefault(choice, part[_SIGNATURE])

    def _parts(self, deltas: deque[Delta]) -> list[Json]:
        parts: list[Json] = []
        for delta in deltas:
            if isinstance(delta, ToolCallDelta):
                self._calls.add(delta)
                parts += self._whole_calls(delta.choice, is_final=False)
            else:
                parts.append(shapes.text_part(delta))
        return parts

    def _whole_calls(self, choice: int, *, is_final: bool) -> list[Json]:
        """In their order, so one that is unfinished holds up the others."""
        parts = []
        for key in self._calls.keys(choice):
            if call := self._calls.take(key, is_final=is_final):
                rest = self._call_parts.pop(key, {})
                self._budget.add(-len(dump_json(rest)) if rest else 0)
                name, signature = key_of(rest, "functionCall"), self._first_signatures.pop(choice, None)
                signed = {_SIGNATURE: signature} if signature and _SIGNATURE not in rest else {}
                parts.append({**rest, name: {**call, **rest.get(name, {})}, **signed})
                self._has_calls.add(choice)
            elif not is_final:
                break
        return parts

    def _complete(self, frames: list[Frame], left: _Deltas, read: list[Event], end: Completed) -> list[Frame]:
        own = read[-1] if read and isinstance(read[-1], Completed) else None  # None if a hook ends the reply early
        if own and replace(end, frame=own.frame) == own and not left and not self._calls:
            return frames
        candidates = []
        for choice in sorted({*self._words, *left, *self._calls.choices(), *end.finish_reasons} or {0}):
            parts = self._parts(left[choice]) + self._whole_calls(choice, is_final=True)
            reason = end.finish_reasons.get(choice)
            word = self._words.get(choice) if own and own.finish_reasons.get(choice) == reason else None
            candidates.append({**self._candidate(choice, parts), "finishReason": word or shapes.finish_word(reason)})
        counted = end.usage and shapes.usage_body(end.usage)
        if own and own.usage == end.usage:
            given = (chunk.get("usageMetadata") for frame in reversed(frames) if (chunk := shapes.chunk_of(frame)))
            counted = next(filter(None, given), counted)
        unfinished = [self._unfinished(frame) for frame in frames]
        return [*unfinished, self._frame(candidates, **({"usageMetadata": counted} if counted else {}))]

    def _unfinished(self, frame: Frame) -> Frame:
        if not ((chunk := shapes.chunk_of(frame)) and chunk.get("candidates")):
            return frame
        candidates = [_without(candidate, "finishReason") for candidate in chunk["candidates"]]
        return Frame.of({**_without(chunk, "usageMetadata"), "candidates": candidates})

"""A Gemini stream as the whole reply that it stands for, and back."""

from collections.abc import Iterable
from itertools import groupby

from payload_processor.api.content.frames import Frame
from payload_processor.decoding.errors import StreamError
from payload_processor.dialects.gemini.shapes import chunk_of, finish_word_in
from payload_processor.dialects.gemini.spelling import Json

# Each frame adds to the lists in these. Any other field replaces its earlier value.
_GROWING = ("content", "logprobsResult", "groundingMetadata", "citationMetadata", "urlContextMetadata")
_TEXT_FIELDS = frozenset({"text", "thought"})


def assemble(frames: Iterable[Frame]) -> Json:
    chunks = [chunk for frame in frames if (chunk := chunk_of(frame))]
    reply: Json = {}
    candidates: dict[int, Json] = {}
    for chunk in chunks:
        reply |= chunk
        for entry in chunk.get("candidates") or ():
            _extend(candidates.setdefault(entry.get("index") or 0, {}), entry)
    for candidate in candidates.values():
        if len(chunks) > 1 and (parts := (candidate.get("content") or {}).get("parts")):
            candidate["content"]["parts"] = _joined(parts)
    return {**reply, "candidates": [candidates[index] for index in sorted(candidates)]} if candidates else reply


def _extend(candidate: Json, entry: Json) -> None:
    for name, value in entry.items():
        if name not in _GROWING:
            candidate[name] = value
        elif value is not None:
            known = candidate.setdefault(name, {})
            for key, item in value.items():
                if type(item) is list:
                    known.setdefault(key, []).extend(item)
                elif item is not None:
                    known[key] = item


def _joined(parts: list[Json]) -> list[Json]:
    """Neighbouring texts of one kind become one part, which takes in the signature that follows them."""
    joined: list[Json] = []
    said = [part for part in parts if part.get("text") or not part.keys() <= _TEXT_FIELDS]
    for kind, run in groupby(said, lambda part: bool(part.get("thought")) if "text" in part else None):
        texts: list[str] = []
        for part in run:
            texts.append(part.get("text") or "")
            if kind is None or not part.keys() <= _TEXT_FIELDS:
                joined.append(part if kind is None else {**part, "text": "".join(texts)})
                texts = []
        if texts:
            joined.append({**part, "text": "".join(texts)})
    return joined or parts[:1]


def restream(reply: Json) -> list[Frame]:
    """One frame. A stream is whole only with its finish reasons, which a whole reply can do without."""
    match reply:
        case {"candidates": [_, *_] as given} if all(isinstance(candidate, dict) for candidate in given):
            candidates = [one if finish_word_in(one) else {**one, "finishReason": "STOP"} for one in given]
            return [Frame.of({**reply, "candidates": candidates})]
        case {"promptFeedback": {"blockReason": _}} | {"error": _}:
            return [Frame.of(reply)]
    raise StreamError.protocol("it has no candidates")

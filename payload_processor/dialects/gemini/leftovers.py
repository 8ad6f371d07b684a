"""The leftovers of Gemini's replies: everything but the text, thoughts and arguments of their parts."""

from collections.abc import Iterator
from typing import Any

from payload_processor.api.content.dialect import Text
from payload_processor.api.content.events import ToolCallDelta
from payload_processor.dialects.common.keys import names
from payload_processor.dialects.common.leftovers import Leftover, fields_but
from payload_processor.dialects.common.texts import objects
from payload_processor.dialects.gemini.shapes import ENVELOPE, kind_of
from payload_processor.dialects.gemini.spelling import Json, field_of
from payload_processor.dialects.gemini.texts import part_texts

_CANDIDATE = names("content index finishReason safetyRatings continuationToken")


class GeminiLeftovers:
    def is_plain(self, frame: Json) -> bool:
        match frame:
            case {"candidates": [{"content": {"parts": [{"text": str()} as part]} as content} as candidate]}:
                is_bare = len(content) == 1 + (content.get("role") == "model")
                is_bare = is_bare and len(part) == 1 + (part.get("thought") is True)
                return is_bare and frame.keys() <= ENVELOPE and candidate.keys() <= _CANDIDATE
        return False

    def in_frame(self, frame: Json) -> Iterator[Leftover]:
        yield from fields_but(frame, ENVELOPE)
        for candidate in objects(frame.get("candidates")):
            yield from fields_but(candidate, _CANDIDATE)
            yield from fields_but(candidate.get("content"), ("role", "parts"))
            for part in objects(field_of(candidate, "content", "parts")):
                yield from (Leftover(text) for text in part_texts(part, "assistant") if not _is_read(part, text))

    in_reply = in_frame


def _is_read(part: Json, text: Text) -> bool:
    place: tuple[Any, str] = (
        (field_of(part, "functionCall"), "args") if kind_of(part) is ToolCallDelta else (part, "text")
    )
    return text.holder is place[0] and text.key == place[1]

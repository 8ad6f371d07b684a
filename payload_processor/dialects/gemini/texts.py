"""The texts in Gemini's contents. They may have any shape, and an unknown field counts as text."""

from collections.abc import Callable, Iterator
from typing import Any

from payload_processor.api.content.dialect import Text, TextKind
from payload_processor.api.errors import Reject
from payload_processor.dialects.common.attachments import attachment_at
from payload_processor.dialects.common.texts import definitions, is_label, texts_in
from payload_processor.dialects.gemini.spelling import Json, both_spellings, listed

_CALLS, _RESULTS = both_spellings("functionCall toolCall"), both_spellings("functionResponse toolResponse")
_MEDIA = both_spellings("inlineData fileData")
_SIGNATURES, _ADDRESSES = both_spellings("thoughtSignature"), both_spellings("fileUri")
_MEDIA_TYPES = both_spellings("mimeType mediaType")
_LABELS = both_spellings("id name role mimeType toolType toolName scheduling")
_SCHEMAS = both_spellings("responseSchema responseJsonSchema responseFormat")
_INSTRUCTIONS, _SETTINGS = both_spellings("systemInstruction"), both_spellings("generationConfig")
_WRAPPERS = both_spellings("generateContentRequest requests instances")
_INNER_LABELS = both_spellings("model taskType")
TEXT_FIELDS = both_spellings("contents content tools title") | _INSTRUCTIONS | _SETTINGS | _WRAPPERS
_OnEdit = Callable[[], None] | None


def request_texts(body: Json, *, is_inner: bool = False) -> list[Text]:
    """For every endpoint, since those that count and embed wrap the same fields."""
    texts: list[Text] = []
    for name, value in body.items():
        if name in ("contents", "content"):
            texts += content_texts(body, name, "user")
        elif name in _INSTRUCTIONS:
            texts += content_texts(body, name, "system")
        elif name == "tools":
            texts += definitions(body, name)
        elif name in _SETTINGS and isinstance(value, dict):
            texts += definitions(value, *(key for key in value if key in _SCHEMAS))
            for key in (key for key in value if key not in _SCHEMAS):
                is_free = key.startswith("stop")
                texts += [text for text in texts_in(value, key, "request") if is_free or not is_label(text.value)]
        elif name in _WRAPPERS:
            texts += [text for inner in listed(value) for text in request_texts(inner, is_inner=True)]
        elif name == "title" or (is_inner and name not in _INNER_LABELS):
            texts += texts_in(body, name, "user")
    return texts


def content_texts(holder: Json, key: str, role: str, on_edit: _OnEdit = None) -> Iterator[Text]:
    """Those of one content, or of a list of them."""
    if not (contents := _only_objects(holder.get(key))):
        yield from texts_in(holder, key, role, "text", on_edit)
    for content in contents:
        speaker = "assistant" if role == "user" and content.get("role") in ("model", "assistant") else role
        for name in content:
            if name == "parts" and (parts := _only_objects(content[name])):
                for part in parts:
                    yield from part_texts(part, speaker, on_edit)
            elif not _is_wordless(name, content[name]):
                yield from texts_in(content, name, speaker, "text", on_edit)


def part_texts(part: Json, role: str, on_edit: _OnEdit = None) -> Iterator[Text]:
    kind: TextKind = "reasoning" if part.get("thought") else "text"
    for name, value in part.items():
        if type(value) is dict and name in _MEDIA:
            yield from _media_texts(value, role, on_edit)
        elif type(value) is dict and (name in _CALLS or name in _RESULTS):
            yield from _inner_texts(value, "tool" if name in _RESULTS else role, on_edit)
        elif name == "text" or not _is_wordless(name, value):
            yield from texts_in(part, name, role, kind, on_edit)


def _media_texts(media: Json, role: str, on_edit: _OnEdit) -> Iterator[Text]:
    if len({str(media[name]) for name in _MEDIA_TYPES if media.get(name)}) > 1:  # which decides whether it is text
        raise Reject(400, "The request body gives a file more than one type.", code="invalid_json")
    for name, value in media.items():
        if name == "data" and type(value) is str:
            yield from attachment_at(media, name, role, on_edit)
        elif not (_is_wordless(name, value) or (name in _ADDRESSES and "://" in str(value)[:16])):
            yield from texts_in(media, name, role, "text", on_edit)


def _inner_texts(item: Json, role: str, on_edit: _OnEdit) -> Iterator[Text]:
    """Those of a call or a result."""
    for name, value in item.items():
        if not value or _is_wordless(name, value):
            continue
        if name == "args":
            yield Text(item, name, role, "arguments", on_edit)
        elif name == "response" and type(value) is dict:
            key = next(iter(value))
            is_plain = len(value) == 1 and key in ("output", "result", "error") and type(value[key]) is str
            # Otherwise the tool chose the keys, which the model reads too.
            yield Text(value, key, role, "text", on_edit) if is_plain else Text(item, name, role, "text", on_edit)
        elif name == "parts" and (parts := _only_objects(value)):
            for part in parts:
                yield from part_texts(part, role, on_edit)
        else:
            yield from texts_in(item, name, role, "text", on_edit)


def _only_objects(value: Any) -> list[Json]:
    """Nothing, if something else stands among them."""
    found = listed(value)
    return found if type(value) is dict or (found and len(found) == len(value)) else []


def _is_wordless(name: str, value: Any) -> bool:
    if type(value) is not str:
        return False
    if name in _SIGNATURES:
        return " " not in value and "@" not in value
    return name in _LABELS and is_label(value)

"""Token counts without a tokenizer, for when the backend has not given any yet."""

import re
import string
from typing import Any, cast

from payload_processor import Dialect, InferenceRequest
from payload_processor.internal import WireDialect, notes_on, peek

BYTES_PER_TOKEN = 4
_TOKENS_PER_TEXT = 4  # the role and separators that a chat template adds
_TOKENS_PER_MEDIA_PART = 1000  # about one photograph
_MEDIA_TYPES = (
    *("image", "image_url", "input_image", "input_audio", "audio_url", "video_url"),
    *("file", "input_file", "document"),
)
_MEDIA_WORDS = (b"image", b"file", b"audio", b"video", b"document", b"inline")
_MEDIA_FIELDS = frozenset({"inlineData", "inline_data", "fileData", "file_data"})  # Gemini's parts have no type
_BATCH_TEXTS = 64  # so that a long conversation is not copied whole
_INPUT_FIELDS = ("messages", "input", "prompt", "contents")
_ROLES = ("user", "assistant", "system")
_DATA_URL = re.compile(r"data:[\w.+/-]{1,100};base64,")
# Tokenizers cut these about twice as finely as words.
DENSE = (string.digits + string.punctuation).encode()


def estimate_input(request: InferenceRequest) -> int:
    notes = notes_on(request)
    estimate: int | None = notes.get(_estimate)
    if estimate is None:
        estimate = notes[_estimate] = _estimate(request.dialect, peek(request))
    return estimate


def known_estimate(request: InferenceRequest) -> int | None:
    """`estimate_input`, if a plugin has worked that out for the body as it stands."""
    return notes_on(request).get(_estimate)


def _estimate(dialect: Dialect, body: dict[str, Any]) -> int:
    dialect.check_keys(body)
    has_messages = dialect.generates and "messages" in dialect.known_fields
    values, body = _split_plain_messages(body) if has_messages else ([], body)
    if not values or any(map(body.get, cast(WireDialect, dialect).text_fields or body)):
        values += [text.value for text in dialect.request_texts(body)]
    if dialect.generates:
        others = _TOKENS_PER_TEXT * len(values)
    else:  # a picture may stand in a field that we do not know
        count, values = len(values), [value for value in values if not _DATA_URL.match(value)]
        others = _TOKENS_PER_MEDIA_PART * (count - len(values))
    others += sum(map(_not_text, filter(None, map(body.get, _INPUT_FIELDS))))
    return -(-_weight(values) // BYTES_PER_TOKEN) + others


def _split_plain_messages(body: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """The texts of the messages that are only a role and a text, which need no walk, and the body without those."""
    messages = body.get("messages")
    if type(messages) is not list:
        return [], body
    plain, rest = [], []
    for message in messages:
        if type(message) is not dict:
            return [], body
        if len(message) == 2 and message.get("role") in _ROLES and type(text := message.get("content")) is str and text:
            plain.append(text)
        else:
            rest.append(message)
    return plain, {**body, "messages": rest}


def _weight(texts: list[str]) -> int:
    """Their size in bytes, with the dense ones counted twice."""
    weight = 0
    for start in range(0, len(texts), _BATCH_TEXTS):
        batch = texts[start : start + _BATCH_TEXTS]
        try:
            data = b"".join(map(str.encode, batch))  # one by one, since each keeps its UTF-8 from the body's parsing
        except UnicodeEncodeError:
            data = "".join(batch).encode("utf-8", "replace")
        weight += 2 * len(data) - len(data.translate(None, DENSE))
    return weight


def most_input(request: InferenceRequest) -> int | None:
    """A generous estimate from the body's size alone, as if all of it were dense. None if the body may name media."""
    raw = request.raw
    if max(map(raw.find, _MEDIA_WORDS)) >= 0:
        return None
    return len(raw) // 2


def _not_text(items: Any) -> int:
    """The tokens in a list of token ids, or in the media of a list of messages or their parts."""
    if type(items) is not list or not items:
        return 0
    if type(items[0]) is int:
        return len(items)
    tokens = 0
    for item in items:
        if type(item) is not dict:
            tokens += _not_text(item)
        elif item.get("type") in _MEDIA_TYPES or not _MEDIA_FIELDS.isdisjoint(item):
            tokens += _TOKENS_PER_MEDIA_PART
        else:
            tokens += _not_text(item.get("content") or item.get("output") or item.get("parts"))
    return tokens

"""Finding the texts in a message. Everything counts, except what is known to be an id, a cursor or media."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

from payload_processor.api.content.dialect import Text, TextKind
from payload_processor.dialects.common.attachments import attachment_at
from payload_processor.dialects.common.keys import names
from payload_processor.dialects.common.texts import is_label

# Directly under `params` or `result`. The other side made these, or does not show them to anyone.
_OPAQUE = names("cursor nextCursor requestState progressToken requestId taskId protocolVersion capabilities clientInfo")
_LABELS = names("type role mimeType resultType cacheScope action level status method mode createdAt lastUpdatedAt")
# Objects whose keys the protocol chooses. Any other is read as one JSON text, keys included.
_STRUCTURES = names("params result error content contents messages resource ref task")
_BY_ID = names("inputRequests inputResponses")
_DEFINITIONS = names("tools prompts resources resourceTemplates instructions")
# A task's `model-immediate-response` is a text that the client gives its model while it waits.
_OWN_META = re.compile(r"progressToken|traceparent|io\.modelcontextprotocol/(?!serverInfo|model-immediate-response).*")
_URI_SYNTAX = ":/?#[]@!$&'()*+,;="


class _Uri(Text):
    """Shows a URI without its percent escapes."""

    __slots__ = ()

    @property
    def value(self) -> str:
        return unquote(self.holder[self.key])

    @value.setter
    def value(self, text: str) -> None:
        if text != self.value:
            self.holder[self.key] = quote(text, _URI_SYNTAX, errors="replace")


def message_texts(body: dict[str, Any], role: str) -> list[Text]:
    texts: list[Text] = []
    for key, value in body.items():
        if isinstance(value, dict) and key in _STRUCTURES:
            texts += _texts_in_object(value, role, is_top=True)
        elif key not in ("jsonrpc", "id"):
            texts += _texts_at(body, key, role)
    return texts


def _texts_in_object(item: dict[str, Any], role: str, *, is_top: bool = False) -> Iterator[Text]:
    for key, value in item.items():
        if is_top and key in _OPAQUE:
            continue
        if key == "_meta" and isinstance(value, dict):
            for name in value:
                yield from () if _OWN_META.fullmatch(name) else _whole(value, name, role)
        elif key in _BY_ID and isinstance(value, dict):
            for name, entry in value.items():
                yield from _texts_in_object(entry, role) if isinstance(entry, dict) else _whole(value, name, role)
        elif key == "content" and "action" in item:  # a user's answers to a form, under the form's own names
            yield from _whole(item, key, role)
        else:
            yield from _texts_at(item, key, role)


def _texts_at(item: dict[str, Any], key: str, role: str) -> Iterator[Text]:
    value = item[key]
    if key in _DEFINITIONS and isinstance(value, list):
        for position in range(len(value)):
            yield from _whole(value, position, role, "definition")
    elif key in _DEFINITIONS:
        yield from _whole(item, key, role, "definition")
    elif isinstance(value, str):
        if _is_media(item, key):
            yield from attachment_at(item, key, role, None)
        elif key == "uri" and "%" in value:
            yield _Uri(item, key, role)
        elif not (key in _LABELS and is_label(value)):
            yield from _whole(item, key, role)
    elif key in _STRUCTURES and isinstance(value, dict):
        yield from _texts_in_object(value, role)
    elif key in _STRUCTURES and isinstance(value, list):
        for position, entry in enumerate(value):
            yield from _texts_in_object(entry, role) if isinstance(entry, dict) else _whole(value, position, role)
    elif key == "structuredContent" and value is not None:  # since 2026-07-28 it may be a bare number
        yield Text(item, key, role, "arguments")
    else:
        yield from _whole(item, key, role)


def _whole(holder: Any, key: str | int, role: str, kind: TextKind | None = None) -> Iterator[Text]:
    value = holder[key]
    if value and isinstance(value, str | dict | list):
        yield Text(holder, key, role, kind or ("text" if isinstance(value, str) else "arguments"))


def _is_media(item: dict[str, Any], key: str) -> bool:
    is_encoded = key == "blob" or (key == "data" and item.get("type") in ("image", "audio"))
    return is_encoded and " " not in item[key] and "@" not in item[key]

"""Finding the texts in a body whose shape clients control. Nothing here raises on a wrong shape."""

import re
from collections.abc import Callable
from typing import Any

from payload_processor.api.content.dialect import Text, TextKind
from payload_processor.dialects.common.attachments import attachment_at

# The fields that are known to hold no prose. A name alone proves nothing, since a vendor or a tool may use it for
# something else, so each counts only with a value of its own shape.
_LABELS = frozenset(
    {"type", "role", "id", "status", "index", "media_type", "phase", "ttl", "execution", "error_code", "created_by"}
    | {"tool_call_id", "tool_use_id", "tool_id", "call_id", "file_id", "item_id", "container_id", "approval_request_id"}
    | {"server_name", "server_label", "toolset_name", "namespace"}
)
_MEDIA = frozenset({"image_url", "video_url", "audio_url", "input_audio"})
_OPAQUE = _MEDIA | frozenset(
    {"file_data", "file_url", "partial_image_b64", "obfuscation", "fingerprint", "reasoning_opaque"}
    | {"signature", "thought_signature", "encrypted_content", "encrypted_index", "encrypted_stdout"}
)
_LOCATIONS = _MEDIA | {"file_data", "file_url"}
_URL = re.compile(r"\s*(?:data:|[a-z][a-z\d+.-]{0,30}://)", re.IGNORECASE)
_NOT_TEXT = frozenset({int, float, bool, type(None)})
_MEDIA_FIELDS = ("data", "url", "detail", "format")
_IMAGE_DETAILS = ("auto", "low", "high", "original")
_IMAGE_FIELDS = ("result", "action", "background", "output_format", "quality", "size")
_LABEL = re.compile(r"[\w.:/+=|~-]*+", re.ASCII)
_SEALED_TYPES = ("base64", "redacted_thinking", "reasoning.encrypted")
_CALL_TYPES = ("tool_use", "server_tool_use", "mcp_tool_use")
_REASONING = ("reasoning", "reasoning_content", "reasoning_details", "thinking", "thinking_blocks")
_MAY_BE_NO_PROSE = _LABELS.union(_OPAQUE, _IMAGE_FIELDS, _REASONING, ("name", "arguments", "input"), _MEDIA_FIELDS)
_FEW = 8
_OnEdit = Callable[[], None] | None


def is_label(value: str) -> bool:
    """Whether a value looks like an id or the name of a kind, and not like a sentence or an address."""
    return (value.isascii() and value.isidentifier()) or _LABEL.fullmatch(value) is not None


def objects(value: Any) -> list[dict[str, Any]]:
    """The objects in what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def texts_in(holder: Any, key: str | int, role: str, kind: TextKind = "text", on_edit: _OnEdit = None) -> list[Text]:
    """Every string at or below `holder[key]` that is not known to be something else.

    Unknown fields and part types count as text, so that a new one cannot carry words past a guard.
    """
    found: list[Text] = []
    if not isinstance(holder, dict) or key in holder:
        _add_texts(found, holder, key, role, kind, on_edit)
    return found


def _add_texts(found: list[Text], holder: Any, key: str | int, role: str, kind: TextKind, on_edit: _OnEdit) -> None:
    value = holder[key]
    if isinstance(value, dict):
        _add_texts_of_object(found, value, key, role, kind, on_edit)
    elif isinstance(value, list):
        if len(value) < _FEW or not _NOT_TEXT.issuperset(map(type, value)):  # a list of numbers can be very long
            for position, item in enumerate(value):
                if isinstance(item, dict):
                    _add_texts_of_object(found, item, position, role, kind, on_edit)
                else:
                    _add_texts(found, value, position, role, kind, on_edit)
    elif value and isinstance(value, str):
        found.append(Text(holder, key, role, kind, on_edit))


def _add_texts_of_object(
    found: list[Text], item: dict[str, Any], key: str | int, role: str, kind: TextKind, on_edit: _OnEdit
) -> None:
    item_type = item.get("type")
    role = item["role"] if "role" in item and isinstance(item["role"], str) else role
    kind = "reasoning" if item_type in _REASONING else kind
    for name, value in item.items():
        if type(value) is str:
            if name not in _MAY_BE_NO_PROSE:
                if value:
                    found.append(Text(item, name, role, kind, on_edit))
                continue
            if (name in _LABELS or (name == "name" and _is_call(item, key))) and is_label(value):
                continue
            if name in _OPAQUE and _is_opaque(name, value, item_type):
                if name in _LOCATIONS:
                    found += attachment_at(item, name, role, on_edit)
                continue
            if _is_media(name, value, key, item_type):
                if name == "data" or name == "url":
                    found += attachment_at(item, name, role, on_edit)
                continue
        elif name == "logprobs" and str(item_type).startswith(("output_text", "response.")):
            continue  # tokens of the text beside them, which go when that is edited
        if name == "arguments" or (name == "input" and item_type in _CALL_TYPES):
            if value:
                found.append(Text(item, name, role, "arguments", on_edit))
        elif name == "tools" and isinstance(value, list):
            found += definitions(item, name)
        else:
            _add_texts(found, item, name, role, "reasoning" if name in _REASONING else kind, on_edit)


def _is_call(item: dict[str, Any], within: str | int) -> bool:
    item_type = item.get("type")
    return item_type in _CALL_TYPES or "arguments" in item or within == "custom" or item_type == "custom_tool_call"


def _is_opaque(name: str, value: str, item_type: Any) -> bool:
    """A `signature` may also end a letter. These tests are far quicker than `is_label` on megabytes of base64."""
    if item_type == "encrypted_content" and not value.startswith("gAAAAA"):  # Codex puts plain text in such a part
        return False
    return (" " not in value and "@" not in value) or (name in _LOCATIONS and _URL.match(value) is not None)


def _is_media(name: str, value: str, within: str | int, item_type: Any) -> bool:
    """Whether a field is an image, a sound or sealed state, or says where to find it or how to read it."""
    if name == "data":
        return item_type in _SEALED_TYPES or within == "audio" or within in _MEDIA
    if name == "url":
        return within in _MEDIA or (within == "source" and item_type == "url")
    if name == "detail":
        return value in _IMAGE_DETAILS
    if name == "format":
        return within in _MEDIA and is_label(value)
    return item_type == "image_generation_call" and name in _IMAGE_FIELDS and is_label(value)


def definitions(body: dict[str, Any], *names: str) -> list[Text]:
    """Tool definitions and schemas, each as one JSON text: the model reads their keys too."""
    return [Text(body, name, "system", "definition") for name in names if body.get(name)]


def prose_beside(settings: Any, read: str) -> list[Text]:
    """What an object of settings holds that is no label, outside the field that is `read` in its own way."""
    others = [name for name in settings if name != read] if isinstance(settings, dict) else []
    return [text for name in others for text in texts_in(settings, name, "system") if not is_label(text.value)]


def token_id_problem(prompt: Any) -> str | None:
    """Says so if a prompt or embeddings input holds anything but strings."""
    items = prompt if isinstance(prompt, list) else [prompt]
    return None if all(item is None or isinstance(item, str) for item in items) else "its prompt is token ids"

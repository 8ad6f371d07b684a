"""Finding the texts in a body whose shape clients control. Nothing here raises on a wrong shape."""

from collections.abc import Callable, Iterator
from typing import Any

from payload_processor.api.dialect import Text, TextKind

# Fields of a message or content part that hold no prose: structure, identifiers, media and sealed state.
_NOT_PROSE = frozenset(
    {"type", "role", "id", "status", "index", "cache_control", "media_type", "detail", "logprobs", "phase"}
    | {"tool_call_id", "tool_use_id", "call_id", "file_id", "item_id"}
    | {"image_url", "video_url", "audio_url", "input_audio", "file_data", "extra_content"}
    | {"signature", "thought_signature", "encrypted_content", "encrypted_index", "encrypted_stdout", "fingerprint"}
    | {"caller", "server_name", "server_label", "toolset_name", "namespace", "error_code", "execution", "created_by"}
    | {"container_id", "approval_request_id", "file_url", "partial_image_b64", "obfuscation"}
)
_SEALED_TYPES = ("base64", "redacted_thinking", "reasoning.encrypted")
_CALL_TYPES = ("tool_use", "server_tool_use", "mcp_tool_use")
_REASONING = ("reasoning", "reasoning_content", "reasoning_details", "thinking", "thinking_blocks")


def objects(value: Any) -> list[dict[str, Any]]:
    """The objects in what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def texts_in(
    holder: Any, key: str | int, role: str, kind: TextKind = "text", on_edit: Callable[[], None] | None = None
) -> Iterator[Text]:
    """Every string at or below `holder[key]` that is not known to be something else.

    Unknown fields and part types count as text, so that a new one cannot carry words past a guard.
    """
    value = holder.get(key) if isinstance(holder, dict) else holder[key]
    if isinstance(value, str):
        if value:
            yield Text(holder, key, role, kind, on_edit)
    elif isinstance(value, list):
        for position in range(len(value)):
            yield from texts_in(value, position, role, kind, on_edit)
    elif isinstance(value, dict):
        yield from _texts_in_object(value, key, role, kind, on_edit)


def _texts_in_object(
    item: dict[str, Any], key: str | int, role: str, kind: TextKind, on_edit: Callable[[], None] | None
) -> Iterator[Text]:
    item_type = item.get("type")
    role = item["role"] if isinstance(item.get("role"), str) else role
    kind = "reasoning" if item_type in _REASONING else kind
    is_call = item_type in _CALL_TYPES or "arguments" in item or key == "custom" or item_type == "custom_tool_call"
    if key == "source" and item_type == "url":  # Anthropic's spelling of `image_url`
        return
    for name, value in item.items():
        if name in _NOT_PROSE or (name == "name" and is_call):
            continue
        if name == "data" and (item_type in _SEALED_TYPES or key == "audio"):
            continue
        if item_type == "image_generation_call" and name != "revised_prompt":
            continue
        if name == "arguments" or (name == "input" and item_type in _CALL_TYPES):
            if value:
                yield Text(item, name, role, "arguments", on_edit)
        elif name == "tools" and isinstance(value, list):
            yield from definitions(item, name)
        else:
            yield from texts_in(item, name, role, "reasoning" if name in _REASONING else kind, on_edit)


def definitions(body: dict[str, Any], *names: str) -> list[Text]:
    """Tool definitions and schemas, each as one JSON text: the model reads their keys too."""
    return [Text(body, name, "system", "definition") for name in names if body.get(name)]


def token_id_problem(prompt: Any) -> str | None:
    """Says so if a prompt or embeddings input holds anything but strings."""
    items = prompt if isinstance(prompt, list) else [prompt]
    return None if all(item is None or isinstance(item, str) for item in items) else "its prompt is token ids"

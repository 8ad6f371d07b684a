"""Reading and adding to a list of messages, whose content is a string or a list of parts in every API that has one."""

from typing import Any

from payload_processor.api.errors import Reject
from payload_processor.dialects.common.texts import objects

_TEXT_TYPES = ("text", "input_text")


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _TEXT_TYPES and isinstance(part.get("text"), str)


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in objects(content) if _is_text(part))


def last_user_message(messages: Any) -> dict[str, Any] | None:
    """One that only brings tool results is the client program's and not the user's, so it is passed over."""
    for message in objects(messages)[::-1]:
        parts = objects(message.get("content"))
        if message.get("role") == "user" and not (parts and all(part.get("type") == "tool_result" for part in parts)):
            return message
    return None


def append_text(holder: dict[str, Any], key: str, text: str, part_type: str = "text") -> None:
    """At the end, where it leaves the start of the prompt, which providers cache, as it was."""
    content = _checked(holder, key)
    if isinstance(content, list):
        content.append({"type": part_type, "text": text})
    else:
        holder[key] = f"{content}\n\n{text}" if content else text


def prepend_text(holder: dict[str, Any], key: str, text: str, part_type: str = "text") -> None:
    """Ahead of the other texts, but after tool results, which Anthropic wants first in their message."""
    content = _checked(holder, key)
    if isinstance(content, list):
        results = [
            at for at, part in enumerate(content) if isinstance(part, dict) and part.get("type") == "tool_result"
        ]
        content.insert(results[-1] + 1 if results else 0, {"type": part_type, "text": text})
    else:
        holder[key] = f"{text}\n\n{content}" if content else text


def _checked(holder: dict[str, Any], key: str) -> str | list[Any] | None:
    content = holder.get(key)
    if content is None or isinstance(content, str | list):
        return content
    raise Reject(400, f"{key} must be a string or a list.", code="invalid_value")

"""Whose turn an item of a conversation is. The items are not yet checked, so they may hold any JSON."""

from typing import Any, Literal

# Only if the item is sure to outlast translation. Reasoning may go, but belongs to what follows it.
Speaker = Literal["user", "assistant", "reasoning"] | None


def says_something(content: Any, *names: str) -> bool:
    """Whether it holds a text that is not blank, or a part with one of these fields."""
    if type(content) is not list:
        return _is_text(content)
    return any(type(part) is dict and (_is_text(part.get("text")) or any(map(part.get, names))) for part in content)


def _is_text(value: Any) -> bool:
    return type(value) is str and bool(value) and not value.isspace()

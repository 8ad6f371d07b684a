"""Halves of characters, which a JavaScript client leaves when it cuts a text in the middle of an emoji.

Anthropic refuses such a body as invalid JSON (anthropics/claude-code#3277), and tokenizers cannot encode the text.
"""

from typing import Any

LONE_SURROGATE = "messages.lone_surrogate"


def well_formed(value: Any) -> Any:
    """A copy of a JSON value with U+FFFD in place of each lone surrogate."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    if isinstance(value, dict):
        return dict(zip(map(well_formed, value), map(well_formed, value.values()), strict=True))
    return list(map(well_formed, value)) if isinstance(value, list) else value

"""Telling real differences from those that any two runs have."""

import re
from collections.abc import Iterator
from typing import Any

from payload_processor.api.resources.secrets import REDACTED
from payload_processor.testing.changes import changed_values

MASK = re.compile(r"<([A-Z][A-Z0-9_]{0,31}?)(_[0-9a-f]{16})?>")
# The end of a placeholder depends on a key that may not be at hand.
_MASK_DIGEST = re.compile(r"_[0-9a-f]{16}>")
_RANDOM_ID = re.compile(rb"[0-9a-f]{16,}")


def real_changes(path: str, old: Any, new: Any, wild: re.Pattern[str] | None = None) -> Iterator[tuple[str, Any, Any]]:
    """In a new text, what `wild` matches may stand for anything. So may a key that the capture does not have."""
    for where, was, now in changed_values(path, old, new):
        if not (isinstance(was, str) and isinstance(now, str) and _is_same_text(was, now, wild)):
            yield where, was, now


def is_same(old: Any, new: Any) -> bool:
    return not any(real_changes("", old, new))


def without_random_ids(body: bytes) -> bytes:
    """Such as the fence that a guard draws around the text that it asks a model about."""
    return _RANDOM_ID.sub(b"0", body)


def _is_same_text(old: str, new: str, wild: re.Pattern[str] | None) -> bool:
    new = wild.sub(REDACTED, new) if wild else new
    old, (first, *others) = _MASK_DIGEST.sub(">", old), _MASK_DIGEST.sub(">", new).split(REDACTED)
    if not others:
        return old == first
    position = len(first)
    for part in others[:-1]:
        if (position := old.find(part, position)) < 0:
            return False
        position += len(part)
    return old.startswith(first) and old[position:].endswith(others[-1])

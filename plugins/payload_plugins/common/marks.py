"""Looking through a whole body for a short word of ours, which is hardly ever there."""

from functools import cache
from typing import Any

_LONG_BYTES = 16 * 1024


def has_mark(raw: bytes, mark: bytes) -> bool:
    return (raw.find(mark) >= 0) if len(raw) < _LONG_BYTES else _compiled(mark).search(raw) is not None


@cache
def _compiled(mark: bytes) -> Any:
    """RE2 finds so short a word several times as fast, but takes some megabytes and is slow to call."""
    import re2

    return re2.compile(re2.escape(mark))

"""What one stage changed, in pieces that a reader can take in."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice
from typing import Any, Literal

from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.capture.inspector.conversation import as_text
from payload_processor.capture.reading import common_start, parsed
from payload_processor.capture.record import Stage
from payload_processor.testing.changes import ABSENT, changed_values

Piece = tuple[Literal["same", "old", "new"], str]
_MAX_CHANGES, _MAX_PIECE_CHARS, _CONTEXT_CHARS = 200, 2000, 60
_MAX_COMPARED = 3000  # items or words, as the time of comparing grows with their square
_WORDS = re.compile(r"[^\S\n]+|\n|[^\s\"]+|\"")


@dataclass
class Change:
    where: str
    pieces: list[Piece]


def changes_of(stage: Stage) -> list[Change]:
    found = [
        Change(f"header {name}", _whole(ABSENT if old is None else old, ABSENT if new is None else new))
        for name, old, new in stage.headers
    ]
    if stage.before is not None and stage.after is not None:
        is_text = stage.hook.endswith(("_event", "_chunk"))
        old, new = (body.decode(errors="replace") if is_text else parsed(body) for body in (stage.before, stage.after))
        found += islice(_changes("text" if is_text else "body", old, new), _MAX_CHANGES + 1)
    if len(found) > _MAX_CHANGES:
        return [*found[:_MAX_CHANGES], Change("…", [("same", "The rest is in the raw bytes.")])]
    return found


def _changes(path: str, old: Any, new: Any) -> Iterator[Change]:
    for where, was, now in changed_values(path, old, new):
        if isinstance(was, list) and isinstance(now, list) and len(was) + len(now) <= _MAX_COMPARED:
            yield from _list_changes(where, was, now)
        elif isinstance(was, str) and isinstance(now, str):
            yield Change(where, _text_pieces(was, now))
        else:
            yield Change(where, _whole(was, now))


def _list_changes(path: str, old: list[Any], new: list[Any]) -> Iterator[Change]:
    matcher = SequenceMatcher(None, [dump_json(item) for item in old], [dump_json(item) for item in new])
    for tag, start, end, new_start, new_end in matcher.get_opcodes():
        for step in range(max(end - start, new_end - new_start)) if tag != "equal" else ():
            was = old[start + step] if start + step < end else ABSENT
            now = new[new_start + step] if new_start + step < new_end else ABSENT
            yield from _changes(f"{path}[{(start if now is ABSENT else new_start) + step}]", was, now)


def _whole(old: Any, new: Any) -> list[Piece]:
    pieces: list[Piece] = [] if old is ABSENT else [("old", _shortened(as_text(old), _MAX_PIECE_CHARS))]
    return pieces if new is ABSENT else [*pieces, ("new", _shortened(as_text(new), _MAX_PIECE_CHARS))]


def _text_pieces(old: str, new: str) -> list[Piece]:
    was, now = _WORDS.findall(old), _WORDS.findall(new)
    if len(was) + len(now) > _MAX_COMPARED:
        was, now = old.splitlines(keepends=True), new.splitlines(keepends=True)
    if len(was) + len(now) > _MAX_COMPARED or len(was) == 1:
        was, now = _around_the_change(old, new)
    pieces: list[Piece] = []
    for tag, start, end, new_start, new_end in SequenceMatcher(None, was, now).get_opcodes():
        before, after = "".join(was[start:end]), "".join(now[new_start:new_end])
        if tag == "equal":
            pieces.append(("same", _shortened(before, 2 * _CONTEXT_CHARS)))
        else:
            pieces += _whole(before or ABSENT, after or ABSENT)
    return pieces


def _around_the_change(old: str, new: str) -> tuple[list[str], list[str]]:
    """Each text as the words that both begin with, its own middle, and the words that both end with."""
    head = common_start(old, new).rpartition(" ")[0]
    tail = common_start(old[len(head) :][::-1], new[len(head) :][::-1]).rpartition(" ")[0][::-1]
    was, now = ([*filter(None, (head, text[len(head) : len(text) - len(tail)], tail))] for text in (old, new))
    return was, now


def _shortened(text: str, limit: int) -> str:
    if len(text) <= limit + _CONTEXT_CHARS:
        return text
    return f"{text[: limit // 2]} … {len(text) - limit:,} characters … {text[-limit // 2 :]}"

"""Runs of a conversation's turns, which can stand in a parsed body as JSON that nobody has parsed."""

from collections.abc import Callable
from functools import cached_property
from hashlib import sha256
from typing import Any

from payload_processor.api.encoding.jsoncodec import Unparsed, dump_json, load_json


class SavedRun:
    """Some turns as compact JSON, with commas between them. It never changes, so requests can share it."""

    def __init__(self, compact: bytes) -> None:
        self.compact = compact
        self.facts: dict[Any, bool] = {}  # by the question, which must be a constant

    @cached_property
    def digest(self) -> bytes:
        return sha256(self.compact).digest()


class Run(Unparsed):
    """Serves one request. It is made of its turns or of their saved form, and works the other out when asked."""

    __slots__ = ("_saved", "_turns")

    def __init__(self, saved: SavedRun | None = None, turns: list[Any] | None = None) -> None:
        self._saved = saved
        self._turns = turns

    @property
    def turns(self) -> list[Any]:
        """These are the body's own objects, so an edit within one is an edit of the body."""
        if self._turns is None:
            self._turns = load_json(b"[%b]" % self.saved.compact)
        return self._turns

    @property
    def saved(self) -> SavedRun:
        """As of the last search for edits."""
        if self._saved is None:
            self._saved = SavedRun(compact_turns(self.turns))
        return self._saved

    def swap(self, saved: SavedRun) -> bool:
        """Makes it stand for other turns, unless its own have been parsed. Call `look_for_edits` afterwards."""
        if self._turns is None:
            self._saved = saved
        return self._turns is None

    def with_equal(self, turns: list[Any]) -> "Run":
        return Run(self._saved, turns)

    def compact(self) -> bytes:
        if self._turns is not None and (now := compact_turns(self._turns)) != self.saved.compact:
            self._saved = SavedRun(now)
        return self.saved.compact


def compact_turns(turns: list[Any]) -> bytes:
    return dump_json(turns)[1:-1]


def hide_any(turns: list[Any], is_wanted: Callable[[Any], Any]) -> bool:
    """Whether the runs with which a list begins have a turn that is wanted."""
    for run in turns:
        if type(run) is not Run:
            break
        if is_wanted not in (facts := run.saved.facts):
            facts[is_wanted] = any(map(is_wanted, run.turns))
        if facts[is_wanted]:
            return True
    return False


def unfolded(turns: list[Any]) -> list[Any]:
    """With the turns of each run in its place."""
    return [turn for one in turns for turn in (one.turns if type(one) is Run else (one,))]


def unfold(turns: list[Any]) -> None:
    turns[:] = unfolded(turns)

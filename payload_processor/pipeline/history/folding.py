"""Parsing a request without the runs of turns that its client has sent before.

Saved runs are compared with the request byte for byte, so no edit goes unseen. A secret string takes the place of those
that match, and the remainder is parsed and checked like any body. If the string then opens the list of turns, the whole
body is valid too, and the runs are put where it stood.
"""

import json
import re
import secrets
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

from payload_processor.api.encoding.jsoncodec import load_checked
from payload_processor.api.encoding.runs import Run, SavedRun
from payload_processor.api.messages.credentials import CREDENTIAL_HEADERS
from payload_processor.api.state import CycleState
from payload_processor.dialects.common.base import WireDialect
from payload_processor.pipeline.capacity.recollection import Recollection
from payload_processor.pipeline.history.division import divide, is_of_a_size_to_recognise

_GAP = secrets.token_hex(16)
_QUOTED_GAP = b'"%b"' % _GAP.encode()
_COMMA = re.compile(rb"[ \t\r\n]*,[ \t\r\n]*")
_EDGE_BYTES = 256  # at the start and the end of a run, by which it is looked up
_SAMPLE_BYTES = 512
_MOST_LENGTHS = 128  # of the runs that start alike, such as the openings of one agent's conversations
_MOST_SAVED_BYTES = 1024 * 1024  # by one request, which holds the others up meanwhile
_BYTES_OF_RUN, _BYTES_OF_LENGTH = 1600, 40
_scan_value = json.JSONDecoder(parse_int=str).raw_decode


class _Spelling(NamedTuple):
    """A run as its client writes it."""

    given: bytes
    comma: bytes  # with any white space, up to the next turn
    saved: SavedRun


class Folding:
    """Serves one request, from the arrival of its body. Nothing that it saves can be found by another client."""

    __slots__ = ("_asker", "_at", "_dialect", "_known", "_memory", "_new", "_scope")

    def __init__(self, memory: Recollection, dialect: WireDialect, state: CycleState) -> None:
        self._memory = memory
        self._dialect = dialect
        self._asker = state.client, state.user
        keys = [state.request.headers.get_all(name) for name in CREDENTIAL_HEADERS] if state.client is None else ()
        self._scope = sha256(ascii((dialect.endpoint, self._asker, keys)).encode()).digest()
        self._at = 0  # where the first turn that is not known begins
        self._known: list[_Spelling] = []
        self._new: list[tuple[bytes, _Spelling]] = []  # each after the bytes at its start

    def without_known_runs(self, raw: bytes) -> bytes:
        """What to parse. It is `raw` itself if no run is known."""
        opening = is_of_a_size_to_recognise(raw) and _start_of_list(self._dialect.turns_field).search(raw)
        if not opening:
            return raw
        self._at, self._known = self._known_from(raw, opening.end())
        return b"%b%b,%b" % (raw[: opening.end()], _QUOTED_GAP, raw[self._at :]) if self._known else raw

    def _known_from(self, raw: bytes, at: int) -> tuple[int, list[_Spelling]]:
        known, last, recall = list[_Spelling](), b"", self._memory.bulky.get
        while True:
            start = self._scope, last, raw[at : at + _EDGE_BYTES]
            for length in recall(start) or ():
                end = at + length
                spelling: _Spelling | None = recall((start, length, raw[max(at, end - _EDGE_BYTES) : end]))
                if spelling and raw.startswith(spelling.given, at) and raw.startswith(spelling.comma, end):
                    break
            else:
                return at, known
            known.append(spelling)
            at, last = end + len(spelling.comma), spelling.saved.digest

    def put_runs_in(self, fields: dict[str, Any]) -> str:
        """Takes the parsed remainder, and gives its list's name, or "" if the runs stood in some other list."""
        turns = fields.get(self._dialect.turns_field)
        if type(turns) is not list or turns[:1] != [_GAP]:
            self._at, self._known = 0, []
            return ""
        turns[:1] = [Run(spelling.saved) for spelling in self._known]
        return self._dialect.turns_field

    @property
    def is_compact(self) -> bool:
        """Whether the known runs were written as `dump_json` writes them."""
        return all(given is saved.compact and comma == b"," for given, comma, saved in self._known)

    def study(self, raw: bytes, fields: dict[str, Any], max_depth: int) -> None:
        """Finds the new runs in a body that has passed its checks, before any plugin edits it."""
        turns = fields.get(self._dialect.turns_field)
        if not self._at or type(turns) is not list:
            return
        # Dividing a long conversation takes longer than looking for a sighting, and dividing a short rest does not.
        if self._known and len(divide(self._dialect, turns).runs) == len(self._known):
            return
        if self._is_worth_saving(raw):
            at = self._at
            for run in divide(self._dialect, turns).runs[len(self._known) :]:
                if at - self._at > _MOST_SAVED_BYTES or (spelling := _spelling_at(raw, at, run, max_depth)) is None:
                    break
                self._new.append((raw[at : at + _EDGE_BYTES], spelling))
                at += len(spelling.given) + len(spelling.comma)

    def _is_worth_saving(self, raw: bytes) -> bool:
        """When these bytes come a second time. After that ever more rarely, as they seem not to stay in memory."""
        at = self._at
        far = at + 2 ** (len(raw) - at).bit_length() // 4
        key = (
            self._scope,
            hash(raw[at : at + _SAMPLE_BYTES]),
            0 if self._known else hash(raw[far : far + _SAMPLE_BYTES]),
        )
        sightings = (self._memory.get(key) or 0) + 1
        self._memory.put(key, sightings)
        return sightings > 1 and sightings.bit_count() == 1

    def save(self, state: CycleState) -> None:
        """Once the request has passed its hooks. If one of them has only now said who asks, nothing is saved."""
        if not self._new or self._asker != (state.client, state.user):
            return
        memory, scope = self._memory.bulky, self._scope
        last = self._known[-1].saved.digest if self._known else b""
        for edge, spelling in self._new:
            given, _, saved = spelling
            size = len(given) + (0 if given is saved.compact else len(saved.compact)) + _BYTES_OF_RUN
            start = scope, last, edge
            memory.put((start, len(given), given[-_EDGE_BYTES:]), spelling, size)
            lengths = tuple(dict.fromkeys((len(given), *(memory.get(start) or ()))))[:_MOST_LENGTHS]
            memory.put(start, lengths, _BYTES_OF_LENGTH * len(lengths) + 2 * _EDGE_BYTES)
            last = saved.digest


@cache
def _start_of_list(field: str) -> re.Pattern[bytes]:
    return re.compile(rb'"%b"[ \t\r\n]*+:[ \t\r\n]*+\[[ \t\r\n]*+' % field.encode())


def _spelling_at(raw: bytes, at: int, run: Run, max_depth: int) -> _Spelling | None:
    """None unless the bytes at this place are those of the run, and it holds only objects."""
    if set(map(type, run.turns)) != {dict}:
        return None
    given = compact = run.saved.compact
    if not raw.startswith(compact, at):
        try:
            given = raw[at : _end_of_values(raw, at, len(run.turns), len(compact))]
            if load_checked(b"[%b]" % given, max_depth)[1][1:-1] != compact:
                return None
        except (ValueError, RecursionError):
            return None
    comma = _COMMA.match(raw, at + len(given))
    return _Spelling(given, comma[0], run.saved) if comma else None


def _end_of_values(raw: bytes, start: int, count: int, compact_size: int) -> int:
    """In Latin-1 a character is a byte. Escapes make a text at most six times as long, and indenting seldom more."""
    source = raw[start : start + 8 * compact_size]
    text, end = source.decode("latin-1"), 0
    for _ in range(count):
        comma = _COMMA.match(source, end)
        end = _scan_value(text, comma.end() if comma else end)[1]
    return start + end

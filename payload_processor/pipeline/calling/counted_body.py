"""A request's body whose parsed form is counted before it is made, and dropped once the request has left."""

import asyncio
import gc
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

from payload_processor.api.content.dialect import Dialect
from payload_processor.api.encoding.jsoncodec import dump_json, for_keeping, load_json, load_unchecked
from payload_processor.api.errors import Fault, Reject
from payload_processor.api.limits import Limits
from payload_processor.api.messages.body import Body, Parsed
from payload_processor.api.messages.headers import Headers
from payload_processor.api.messages.request import PARTIAL, RequestBody, is_setting
from payload_processor.pipeline.capacity.footprint import Footprint, close_footprint, quick_footprint
from payload_processor.pipeline.capacity.memory import MemoryAccount
from payload_processor.pipeline.history.folding import Folding

# Parsed, such a body takes about as much as the rest of what an open request holds.
UNCOUNTED_BYTES = 4096
_LARGE_BYTES = 1024 * 1024
_MOST_SETTINGS = 64
_T = TypeVar("_T")


def _without_collecting(parse: Callable[[bytes], _T], raw: bytes) -> _T:
    """JSON has no cycles, and looking for them takes most of the time of parsing many small objects."""
    if not gc.isenabled():
        return parse(raw)
    gc.disable()
    try:
        return parse(raw)
    finally:
        gc.enable()


class CountedBody(RequestBody):
    """It has a `summary` while the request has left and its body is not parsed."""

    __slots__ = (
        "_account",
        "_footprint",
        "_has_left",
        "_lasting_bytes",
        "_unchecked",
        "_was_checked",
        "folding",
        "summary",
    )

    def __init__(self, headers: Headers, dialect: Dialect, limits: Limits, account: MemoryAccount) -> None:
        super().__init__(headers, dialect, b"", limits, account.hold)
        self._account = account
        self._footprint: Footprint | None = None
        self._has_left = self._was_checked = False
        self._lasting_bytes = 0  # the overhead that stays after letting go
        self._unchecked: tuple[bytes, Any] | None = None  # between the two halves of `parse_ahead`
        self.folding: Folding | None = None  # for the first parse of the bytes that came
        self.summary = None

    async def parse_ahead(self) -> None:
        """Parses a large body in two halves, with a turn for other requests before each."""
        if self._encoding or not (self._dialect.is_known and self._raw.startswith(b"{")):
            return
        try:
            with suppress(Reject):  # a hook that reads the body gets this again
                await asyncio.sleep(0)
                self._count(self._raw)
                raw = self.folding.without_known_runs(self._raw) if self.folding else self._raw
                self._unchecked = raw, _without_collecting(load_unchecked, raw)
                await asyncio.sleep(0)
                self.fields()
        finally:
            self._unchecked = None

    def let_go(self, *, was_copied: bool) -> None:
        """The request has left. `was_copied` says that a translation still holds what the fields say."""
        self._has_left, self._notes = True, None
        if self.parsed is None or self._encode is not dump_json:
            return
        if was_copied:  # otherwise the bytes have left, with the edits in them
            try:
                self._apply_edits()
            except Fault:
                return  # only the fields can hold what a plugin put there
        fields = self.parsed
        if len(fields) <= _MOST_SETTINGS:
            summary = {name: value for name, value in fields.items() if is_setting(value)}
        else:
            summary = {PARTIAL: True, self._dialect.stream_field: self.stream()}
        if (field := self._dialect.model_field) not in summary:  # also so that no summary is empty
            summary[field] = model if isinstance(model := fields.get(field), str) else None
        self.summary = summary
        self.parsed, self._snapshot, self._was_checked, self.folded_field = None, b"", True, ""
        if self._edited and len(self._raw) > _LARGE_BYTES:
            self._raw = memoryview(self._raw).tobytes()  # orjson leaves up to 25 times as much reserved behind it
        if self._footprint:
            growth = max(0, len(self._raw) - self._account.held)
            self._lasting_bytes = growth + (self._footprint.parsed if was_copied else 0)
            self._account.set_overhead(self._lasting_bytes)

    def draft(self, headers: Headers) -> Self:
        self._count_ahead()
        return super().draft(headers)

    def detach(self, headers: Headers) -> None:
        super().detach(headers)
        self.folding = None  # its memory is not for threads
        self._account = MemoryAccount(self._account.budget)
        self._account.close()

    def read_as(self, dialect: Dialect) -> None:
        super().read_as(dialect)
        self.folding = None

    def accept(self, draft: Body) -> None:
        super().accept(draft)
        self._count_ahead()

    def _count_ahead(self) -> None:
        """A draft checks its size but counts nothing, so the original is kept parsed, and counted, beside it."""
        if not self._has_left and self._withheld is None:
            with suppress(Reject):  # a hook that reads the body gets this again
                self.fields()

    def replace_bytes(self, raw: bytes) -> None:
        self._was_checked, self.summary = False, None
        super().replace_bytes(raw)

    def replace_fields(self, fields: dict[str, Any]) -> None:
        super().replace_fields(fields)
        self.summary = None

    def fields(self) -> dict[str, Any]:
        if self.parsed is not None or not self._has_left:
            return super().fields()
        fields = super().fields()
        if self._footprint and self._encode is dump_json:
            size, budget = self._footprint.parsed + len(self._raw), self._account.budget
            # A reply that has begun is never refused for memory. When that is short, each reading parses anew.
            if size > budget.free - budget.ceiling // 2:
                self.parsed, self._snapshot = None, b""
                return fields
            self._account.set_overhead(self._lasting_bytes + size)
        self.summary = None
        return fields

    def _parse_json(self, raw: bytes, unchecked: Any = None) -> Parsed:
        if len(raw) <= UNCOUNTED_BYTES and not self._was_checked:
            return super()._parse_json(raw)
        return self._parse_counted(raw) if len(raw) <= _LARGE_BYTES else _without_collecting(self._parse_counted, raw)

    def _parse_counted(self, raw: bytes) -> Parsed:
        if self._was_checked:
            fields = load_json(raw)
            return fields, for_keeping(dump_json(fields)), dump_json
        folding, self.folding = self.folding, None
        if self._unchecked is None:
            self._count(raw)
        left, unchecked = self._unchecked or (folding.without_known_runs(raw) if folding else raw, None)
        if folding is None:
            return super()._parse_json(raw, unchecked)
        parsed = (
            super()._parse_json(raw, unchecked) if left is raw else self._parse_folded(raw, left, unchecked, folding)
        )
        if not self.has_lone_surrogates:
            folding.study(raw, parsed[0], self._limits.max_json_depth)
        return parsed

    def _parse_folded(self, raw: bytes, left: bytes, unchecked: Any, folding: Folding) -> Parsed:
        with suppress(Reject):  # its message would name the wrong place
            fields, dumped, encode = super()._parse_json(left, unchecked)
            if field := folding.put_runs_in(fields):
                self.folded_field = field
                return fields, raw if dumped is left and folding.is_compact else dump_json(fields), encode
        return super()._parse_json(raw)

    def _parse_form(self, raw: bytes) -> Parsed:
        """A form swells far less than JSON can, so it is counted afterwards: a copy of its parts, and its fields."""
        fields, snapshot, encode = super()._parse_form(raw)
        size = len(raw) + 6 * len(snapshot)
        self._check_room(size)
        self._account.set_overhead(size)
        return fields, snapshot, encode

    def _count(self, raw: bytes) -> None:
        account, budget = self._account, self._account.budget
        footprint = quick_footprint(raw)
        if footprint.in_hooks(len(raw)) > budget.free + account.overhead - budget.ceiling // 8:
            footprint = close_footprint(raw)
        self._check_room(size := footprint.in_hooks(len(raw)))
        self._footprint = footprint
        if not self._has_left:
            account.set_overhead(size)

    def _check_room(self, overhead: int) -> None:
        account, budget = self._account, self._account.budget
        if overhead + account.held > budget.ceiling:
            message = f"The request body has too many values to parse within --max-held-bytes ({budget.limit})."
            raise Reject(413, message, code="request_too_large")
        if self._has_left or overhead <= budget.free + account.overhead:
            return
        # So large a body would wait in vain for other requests to end. A draft has no `_hold`, and may be in a thread.
        if overhead + account.held > budget.ceiling * 3 // 4 and self._hold:
            budget.clear_caches()
        if overhead > budget.free + account.overhead:
            raise budget.refusal()

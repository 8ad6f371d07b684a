"""A body that is inflated and parsed only when read, and that knows whether it was edited."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, Self

from payload_processor.api.content.dialect import Dialect
from payload_processor.api.encoding.compression import CompressionError, Inflater, is_compressed
from payload_processor.api.encoding.jsoncodec import dump_json, for_keeping
from payload_processor.api.encoding.runs import unfold
from payload_processor.api.errors import Fault, Reject
from payload_processor.api.limits import Limits
from payload_processor.api.messages.headers import Headers

Encoder = Callable[[dict[str, Any]], bytes]
# The fields, their `dump_json`, and how to turn them back into bytes if that can be done.
Parsed = tuple[dict[str, Any], bytes, Encoder | None]
# An opening brace after any byte-order mark, white space, or the NULs of UTF-16.
STARTS_LIKE_JSON = re.compile(rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[ \t\r\n\x00]*\{")


def is_json_type(media_type: str) -> bool:
    return media_type == "application/json" or media_type.endswith("+json")


def media_type_of(headers: Headers) -> str:
    value: str = headers.get("content-type", "")
    return value.partition(";")[0].strip().lower()


class Body(ABC):
    """Serves one request or response. Edits to the fields are found by comparing serialisations, so need no flag.

    Plugins reach it through their message's `body` and `raw`. `hold` is told of the bytes that inflating adds.
    """

    __slots__ = (
        "_dialect",
        "_edited",
        "_encode",
        "_encoding",
        "_headers",
        "_hold",
        "_limits",
        "_notes",
        "_raw",
        "_received",
        "_snapshot",
        "_withheld",
        "folded_field",
        "has_lone_surrogates",
        "parsed",
        "was_lent",
        "was_searched",
    )

    def __init__(
        self, headers: Headers, dialect: Dialect, raw: bytes, limits: Limits, hold: Callable[[int], None] | None
    ) -> None:
        self._headers = headers
        self._dialect = dialect
        self._limits = limits
        self._hold = hold
        self._withheld: Exception | None = None
        self._raw = raw
        self._encoding: str = headers.get("content-encoding", "")
        self.parsed: dict[str, Any] | None = None  # the fields, if anyone has asked for them
        self.folded_field = ""  # the list in `parsed` that may begin with runs, which only `skim` shows
        self.was_lent = False  # a plugin has had the fields themselves, and so may have edited them
        self.was_searched = False  # for edits, at the wish of one who had only peeked at the fields
        self.has_lone_surrogates = False  # when a request was last parsed
        self._encode: Encoder | None = None
        self._snapshot = b"{}"
        self._notes: tuple[bytes, dict[Any, Any]] | None = None
        self._edited = False
        self._received = bool(raw)

    def fields(self) -> dict[str, Any]:
        if self.parsed is None:
            raw = self._inflated()
            self.parsed, self._snapshot, self._encode = self._parse(raw) if raw else ({}, b"{}", None)
        return self.parsed

    def unfold(self) -> None:
        """In place, so whoever has the list or a run's turns still has the body's own."""
        if self.parsed and type(turns := self.parsed.get(self.folded_field)) is list:
            unfold(turns)
        self.folded_field = ""

    def has_fields(self) -> bool:
        if self.parsed is None:
            self.fields()
        return self._encode is not None

    def replace_fields(self, fields: dict[str, Any]) -> None:
        if not self.has_fields():
            self._encode, self._snapshot = dump_json, b""
            if self._received:
                self._headers["content-type"] = "application/json"
        self.parsed, self.was_lent, self.folded_field = fields, True, ""

    def current_bytes(self) -> bytes:
        """The bytes, inflated, with the edits made so far."""
        if self.was_lent:
            self._apply_edits()
        return self._inflated() if self._encoding or self._withheld else self._raw

    def look_for_edits(self) -> None:
        was_lent, self.was_lent = self.was_lent, True
        self._apply_edits()
        self.was_lent, self.was_searched = was_lent, True

    def notes(self) -> dict[Any, Any]:
        raw = self.current_bytes()
        if self._notes is None or self._notes[0] is not raw:
            self._notes = raw, {}
        return self._notes[1]

    def replace_bytes(self, raw: bytes) -> None:
        if raw != self.current_bytes():
            self._raw, self._edited = raw, True
            self._drop_fields()

    def _drop_fields(self) -> None:
        """With all that refers to them, since the same bytes may come back and be parsed into other objects."""
        self.parsed, self._encode, self._notes, self.folded_field = None, None, None, ""

    def edited_bytes(self) -> bytes | None:
        """The uncompressed bytes to send instead of those that came, or None if nothing changed."""
        if self.was_lent:
            self._apply_edits()
        return self._raw if self._edited else None

    def has_lost_edits(self) -> bool:
        """Whether a plugin put fields into a body that cannot take any, or edited one that is not here."""
        if self.parsed and self._encode is None:
            return True
        return not self._received and self.edited_bytes() is not None

    def receive(self, raw: bytes) -> None:
        """The whole body has come. Hooks that looked earlier saw none, and that must not stick."""
        self._raw, self.parsed, self._encode, self._snapshot = raw, None, None, b"{}"
        self._edited, self._received = False, True

    def draft(self, headers: Headers) -> Self:
        """A copy for one call of a hook. It parses the bytes anew, and counts nothing that it holds."""
        self._apply_edits()
        twin = copy(self)
        twin.detach(headers)
        return twin

    def detach(self, headers: Headers) -> None:
        """Makes a fresh copy share nothing with its original that can change."""
        self._headers, self._hold = headers, None
        self._drop_fields()

    def accept(self, draft: "Body") -> None:
        """Takes over the edits of a draft."""
        edited = draft.edited_bytes()
        if edited is not None and edited is not self._raw:
            self._raw, self._edited = edited, True
            self._drop_fields()
        elif draft.parsed and not draft.has_fields():
            self.parsed = draft.parsed  # so that `has_lost_edits` tells

    def read_as(self, dialect: Dialect) -> None:
        """The body turns out to be of another API, whose checks it has yet to pass."""
        self._apply_edits()
        self._dialect = dialect
        self._drop_fields()

    def expect_inflated(self) -> None:
        """Whoever gives it its bytes will have inflated them."""
        self._encoding = ""
        del self._headers["content-encoding"]

    def withhold(self, reason: Exception | None) -> None:
        """The body exists but will not be sent to us, so whoever asks for it gets `reason` raised."""
        self._withheld = reason

    def discard(self) -> None:
        """Frees the body's memory, once no hook is left to read it."""
        self._raw, self.parsed, self._notes = b"", None, None

    @abstractmethod
    def check_size(self, size: int) -> None:
        """Raises `Reject` if a body of `size` bytes is past its limit."""

    @abstractmethod
    def read_error(self, problem: str, status: int = 400) -> Reject:
        """The error for a body that cannot be read. `status` applies if that is the client's fault."""

    @abstractmethod
    def _parse(self, raw: bytes) -> Parsed: ...

    def _apply_edits(self) -> None:
        if self.was_lent and self.parsed is not None and self._encode is not None:
            try:
                current = dump_json(self.parsed)
            except TypeError as error:
                raise Fault(500, f"A plugin left a body that is not JSON: {error}.", code="internal_error") from None
            if current != self._snapshot:
                current = for_keeping(current)
                self._raw = current if self._encode is dump_json else self._encode(self.parsed)
                self._snapshot, self._edited = current, True

    def _inflated(self) -> bytes:
        if self._withheld is not None:
            raise self._withheld
        if self._encoding and self._raw and not self._edited:
            if is_compressed(self._encoding):
                self._raw = self._inflate()
            self._encoding = ""
        return self._raw

    def _inflate(self) -> bytes:
        pieces, size = [], 0
        try:
            for piece in BodyInflater(self, self._encoding).feed(self._raw, end=True):
                if self._hold:
                    self._hold(len(piece))
                size += len(piece)
                pieces.append(piece)
        except Reject:
            pieces.clear()  # the traceback would keep them
            if self._hold:
                self._hold(-size)  # the request may go on, and try again
            raise
        return b"".join(pieces)


class BodyInflater:
    """Inflates one body, whole or in chunks. It raises that body's own errors, and holds each chunk to its limit."""

    def __init__(self, body: Body, content_encoding: str) -> None:
        self._body = body
        try:
            self._inflater = Inflater(content_encoding)
        except CompressionError as error:
            raise body.read_error(str(error), 415) from None

    def feed(self, data: bytes, *, end: bool) -> Iterator[bytes]:
        size = 0
        try:
            for piece in self._inflater.feed(data):
                size += len(piece)
                self._body.check_size(size)
                yield piece
            if end:
                self._inflater.end()
        except CompressionError as error:
            raise self._body.read_error(str(error)) from None

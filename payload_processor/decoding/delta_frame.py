"""A frame that holds one delta, kept in pieces, so that the next one can be read or written without any JSON."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from orjson import dumps

from payload_processor.api.content.frames import UNPARSED, Frame
from payload_processor.api.encoding.jsoncodec import dump_json, load_json

NUMBER_FIELD = "sequence_number"
_MAX_CUT_BYTES = 2048  # an open stream keeps this much
# Providers hide a token's length: Anthropic with spaces, OpenAI with `obfuscation`, Bedrock and Mistral with `p`.
_TEXT, _NUMBER, _LETTERS, _SPACES = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"', rb"0|[1-9]\d{0,14}+", rb"[a-zA-Z0-9]*+", rb" *+"
_AROUND_PAYLOAD = re.compile(rb"(?:event: [\w.-]++\r?\n)?+data: ?+([^\r\n]++)(?:\n\n|\r\n\r\n)")


@dataclass(slots=True, eq=False)
class Mould:
    """What the frames of a run share. A frame is the `template` with one of its pieces in each hole."""

    template: bytes
    pattern: re.Pattern[bytes]  # finds the pieces, and knows of the bytes between them only how many they are
    holes: tuple[bytes, ...]  # the pattern of each. The last is for spaces.
    text_at: int  # places among the pieces
    number_at: int | None
    payload: slice | None  # its place in a frame. None if the template is that of the payload alone.
    event: str | None
    id: str | None
    around: tuple[bytes, bytes] | None  # all that is before and after the text, if only spaces vary besides
    is_ours: bool  # a writer of ours made it, so it holds nothing of a backend's but the text


class DeltaFrame(Frame):
    """One is made for every token and seldom looked into, so it finds a frame's other fields when asked."""

    __slots__ = ("mould", "pieces", "text")
    stray = ""

    def __init__(self, raw: bytes, mould: Mould, pieces: Sequence[bytes], text: str) -> None:
        self.raw = raw
        self._json = UNPARSED
        self.mould = mould
        self.pieces = pieces
        self.text = text

    @property
    def payload(self) -> bytes:  # type: ignore[override]
        return self.mould.template % tuple(self.pieces) if (inner := self.mould.payload) is None else self.raw[inner]

    @property
    def event(self) -> str | None:  # type: ignore[override]
        return self.mould.event

    @property
    def id(self) -> str | None:  # type: ignore[override]
        return self.mould.id

    def __reduce__(self) -> tuple[type[Frame], tuple[bytes, bytes, str | None, str | None]]:
        """A hook may copy an event, and the default way would assign to these properties."""
        return Frame, (self.raw, self.payload, self.event, self.id)

    @classmethod
    def cut(cls, frame: Frame, field: str, *, is_ours: bool = False, payload: bytes | None = None) -> Self | None:
        """The same frame, whose text is in `field`. None if its bytes leave any doubt where that is.

        It is a server-sent event, unless its bare `payload` is given to be cut in its place.
        """
        raw = frame.raw if payload is None else payload
        if len(raw) > _MAX_CUT_BYTES:
            return None
        start, end = 0, len(raw)
        if payload is None:
            if not (around := _AROUND_PAYLOAD.fullmatch(raw)):
                return None
            start, end = around.span(1)
        if not raw.endswith(b"}", start, end) or not (spans := _holes(frame, field, raw, start)):
            return None
        spans.append((len(raw[: end - 1].rstrip(b" ")), end - 1, _SPACES))
        starts, ends, holes = zip(*spans, strict=True)
        fixed = [raw[after:before] for after, before in zip((0, *ends), (*starts, None), strict=True)]
        template = b"%b".join([piece.replace(b"%", b"%%") for piece in fixed])
        if b"\\" in template:  # without escapes a key has one spelling, so the one found is the one read
            return None
        pattern = _pattern(tuple(map(len, fixed)), holes)
        text_at, number_at = holes.index(_TEXT), holes.index(_NUMBER) if _NUMBER in holes else None
        inner = slice(start, end - len(raw)) if payload is None else None
        both = (fixed[0], fixed[1] + fixed[2]) if len(holes) == 2 else None
        mould = Mould(template, pattern, holes, text_at, number_at, inner, frame.event, frame.id, both, is_ours)
        pieces = tuple([raw[begins:stops] for begins, stops, _ in spans])
        same = cls(raw, mould, pieces, load_json(pieces[text_at]))
        same._json = frame.json
        return same

    @property
    def number(self) -> int | None:
        """Its `sequence_number`."""
        return None if (at := self.mould.number_at) is None else int(self.pieces[at])

    def with_text(self, text: str, number: int | None = None) -> "DeltaFrame":
        """A copy that is not padded with spaces."""
        mould, spelled = self.mould, dumps(text) if text.isascii() else dump_json(text)
        if around := mould.around:
            return DeltaFrame(spelled.join(around), mould, self.pieces, text)
        pieces = [*self.pieces]
        pieces[mould.text_at] = spelled
        pieces[-1] = b""
        if number is not None and mould.number_at is not None:
            pieces[mould.number_at] = b"%d" % number
        raw = mould.template % tuple(pieces)
        pieces[mould.text_at] = b""  # orjson leaves kilobytes unused behind what it gives
        return DeltaFrame(raw, mould, pieces, text)

    def recast(self, mould: Mould) -> "DeltaFrame":
        """The same in another mould, which has the same holes."""
        return DeltaFrame(b"", mould, self.pieces, "").with_text(self.text)


def _holes(frame: Frame, field: str, raw: bytes, start: int) -> list[tuple[int, int, bytes]]:
    """Where the text is, and the frame's own number and padding, in their order. Nothing if the text is not found."""
    found = list(_members(field).finditer(raw, start))
    names, spans = [member[1] for member in found], []
    for member in found:
        name, value, (begins, ends) = member[1].decode(), member[2], member.span(2)
        if names.count(member[1]) > 1:
            continue
        if name == field:
            if value.startswith(b'"'):
                spans.append((begins, ends, _TEXT))
        elif (own := frame.json.get(name)) is None or dump_json(own) != value:
            continue  # it belongs to an inner object
        elif name == NUMBER_FIELD:
            if value.isdigit() and len(value) <= 15:
                spans.append((begins, ends, _NUMBER))
        elif type(own) is str and (value[1:-1].isalnum() or not own):
            spans.append((begins + 1, ends - 1, _LETTERS))
    return spans if any(hole is _TEXT for _, _, hole in spans) else []


@lru_cache(64)
def _members(field: str) -> re.Pattern[bytes]:
    names = b"%b|%b|p|obfuscation" % (re.escape(field).encode(), NUMBER_FIELD.encode())
    return re.compile(rb'"(%b)"\s*+:\s*+(%b|[^\s,{\[\]}]*+)' % (names, _TEXT))


@lru_cache(256)  # a provider's ids have one length, so its streams share a pattern
def _pattern(lengths: tuple[int, ...], holes: tuple[bytes, ...]) -> re.Pattern[bytes]:
    pairs = b"".join(b".{%d}(%b)" % pair for pair in zip(lengths, holes, strict=False))
    return re.compile(pairs + b".{%d}" % lengths[-1], re.DOTALL)

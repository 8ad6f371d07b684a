"""Replaces a scan's matches in a text's source, leaving every other character as it was spelled."""

import re
from collections.abc import Callable
from typing import Protocol

from payload_plugins.guards.matching.decoding import QUOTE, Decoder, Form
from payload_plugins.guards.matching.pacing import Steps, at_once
from payload_plugins.guards.matching.patterns import Match
from payload_processor import Reject, dump_json

MAX_NUMBER_CHARS = 65536
_MATCHES_PER_TURN = 32
_LITERAL_CHARS = "0123456789+-.Eaeflnrstu"  # of JSON's numbers, true, false and null
_IN_LITERAL = re.compile(r"[-+0-9]*\.?[-+0-9eE]*|[a-z]{1,5}")
_SPANS_STRUCTURE = re.compile(r"^[:\s]|\s$|[,\[\]{}]")
_STRUCTURE = re.compile(r"([:,\[\]{}\s]+)")


class Scan(Protocol):
    held: int

    def skim(self, piece: str) -> bool:
        """Takes a short piece if that decides nothing. Otherwise it must be fed."""

    def feed(self, piece: str, final: bool) -> Steps[list[Match]]: ...


class Masker:
    """Serves one text. `replace` gives what stands in for a match's name and value.

    In JSON, a replacement is escaped inside a string. With `quotes_numbers`, a number with a match in it becomes
    a string, for which its first digits must be held back. Without `keeps_valid`, it is replaced as it stands.
    """

    def __init__(
        self,
        form: Form,
        scan: Scan,
        replace: Callable[[str, str], str],
        *,
        quotes_numbers: bool,
        keeps_valid: bool = True,
    ) -> None:
        self._keeps_valid = keeps_valid
        self._decoder = Decoder(form)
        self._scan = scan
        self._replace = replace
        self._quotes_numbers = quotes_numbers
        # What is not yet written, as source and decoded, and where each starts in the whole.
        self._source = self._text = ""
        self._source_start = self._text_start = 0
        self._in_string = False
        self._number = ""  # the start of a bare literal that has had no match so far
        self._quoting = False  # a bare literal is being written as a string

    @property
    def held(self) -> str:
        return self._number + self._source

    def feed(self, piece: str, final: bool = False) -> str:
        decoder = self._decoder
        text = decoder.read(piece, final)
        if final or not self._scan.skim(text):
            return at_once(self._rewrite(piece, text, final))
        may_be_bare = decoder.is_json and (not self._in_string or self._number or self._quoting)
        if may_be_bare or text != piece or self._source != self._text:
            return at_once(self._write(piece, text, [], False))
        source = self._source + piece  # plain text, or the inside of a string, is its own source
        ready = len(source) - self._scan.held
        self._source = self._text = source[ready:]
        self._source_start += ready
        self._text_start += ready
        return source[:ready]

    def whole(self, source: str) -> Steps[str]:
        text = yield from self._decoder.whole(source)
        return (yield from self._rewrite(source, text, True))

    def _rewrite(self, piece: str, text: str, final: bool) -> Steps[str]:
        matches = yield from self._scan.feed(text, final)
        if final and not (matches or self._number or self._quoting):
            return self._source + piece
        return (yield from self._write(piece, text, matches, final))

    def _write(self, piece: str, text: str, matches: list[Match], final: bool) -> Steps[str]:
        decoder, source_start, text_start = self._decoder, self._source_start, self._text_start
        source, text = self._source + piece, self._text + text
        output: list[str] = []
        source_at = text_at = 0
        for number, match in enumerate(matches, 1):
            start = decoder.source_offset(match.start) - source_start
            self._keep(output, source[source_at:start], text[text_at : match.start - text_start])
            self._substitute(output, match)
            source_at, text_at = decoder.source_offset(match.end) - source_start, match.end - text_start
            if not number % _MATCHES_PER_TURN:
                yield
        self._text_start = decoder.length - self._scan.held
        self._source_start = decoder.source_offset(self._text_start)
        source_end, text_end = self._source_start - source_start, self._text_start - text_start
        self._keep(output, source[source_at:source_end], text[text_at:text_end])
        self._source, self._text = source[source_end:], text[text_end:]
        if final:
            output.append('"' if self._quoting else self._number)
        return "".join(output)

    def _keep(self, output: list[str], source: str, text: str) -> None:
        if self._decoder.is_json:
            self._in_string ^= text.count(QUOTE) % 2 == 1
            if self._quoting:
                rest = source.lstrip(_LITERAL_CHARS)
                output.append(source[: len(source) - len(rest)] + ('"' if rest else ""))
                source, self._quoting = rest, not rest
            if self._quotes_numbers:
                source = self._hold_number(source)
        output.append(source)

    def _hold_number(self, source: str) -> str:
        settled = source if self._in_string else source.rstrip(_LITERAL_CHARS)
        earlier, self._number = (self._number, "") if settled else ("", self._number)
        self._number += source[len(settled) :]
        if len(self._number) > MAX_NUMBER_CHARS:
            message = f"A guardrail cannot read a JSON number of more than {MAX_NUMBER_CHARS} characters."
            raise Reject(403, message, code="unreadable_content")
        return earlier + settled

    def _substitute(self, output: list[str], match: Match) -> None:
        if not (self._decoder.is_json and (self._in_string or self._keeps_valid)):
            output.append(self._replace(match.name, match.value))
        elif self._in_string:
            output.append(dump_json(self._replace(match.name, match.value)).decode()[1:-1])
        elif _SPANS_STRUCTURE.search(match.value):
            for index, piece in enumerate(_STRUCTURE.split(match.value)):
                if index % 2:
                    self._keep(output, piece, piece)
                elif piece:
                    self._substitute_bare(output, match.name, piece)
        else:
            self._substitute_bare(output, match.name, match.value)

    def _substitute_bare(self, output: list[str], name: str, value: str) -> None:
        opens = not self._quoting and bool(_IN_LITERAL.fullmatch(value))
        output.append(('"' if opens else "") + self._number + self._replace(name, value))
        self._number, self._quoting = "", self._quoting or opens

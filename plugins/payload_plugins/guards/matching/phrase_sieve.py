"""Tells quickly that a text holds no phrase, by comparing outlines: folded text without its marks.

A text that holds a phrase holds its outline. An outline is made character by character, so it costs little more than
a copy when few different characters are outside ASCII.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache

from payload_plugins.guards.matching.decoding import QUOTE
from payload_plugins.guards.matching.pacing import Steps, blocks, groups
from payload_plugins.guards.matching.phrases import MAX_PADDING_CHARS, fold
from payload_plugins.guards.matching.sieve import SIEVED_CHARS, compile_bytes

_ASCII = bytes(range(128))
_ASCII_FOLDED = bytes(ord(fold(chr(code))) for code in _ASCII) + bytes(range(128, 256))
_MOST_REPLACED = 48  # with more different characters, one pass over a table is quicker
_BYTE = re.compile(rb"( +)|.", re.DOTALL)


@lru_cache(16384)
def _outline_of(character: str) -> str:
    return "".join(c for c in fold(character) if not unicodedata.combining(c))


def outline(text: str) -> bytes:
    """ASCII is left as it is: the pattern has each of its spellings."""
    text = text.replace(QUOTE, '"')
    encoded = text.encode("utf-8", "surrogatepass")
    if len(encoded) > len(text):
        others = set(encoded.translate(None, _ASCII).decode("utf-8", "surrogatepass"))
        changes = {other: changed for other in others if (changed := _outline_of(other)) != other}
        if len(changes) > _MOST_REPLACED:
            text = text.translate(str.maketrans(changes))
        else:
            for other, changed in changes.items():
                text = text.replace(other, changed)
        encoded = text.encode("utf-8", "surrogatepass")
    return encoded


@cache
def _spellings(folded: int) -> bytes:
    return b"[%b]" % b"".join(rb"\x%02x" % code for code in range(256) if _ASCII_FOLDED[code] == folded)


class PhraseSieve:
    def __init__(self, phrases: Sequence[str]) -> None:
        outlines = [outline(phrase).translate(_ASCII_FOLDED) for phrase in phrases]
        escaped = (_BYTE.sub(lambda byte: _spellings(byte[0][0]) + (b"+" if byte[1] else b""), one) for one in outlines)
        self._pattern = compile_bytes(b"|".join(escaped))
        # Beside a phrase's own bytes, a match has at most a space for each of its characters.
        self._most_bytes = 2 * max(len(fold(phrase).encode("utf-8", "surrogatepass")) for phrase in phrases)
        self._most_bytes += 2 * MAX_PADDING_CHARS

    def suspects(self, texts: Sequence[str]) -> Steps[list[int]]:
        """The positions of the texts that may hold a phrase."""
        found = []
        for positions, members in groups(texts, SIEVED_CHARS):
            if (yield from self.may_hold("\0".join(members))):
                for position in positions:
                    if len(positions) == 1 or (yield from self.may_hold(texts[position])):
                        found.append(position)
        return sorted(found)

    def may_hold(self, text: str) -> Steps[bool]:
        window = b""
        for block, _ in blocks(text, 2 * SIEVED_CHARS):
            window = window[-self._most_bytes :] + outline(block)
            if self._pattern is None or self._pattern.search(window):
                return True
            yield
        return False

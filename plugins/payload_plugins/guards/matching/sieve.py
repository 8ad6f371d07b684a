"""Finds where a match of some patterns may start, with RE2, which reads about twenty times as fast as our automata.

RE2 lacks lookarounds and Python's idea of Unicode. So it gets a looser pattern, over a text of one byte a character
in which `?` stands for all beyond Latin-1. It may name a start where no match is, but never misses one.
"""

from collections.abc import Sequence
from functools import cache

import re2

from payload_plugins.guards.matching.decoding import QUOTE
from payload_plugins.guards.matching.syntax import Chain, CharClass, Choice, Look, Node, Repeat

SIEVED_CHARS = 16384  # at a time
LEAST_SIEVED_CHARS = 128  # our automata read a shorter piece of a reply in the time of one search
_WIDE, _QUOTE = b'?"'
_ANY = rb"[\x00-\xff]"
_MOST_INSTRUCTIONS = 6000  # a larger program outgrows RE2's cache of states, and is then far slower than ours
_MOST_COUNTED = 16  # a longer repeat is loosened, since counting multiplies RE2's states
# A third of it is for states, made as texts need them. The built-in entities come to about 4 MB.
_MOST_BYTES = 24 * 1024 * 1024


def compile_bytes(pattern: bytes) -> "re2._Regexp | None":
    """None if it is too large for RE2."""
    options = re2.Options()
    options.max_mem = _MOST_BYTES
    options.encoding, options.never_capture, options.log_errors = re2.Options.Encoding.LATIN1, True, False
    try:
        compiled = re2.compile(pattern, options)
    except re2.error:
        return None
    return compiled if compiled.programsize <= _MOST_INSTRUCTIONS else None


def sieve_for(patterns: Sequence[Node]) -> "re2._Regexp | None":
    """Its matches begin one byte before the start. It also finds a match that the end of the bytes cuts short."""
    return compile_bytes(_loosened(Choice(tuple(patterns)), is_first=True, is_last=True, opens=True))


def narrowed(text: str) -> bytes:
    return text.replace(QUOTE, '"').encode("latin-1", "replace")


def _loosened(node: Node, *, is_first: bool = False, is_last: bool = False, opens: bool = False) -> bytes:
    """The first node takes the byte before the match too. Only the lookarounds at a pattern's two ends are kept.

    The end of the bytes may stand for any character but the one that `opens` the match. Otherwise every search would
    end with a match, to find the start of which RE2 may read all the bytes again, backwards.
    """
    match node:
        case Choice(items):
            choices = (_loosened(item, is_first=is_first, is_last=is_last, opens=opens) for item in items)
            return b"(?:%b)" % b"|".join(choices)
        case Chain((Repeat(item, 0, most), *rest)) if opens and most != 0:
            either = Choice((Chain((Repeat(item, 1, most), *rest)), Chain(tuple(rest))))
            return _loosened(either, is_first=is_first, is_last=is_last, opens=True)
        case Chain((head, *rest)) if opens and rest and _is_look(head):
            return _loosened(head, is_first=is_first) + _loosened(Chain(tuple(rest)), is_last=is_last, opens=True)
        case Chain(items) if items:
            last = len(items) - 1
            return b"".join(
                _loosened(item, is_first=is_first and not at, is_last=is_last and at == last, opens=opens and not at)
                for at, item in enumerate(items)
            )
        case Look("before") if is_first:
            return _one_of(_passing(node))
    before = _ANY if is_first else b""
    match node:
        case Look("after") if is_last:
            return before + rb"(?:%b|\z)" % _one_of(_passing(node))
        case CharClass():
            codes = _one_of(_members(node) | ({_WIDE} if node.may_be_wide else set()))
            return before + (codes if opens else rb"(?:%b|\z)" % codes)
        case Repeat(item, least, most) if opens and least:
            others = Repeat(item, least - 1, None if most is None else most - 1)
            return before + _loosened(item, opens=True) + _loosened(others)
        case Repeat(item, least, most):
            is_counted = most is not None and most <= _MOST_COUNTED
            bounds = b"{%d,%b}" % (min(least, _MOST_COUNTED), b"%d" % (most or 0) if is_counted else b"")
            return before + b"(?:%b)%b" % (_loosened(item), bounds)
    return before


def _is_look(node: Node) -> bool:
    return all(map(_is_look, node.items)) if isinstance(node, Chain | Choice) else isinstance(node, Look)


@cache
def _members(chars: CharClass) -> frozenset[int]:
    return frozenset(code for code in range(256) if chars.matches(chr(code)))


def _passing(look: Look) -> frozenset[int]:
    """The edge of a text is wide, and a quote may be the edge of a JSON string."""
    members = frozenset() if look.chars is None else _members(look.chars)
    return (frozenset(range(256)) - members if look.negated else members) | {_WIDE, _QUOTE}


def _one_of(codes: frozenset[int]) -> bytes:
    return b"[%b]" % b"".join(rb"\x%02x" % code for code in sorted(codes))

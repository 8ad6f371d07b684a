"""Finds placeholders in a reply, as they were sent or as a model respells them.

A model escapes a placeholder for the file that it writes, drops its brackets or changes its case. The kind and the
digest stay, so the digest is looked for first and the rest around it. A match's value is the spelling that was sent.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import product

from payload_plugins.guards.matching.decoding import QUOTE
from payload_plugins.guards.matching.pacing import Steps
from payload_plugins.guards.matching.patterns import Match
from payload_plugins.guards.pii.masking import Scan
from payload_plugins.guards.pii.placeholders import DIGEST_CHARS, KIND, KNOWN, PLACEHOLDER

_FLAGS = re.IGNORECASE | re.ASCII
_UNDERSCORES = ("_", "\\_", "\\\\_", "%5f")
_MAX_HEAD_CHARS = 128  # of an opening bracket and a kind


def _brackets(bracket: str, entity: str) -> tuple[str, ...]:
    code = ord(bracket)
    in_html = (f"&{entity};", f"&amp;{entity};", f"&#{code};", f"&#x{code:x};")
    in_strings = (f"\\u00{code:x}", f"\\\\u00{code:x}", f"\\x{code:x}", f"\\u{{{code:x}}}")
    return (bracket, f"\\{bracket}", f"%{code:x}", f"%25{code:x}", *in_html, *in_strings)


def _one_of(spellings: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, spellings))})"


def _beginning_of(steps: Sequence[Sequence[str]], then: str) -> str:
    """Matches a text that ends within these steps, each of which has several spellings, or goes on with `then`."""
    for spellings in reversed(steps):
        cut = sorted({spelling[:length] for spelling in spellings for length in range(len(spelling))})
        then = rf"(?:{_one_of(spellings)}{then}|{_one_of(cut)}\Z)"
    return then


_OPENING, _CLOSING = _brackets("<", "lt"), _brackets(">", "gt")
_UNDERSCORE = re.compile(_one_of(_UNDERSCORES), _FLAGS)
_DIGEST = re.compile(rf"(?:_|%5f)([0-9a-f]{{{DIGEST_CHARS}}}|[0-9a-f]+\Z)", _FLAGS)
_CLOSES = re.compile(_one_of(_CLOSING), _FLAGS)
_MAY_CLOSE = re.compile(_beginning_of([_CLOSING], "(?!)"), _FLAGS)
_AS_SENT = re.compile(PLACEHOLDER)
# Without a bracket, a kind begins a word or begins with a capital. So the end of `the` is not held back for `email_`.
_BARE = "(?:(?<![a-z0-9])|(?=(?-i:[A-Z])))"


class _Spellings:
    """Of the placeholders of some kinds. With `any_kind`, also of any other that is written as it was sent."""

    def __init__(self, kinds: frozenset[str], any_kind: bool) -> None:
        spelled = [[_UNDERSCORES if letter == "_" else (letter,) for letter in kind] for kind in sorted(kinds)]
        other = [f"(?<=<)(?-i:{KIND})"] if any_kind else []
        whole = "|".join([*("".join(map(_one_of, steps)) for steps in spelled), *other])
        self.head = re.compile(rf"(?:({_one_of(_OPENING)})|{_BARE})({whole}){_UNDERSCORE.pattern}\Z", _FLAGS)
        begun = [_beginning_of([*steps, _UNDERSCORES], r"\Z") for steps in spelled] + [rf"{one}_?\Z" for one in other]
        kind = f"(?:{'|'.join(begun)})"
        first = re.escape("".join(sorted({start[0] for start in (*kinds, *_OPENING)})))
        self.beginning = re.compile(f"(?=[{first}])(?:{_beginning_of([_OPENING], kind)}|{_BARE}{kind})", _FLAGS)
        self._heads = {
            opening + f"{kind}_".lower().replace("_", underscore)
            for opening, kind, underscore in product(_OPENING, kinds, _UNDERSCORES)
        }
        self.may_end_with = lru_cache(2048)(self._may_end_with)  # asked for every chunk

    def _may_end_with(self, pair: str) -> bool:
        """Whether the beginning of a placeholder can end with these two characters."""
        return bool(self.beginning.search(pair, 1)) or any(pair.lower() in head for head in self._heads)


_spellings_of = lru_cache(64)(_Spellings)


class Placeholders:
    """Those of one request."""

    def __init__(self, placeholders: Iterable[str]) -> None:
        self._sorted = sorted(placeholders)
        self.spellings = _spellings_of(frozenset({one[1 : -DIGEST_CHARS - 2] for one in self._sorted}), False)

    def has_beginning(self, start: str) -> bool:
        index = bisect_left(self._sorted, start)
        return index < len(self._sorted) and self._sorted[index].startswith(start)

    def has(self, placeholder: str, written: str, *, is_bare: bool) -> bool:
        return self.has_beginning(placeholder)


class AnyPlaceholder(Placeholders):
    """For a reply to turns that we were not sent. `is_meant` judges one that is respelled, and told if it is bare."""

    def __init__(self, kinds: frozenset[str], is_meant: Callable[[str, bool], bool]) -> None:
        self.spellings = _spellings_of(kinds, True)
        self._is_meant = is_meant

    def has_beginning(self, start: str) -> bool:
        return True

    def has(self, placeholder: str, written: str, *, is_bare: bool) -> bool:
        return bool(_AS_SENT.fullmatch(written)) or self._is_meant(placeholder, is_bare)


class PlaceholderScan:
    """Serves one text. Holds back only what could begin one of these very placeholders."""

    __slots__ = ("_before", "_known", "_may_end_with", "_offset", "_text", "held")

    def __init__(self, known: Placeholders) -> None:
        self._known = known
        self._may_end_with = known.spellings.may_end_with
        self._before = " "  # ends with the last character that has left
        self._text = ""
        self._offset = 0
        self.held = 0

    def skim(self, piece: str) -> bool:
        if self.held or "<" in piece:
            return False
        if self._may_end_with(piece[-2:]) and self._known.spellings.beginning.search(
            self._before[-1] + piece[-_MAX_HEAD_CHARS:], 1
        ):
            return False
        if ("_" in piece or "%" in piece) and _DIGEST.search(piece):
            return False
        self._offset += len(piece)
        self._before = piece or self._before
        return True

    def feed(self, piece: str, final: bool) -> Steps[list[Match]]:
        text, offset, matches = self._before[-1] + self._text + piece, self._offset - 1, []
        done, settled = 1, len(text)
        for digest in _DIGEST.finditer(text, 1):
            start, end, placeholder = self._around(text, digest, done, final)
            if placeholder:
                matches.append(Match(offset + start, offset + end, KNOWN, placeholder))
                done = end
            elif end > start:
                settled = start
                break
            yield
        begun = None if final else self._known.spellings.beginning.search(text, max(done, len(text) - _MAX_HEAD_CHARS))
        settled = min(settled, begun.start()) if begun else settled
        self._before, self._text = text[settled - 1], text[settled:]
        self._offset, self.held = offset + settled, len(self._text)
        return matches

    def _around(self, text: str, digest: re.Match[str], done: int, final: bool) -> tuple[int, int, str]:
        """A placeholder and where it is. Without one, the range is what must wait for more text."""
        known, end = self._known, digest.end()
        earliest = max(done, digest.start() - _MAX_HEAD_CHARS)
        while head := known.spellings.head.search(text, earliest, digest.start(1)):
            start, opening, earliest = head.start(), head[1], head.start() + 1
            begun = f"<{_UNDERSCORE.sub('_', head[2]).upper()}_{digest[1].lower()}"
            is_whole = len(digest[1]) == DIGEST_CHARS
            if not known.has_beginning(begun):
                continue
            if not final and (not is_whole or (opening and _MAY_CLOSE.match(text, end))):
                return start, len(text), ""
            closing = _CLOSES.match(text, end) if opening else None
            if not is_whole or (opening and not closing) or (closing and _is_in_path(text, head, closing[0])):
                continue
            stop = closing.end() if closing else end
            if known.has(f"{begun}>", text[start:stop], is_bare=not opening):
                return start, stop, f"{begun}>"
        return 0, 0, ""


def _is_in_path(text: str, head: re.Match[str], closing: str) -> bool:
    """In `C:\\Users\\<PERSON_…>` the backslash is no escape."""
    before = text[head.start() - 1]
    begins_word = before.isspace() or before in f"([*|>{QUOTE}"
    return head[1] == "\\<" and closing == ">" and not (begins_word or head[0].endswith("\\_"))


class ScanWithPlaceholders:
    """Adds placeholders to a scan for values. Of two matches that overlap the first stands, and then the longer."""

    __slots__ = ("_done", "_found", "_length", "_placeholders", "_values", "_was_skimmed", "held")

    def __init__(self, values: Scan, placeholders: PlaceholderScan) -> None:
        self._values = values
        self._placeholders = placeholders
        self._found: list[Match] = []  # by one scan, in text that the other still holds
        self._was_skimmed = False  # the piece that is about to be fed, by the scan for placeholders alone
        self._length = self._done = self.held = 0

    def skim(self, piece: str) -> bool:
        self._was_skimmed = not self._found and self._placeholders.skim(piece)
        if not (self._was_skimmed and self._values.skim(piece)):
            return False
        self._was_skimmed = False
        self._length += len(piece)
        self.held = min(self._values.held, self._length - self._done)
        return True

    def feed(self, piece: str, final: bool) -> Steps[list[Match]]:
        found = self._found + (yield from self._placeholders.feed("" if self._was_skimmed else piece, final))
        self._was_skimmed = False
        found += yield from self._values.feed(piece, final)
        self._length += len(piece)
        settled = self._length - max(self._values.held, self._placeholders.held)
        self._found, matches = [], []
        for match in sorted(found, key=lambda match: (match.start, -match.end, match.name)):
            if match.start >= settled:
                self._found.append(match)
            elif (taken := max(self._done - match.start, 0)) == 0 or (match.end > self._done and match.name != KNOWN):
                matches.append(match._replace(start=match.start + taken, value=match.value[taken:]))
                self._done = match.end
        self.held = self._length - max(settled, self._done)
        return matches

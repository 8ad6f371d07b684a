"""The quick way through a text that is there whole: the sieve names starts, and an automaton tries each forwards.

It gives what `PatternScan` gives, and leaves to it the texts in which trying would take more than linear time.
"""

import re
from bisect import bisect_right
from collections.abc import Container, Sequence
from itertools import accumulate
from typing import NamedTuple

from payload_plugins.guards.matching.decoding import EDGE
from payload_plugins.guards.matching.lazy_dfa import LazyDfa, State
from payload_plugins.guards.matching.openings import CONTEXT_CHARS
from payload_plugins.guards.matching.pacing import Steps, groups
from payload_plugins.guards.matching.patterns import (
    AFTER_CHARS,
    BEFORE_CHARS,
    Match,
    Patterns,
    PatternScan,
    Rule,
)
from payload_plugins.guards.matching.sieve import SIEVED_CHARS, narrowed

MIN_SIEVED_CHARS = 16
LOOKAHEAD_CHARS = 256  # beyond a block, so that few starts are named only because the sieve could not see the rest
_GAP = re.compile(r"\n|[a-z] ")
_AFTER_TEXT = "?\n"  # To the sieve, `?` is the edge of a text. The line break keeps most patterns from running on.
_MOST_TRIED_CHARS = 16384  # from one start
_TRIES_PER_TURN = 64
_MOST_KEPT_TRIES = 4096
# The allowance for tries, in characters read. The sieve reads many times as fast, and starting a try has a price.
_SPARE_CHARS, _CHARS_PER_TRY, _SIEVE_SPEED = 1024, 24, 16
_Outcome = tuple[list[tuple[int, Rule]], int]  # of a try: the matches' lengths, best first, and how much was read
_Verdict = tuple[str, int, int]  # the name and length of the best match that has no excuse, and how much was read


class _Key(NamedTuple):
    positions: int | None  # that took the last character; None before a match's first
    traits: int
    ended: tuple[int, ...] = ()  # the rules of which a match ended just before the last character


class Tries(LazyDfa):
    """The forward automaton of all rules. A state is marked if a match has ended, or if none can go on."""

    def __init__(self, patterns: Patterns) -> None:
        super().__init__()
        self.patterns = patterns
        self._before_text = self.permanent_state(None)

    def transition(self, state: State, character: str) -> State:
        accepting, traits = self.patterns.positions.describe(character or EDGE)
        if state.key is None:
            return self.state(_Key(None, traits))
        positions, before, _ = state.key
        links, ended = self.patterns.positions.links(before, traits), tuple[int, ...]()
        following, has_ended = (
            (links.first, False) if positions is None else self.patterns.forward(positions, before, traits)
        )
        if has_ended:
            ended = tuple(index for index, (_, own) in enumerate(self.patterns.rules) if positions & links.last & own)
        accepting &= following
        return self.state(_Key(accepting, traits, ended), bool(ended or not accepting), accepting.bit_length() // 7)

    def suspects(self, texts: Sequence[str]) -> Steps[list[int]]:
        """The positions of the texts that may hold a match, and of those so long that `matches` should sieve them."""
        found: list[int] = []
        for positions, members in groups(texts, SIEVED_CHARS):
            if (sieve := self.patterns.sieve) is None or len(members[0]) > SIEVED_CHARS:
                found += positions
                continue
            sieved, index = narrowed(f"?{f'{_AFTER_TEXT}?'.join(members)}{_AFTER_TEXT}"), 0
            while index < len(sieved) and (match := sieve.search(sieved, index)):
                ends = list(accumulate(len(text) + 1 + len(_AFTER_TEXT) for text in members))
                index = ends[which := bisect_right(ends, before := match.start())]
                if before < index - 1 - len(_AFTER_TEXT):
                    found.append(positions[which])
            yield
        return sorted(found)

    def matches(self, text: str, known: Container[str] = ()) -> Steps[list[Match] | None]:
        """None if this is not the quick way for this text."""
        if len(text) < MIN_SIEVED_CHARS or (sieve := self.patterns.sieve) is None:
            return None
        matches: list[Match] = []
        # Each by all the text that it depends on, since a log repeats its values.
        verdicts: dict[str, _Verdict] = {}
        tried: dict[str, _Outcome] = {}
        index = spent = tries = 0
        while index < len(text):
            first = index
            stop = min(first + SIEVED_CHARS, len(text))
            # Few matches go on behind a word and its space, so the search seldom finds one that is cut short.
            gap = _GAP.search(text, stop, stop + LOOKAHEAD_CHARS)
            seen = text[first : gap.end() if gap else stop + LOOKAHEAD_CHARS]
            sieved = narrowed(f"{text[first - 1] if first else '?'}{seen}{_AFTER_TEXT if stop == len(text) else ''}")
            while index < stop and (found := sieve.search(sieved, index - first)):
                low, high = found.span()
                if (start := first + low) >= stop:
                    break
                end = first + high - 1
                around = text[start - BEFORE_CHARS : end + AFTER_CHARS] if start >= BEFORE_CHARS else ""
                if (verdict := verdicts.get(around)) is None:
                    verdict = self._verdict(text, start, end, known, tried)
                    if BEFORE_CHARS + verdict[2] + AFTER_CHARS < len(around) and len(verdicts) < _MOST_KEPT_TRIES:
                        verdicts[around] = verdict
                name, length, read = verdict
                spent += _CHARS_PER_TRY + read + (high - low) // _SIEVE_SPEED
                if read == _MOST_TRIED_CHARS or spent > _SPARE_CHARS + 2 * start:
                    return None
                index = start + (length or 1)
                if length:
                    matches.append(Match(start, index, name, text[start:index]))
                tries += 1
                if not tries % _TRIES_PER_TURN:
                    yield
            index = max(index, stop)
            yield
        return matches

    def _verdict(self, text: str, start: int, end: int, known: Container[str], tried: dict[str, _Outcome]) -> _Verdict:
        """`end` is that of the sieve's match, which is mostly as far as a try looks."""
        around = text[start - CONTEXT_CHARS : end] if start >= CONTEXT_CHARS else ""
        if (outcome := tried.get(around)) is None:
            outcome = self._try(text, start, known)
            if outcome[1] + CONTEXT_CHARS < len(around) and len(tried) < _MOST_KEPT_TRIES:
                tried[around] = outcome
        candidates, read = outcome
        for length, rule in candidates:
            if not rule.excuses(text, start, start + length):
                return rule.name, length, read
        return "", 0, read

    def _try(self, text: str, start: int, known: Container[str]) -> _Outcome:
        state, size = self._before_text[text[start - 1 : start]], len(text)
        ends: dict[int, list[int]] = {}
        for end in range(start, start + _MOST_TRIED_CHARS + 1):
            state = state[text[end] if end < size else ""]
            if state.mark:
                positions, _, ended = state.key
                for number in ended:
                    ends.setdefault(number, []).append(end)
                if not positions:
                    break
        candidates = []
        for number in sorted(ends):
            rule = self.patterns.rules[number][0]
            if rule.starts is None or rule.starts.match(text, start):
                within = ends[number] if end - start <= rule.longest else _up_to(ends[number], start + rule.longest)
                if length := rule.longest_valid(text, start, within, known) - start:
                    candidates.append((length, rule))
        if len(candidates) > 1:
            candidates.sort(key=lambda candidate: -candidate[0])
        return candidates, end - start


def _up_to(ends: list[int], limit: int) -> list[int]:
    return [end for end in ends if end <= limit]


class WholeScan:
    """Serves one text, which is fed at once."""

    held = 0

    def __init__(self, tries: Tries, known: Container[str]) -> None:
        self._tries = tries
        self._known = known

    def skim(self, piece: str) -> bool:
        return False

    def feed(self, piece: str, final: bool) -> Steps[list[Match]]:
        matches = yield from self._tries.matches(piece, self._known)
        if matches is None:
            matches = yield from PatternScan(self._tries.patterns, self._known).feed(piece, True)
        return matches

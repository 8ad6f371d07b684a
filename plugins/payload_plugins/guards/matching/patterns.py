"""Finds regular expressions' matches in linear time, in a whole text or in one that is still arriving.

The text is first read backwards, which tells for each character the positions of the patterns from which a match
can be completed. If more text may come, all can at the end. Reading forwards from the leftmost start then never
goes further than its longest match, so nothing is tried twice. If it gets to the end of an unfinished text, that
start is the first character to hold back.
"""

import re
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate
from operator import attrgetter
from sys import maxsize
from typing import TYPE_CHECKING, NamedTuple

from payload_plugins.guards.matching.decoding import EDGE
from payload_plugins.guards.matching.lazy_dfa import LazyDfa, State, step
from payload_plugins.guards.matching.openings import STUCK, Openings
from payload_plugins.guards.matching.pacing import BLOCK_CHARS, Steps
from payload_plugins.guards.matching.positions import AT_EDGE, Positions
from payload_plugins.guards.matching.sieve import LEAST_SIEVED_CHARS, SIEVED_CHARS, narrowed, sieve_for
from payload_plugins.guards.matching.syntax import Node

if TYPE_CHECKING:
    import re2

BEFORE_CHARS, AFTER_CHARS = 32, 8  # what a rule's `unless` is shown around a match
_MAX_CACHED_BLOCKS = 8
_SKIMMED_CHARS = 48  # `Openings` has states for each length of held text up to this
_TRIMMED_AT_CHARS = 128
_mark = attrgetter("mark")


@dataclass(frozen=True, slots=True)
class Rule:
    """A pattern, and what an automaton cannot check. Rules with a check must have short matches."""

    name: str
    pattern: Node
    check: Callable[[str], bool] | None = None
    starts: re.Pattern[str] | None = None  # must match at the start, and may look no further than its first character
    may_shorten: bool = True  # whether a shorter match counts when the longest fails the check
    longest: int = maxsize
    only_known: bool = False  # matches only the values that the scan was given
    unless: Callable[[str, str, str], bool] | None = None  # of what is before a match, the match, and what is after

    def longest_valid(self, text: str, start: int, ends: list[int], known: Container[str]) -> int:
        """The last of the pattern's ends that counts, or `start`."""
        for end in reversed(ends if self.may_shorten else ends[-1:]):
            value = text[start:end]
            if (self.check is None or self.check(value)) and (not self.only_known or value in known):
                return end
        return start

    def excuses(self, text: str, start: int, end: int) -> bool:
        if self.unless is None:
            return False
        before = text[max(start - BEFORE_CHARS, 0) : start].removeprefix(EDGE)
        return self.unless(before, text[start:end], text[end : end + AFTER_CHARS])


class Match(NamedTuple):
    start: int
    end: int
    name: str
    value: str


class _Key(NamedTuple):
    """What the backward automaton knows at one character."""

    positions: int  # those from which a match can be completed
    traits: int
    starts: bool = False  # a match starts just after it; this is also the state's mark
    seen: bool = False  # one starts anywhere in what was read, so most text passes with nothing kept per character


class Patterns(LazyDfa):
    """The backward automaton. Its states have a `_Key`, except the one for text that is yet to come."""

    def __init__(self, rules: Sequence[Rule], *, across_strings: bool = False) -> None:
        super().__init__()
        self.positions = Positions([rule.pattern for rule in rules], across_strings=across_strings)
        self.rules = list(zip(rules, self.positions.of_pattern, strict=True))
        self.ended = self.permanent_state(_Key(0, AT_EDGE))
        self.unfinished = self.permanent_state(None)
        self._alike: dict[tuple[int, int], str] = {}
        self._forward: dict[tuple[int, int, int], tuple[int, bool]] = {}
        self._starting: dict[tuple[int, object], list[tuple[Rule, int]]] = {}

    @cached_property
    def sieve(self) -> "re2._Regexp | None":
        return sieve_for([rule.pattern for rule, _ in self.rules])

    @cached_property
    def openings(self) -> Openings:
        rules = [rule for rule, _ in self.rules]
        longest = min([_SKIMMED_CHARS, *(rule.longest for rule in rules)])
        return Openings(self.positions, [rule.starts for rule in rules], longest)

    def transition(self, state: State, character: str) -> State:
        accepting, traits = description = self.positions.describe(character)
        alike = self._alike.setdefault(description, character)
        if alike != character:
            return state[alike]
        starts = seen = False
        if state.key is not None:
            later, later_traits, _, seen = state.key
            links = self.positions.links(traits, later_traits)
            starts = bool(later & links.first)
            accepting &= links.before(later) | links.last
        return self.state(_Key(accepting, traits, starts, seen or starts), starts, accepting.bit_length() // 7)

    def forward(self, positions: int, before: int, after: int) -> tuple[int, bool]:
        """Across one gap: the positions that may come next, and whether a match ends here."""
        known = self._forward.get((positions, before, after))
        if known is None:
            links = self.positions.links(before, after)
            known = links.after(positions), bool(positions & links.last)
            self.spend(300 + positions.bit_length() // 3)
            self._forward[positions, before, after] = known
        return known

    def forget(self) -> None:
        super().forget()
        self._forward.clear()
        self._starting.clear()

    def first_match(self, text: str) -> Steps[Rule | None]:
        """A rule that matches somewhere in a whole text. Only for rules without checks."""
        text, state = EDGE + text, self.ended
        for end in range(len(text), 0, -BLOCK_CHARS):
            backwards = text[max(end - BLOCK_CHARS, 0) : end][::-1]
            after, state = state, reduce(step, backwards, state)
            if state.key.seen:
                states = list(accumulate(backwards, step, initial=after))
                index = bytes(map(_mark, states)).index(1)
                return self.starting(states[index], states[index - 1])[0][0]
            yield
        return None

    def starting(self, before: State, first: State) -> list[tuple[Rule, int]]:
        """The rules that can start at the character whose state is `first`, each with its positions there."""
        gap = (before.key.traits, first.key)
        known = self._starting.get(gap)
        if known is None:
            positions = self.positions.links(before.key.traits, first.key.traits).first & first.key.positions
            self.spend(300 + positions.bit_length() // 3)
            known = self._starting[gap] = [(rule, positions & own) for rule, own in self.rules if positions & own]
        return known


class _Lookahead:
    """The backward automaton's state at each character. A long text keeps one per block, and redoes the rest."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._after_block: dict[int, State] = {}
        self._blocks: dict[int, list[State]] = {}
        self.starts = bytearray(len(text) + 1)

    def fill(self, state: State) -> Steps[None]:
        for number in range(len(self._text) // BLOCK_CHARS, -1, -1):
            self._after_block[number] = state
            state = reduce(step, self._backwards(number), state)
            if state.key is not None and state.key.seen:
                first, marks = number * BLOCK_CHARS + 1, bytes(map(_mark, self._block(number)[:-1]))
                self.starts[first : first + len(marks)] = marks
                state = state.owner.state(_Key(state.key.positions, state.key.traits))
            yield

    def __getitem__(self, index: int) -> State:
        number, offset = divmod(index, BLOCK_CHARS)
        return (self._blocks.get(number) or self._block(number))[offset]

    def _block(self, number: int) -> list[State]:
        if len(self._blocks) >= _MAX_CACHED_BLOCKS:
            self._blocks.clear()
        states = list(accumulate(self._backwards(number), step, initial=self._after_block[number]))
        states.reverse()
        self._blocks[number] = states
        return states

    def _backwards(self, number: int) -> str:
        return self._text[number * BLOCK_CHARS : (number + 1) * BLOCK_CHARS][::-1]


class PatternScan:
    """Serves one text. Matches are leftmost, then longest, and do not overlap. `held` characters are undecided."""

    __slots__ = ("_known", "_offset", "_open_positions", "_open_room", "_patterns", "_reached", "_text", "held")

    def __init__(self, patterns: Patterns, known: Container[str] = ()) -> None:
        self._patterns = patterns
        self._known = known
        self._text = EDGE  # some context, then what is held
        self._offset = -1  # of `_text` in the whole
        self._open_positions = 0  # where the match that starts the held text has got to
        self._open_room = 0
        self._reached: State | None = None  # of `Openings`, if the last piece was skimmed
        self.held = 0

    def skim(self, piece: str) -> bool:
        """Takes a piece if it completes no match, which leaves only the question of how much to hold."""
        if len(piece) > LEAST_SIEVED_CHARS:
            return False
        if (reached := self._reached) is None:
            reached = self._patterns.openings.after(self._text, self.held)
        reached = reduce(step, piece, reached)
        if reached.mark == STUCK:
            return self.held > _SKIMMED_CHARS and self._stays_open(piece)
        self._text += piece
        self._reached, self.held = reached, reached.mark
        if len(self._text) > _TRIMMED_AT_CHARS:
            self._keep(self._text, self.held)
        return True

    def feed(self, piece: str, final: bool) -> Steps[list[Match]]:
        self._keep(self._text, self.held)
        patterns, text, self._reached = self._patterns, self._text + piece, None
        index = len(self._text) - self.held
        if LEAST_SIEVED_CHARS < len(text) - index <= SIEVED_CHARS and patterns.sieve is not None:
            # Without the last word, the search seldom finds a match that is cut short, which would double its cost.
            end = text.rfind(" ", max(index, len(text) - _SKIMMED_CHARS)) + 1 or len(text)
            found = patterns.sieve.search(narrowed(text[:end]), index - 1)
            index = found.start() + 1 if found else end
            passed = max(index - BEFORE_CHARS, 0)
            text, index, self._offset = text[passed:], index - passed, self._offset + passed
        ahead = _Lookahead(text)
        yield from ahead.fill(patterns.ended if final else patterns.unfinished)
        matches: list[Match] = []
        while (start := ahead.starts.find(1, index)) >= 0:
            end, name = start, ""
            for rule, positions in patterns.starting(ahead[start - 1], ahead[start]):
                if rule.starts is None or rule.starts.match(text, start):
                    ends = yield from self._ends(rule, positions, start, ahead)
                    if ends and rule.unless and not final and ends[-1] + AFTER_CHARS > len(text):
                        ends, self._open_room = None, 0
                    if ends is None:
                        self._keep(text, len(text) - start)
                        return matches
                    valid = rule.longest_valid(text, start, ends, self._known)
                    if valid > end and not rule.excuses(text, start, valid):
                        end, name = valid, rule.name
            if end > start:
                matches.append(Match(self._offset + start, self._offset + end, name, text[start:end]))
            index = max(end, start + 1)
            yield
        self._keep(text, 0)
        return matches

    def _ends(self, rule: Rule, positions: int, start: int, ahead: _Lookahead) -> Steps[list[int] | None]:
        """Where the rule's matches from `start` end, or None if that depends on text yet to come."""
        forward, ends = self._patterns.forward, list[int]()
        index, traits = start, ahead[start].key.traits
        while positions and index - start < rule.longest:
            index += 1
            key = ahead[index].key
            if key is None:
                self._open_positions, self._open_room = positions, rule.longest - (index - start)
                return None
            positions, is_end = forward(positions, traits, key.traits)
            positions, traits = positions & key.positions, key.traits
            if is_end:
                if rule.check is None:
                    ends.clear()
                ends.append(index)
            if not index % BLOCK_CHARS:
                yield
        return ends

    def _stays_open(self, piece: str) -> bool:
        if len(piece) > self._open_room:
            return False
        describe, forward = self._patterns.positions.describe, self._patterns.forward
        positions, before = self._open_positions, describe(self._text[-1])[1]
        for character in piece:
            accepting, after = describe(character)
            positions, before = forward(positions, before, after)[0] & accepting, after
            if not positions:
                return False
        self._open_positions = positions
        self._open_room -= len(piece)
        self._text += piece
        self.held += len(piece)
        return True

    def _keep(self, text: str, held: int) -> None:
        self._text = text[-held - BEFORE_CHARS :]
        self._offset += len(text) - len(self._text)
        self.held = held

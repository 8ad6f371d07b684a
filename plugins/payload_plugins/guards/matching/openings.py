"""Reads a stream's text forwards, for as long as no match ends in it. That leaves only the question of what to hold."""

import re
from collections.abc import Sequence
from functools import reduce

from payload_plugins.guards.matching.lazy_dfa import LazyDfa, State, step
from payload_plugins.guards.matching.positions import Positions
from payload_plugins.guards.matching.syntax import classes_in

CONTEXT_CHARS = 2  # how far back a rule's `starts` may look
STUCK = -1
_SHARE_OF_CACHE = 1 / 8


class Openings(LazyDfa):
    """A state's `mark` is the length of the longest match that has begun, or `STUCK` once one ends or grows too long.

    Its key has the last characters, and the length and positions of each match that has begun. Of characters that no
    rule tells apart, one stands for all. `starts` has each rule's condition, if any.
    """

    def __init__(self, positions: Positions, starts: Sequence[re.Pattern[str] | None], longest: int) -> None:
        super().__init__(_SHARE_OF_CACHE)
        self._positions = positions
        self._starts = list(zip(starts, positions.of_pattern, strict=True))
        self._longest = longest
        self._classes = {chars for condition in set(starts) if condition for chars in classes_in(condition)}
        self._alike: dict[tuple[int, str], str] = {}
        self._contexts: dict[tuple[int, ...], str] = {}
        self._stuck = self.permanent_state(None)
        self._stuck.mark = STUCK

    def after(self, text: str, held: int) -> State:
        """The state at the end of a text, in which no match begins before the last `held` characters."""
        if held > self._longest:
            return self._stuck
        start = len(text) - held
        context = "".join(map(self._as_context, text[max(start - CONTEXT_CHARS, 0) : start]))
        return reduce(step, text[start:], self.state((context, ())))

    def transition(self, state: State, character: str) -> State:
        if state.key is None:
            return state
        (context, begun), (accepting, traits) = state.key, self._positions.describe(character)
        remembered = self._as_context(character)
        alike = self._alike.setdefault((accepting, remembered), character)
        if alike != character:
            return state[alike]
        links = self._positions.links(self._positions.describe(context[-1])[1], traits)
        if any(positions & links.last for _, positions in begun):
            return self._stuck
        text = context + character
        allowed = sum(own for condition, own in self._starts if not condition or condition.match(text, len(context)))
        reached = [*((length, links.after(positions)) for length, positions in begun), (0, links.first & allowed)]
        going_on = []
        for length, positions in reached:
            if positions := positions & accepting:
                going_on.append((length + 1, positions))
                accepting &= ~positions  # a later match that has got to the same place would end with this one
        held = going_on[0][0] if going_on else 0
        if held > self._longest:
            return self._stuck
        key = (context + remembered)[-CONTEXT_CHARS if self._classes else -1 :], tuple(going_on)
        return self.state(key, held, sum(100 + positions.bit_length() // 7 for _, positions in going_on))

    def _as_context(self, character: str) -> str:
        _, traits = self._positions.describe(character)
        return self._contexts.setdefault((traits, *(bool(one.matches(character)) for one in self._classes)), character)

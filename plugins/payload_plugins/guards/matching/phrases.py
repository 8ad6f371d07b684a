"""Finds any of many phrases, whatever their case, compatibility form or spacing.

A state of the automaton is the end of the text that could still become a phrase. So its length is what a stream
must hold back, and folding always sees a letter together with its marks, wherever the text was cut.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from unicodedata import combining, normalize

from payload_plugins.guards.matching.decoding import QUOTE
from payload_plugins.guards.matching.lazy_dfa import LazyDfa, State

MAX_PADDING_CHARS = 64  # invisible characters, repeated spaces and stray marks within one match
# Unicode's default ignorable code points.
_INVISIBLE = re.compile(
    "[\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164"
    "\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
_SPACES = re.compile(r"\s+")
# Phones and models write these where a keyboard has ' " and -.
_TYPED = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2010\u2012\u2013\u2014\u2212", "-")
)


def fold(text: str) -> str:
    """Unicode's compatibility caseless form, decomposed, with plain punctuation and no invisibles or extra spaces."""
    if text.isascii():
        text = text.lower()
        if text.isprintable() and "  " not in text:
            return text
    else:
        text = normalize("NFD", _INVISIBLE.sub("", text)).casefold()
        text = normalize("NFKD", normalize("NFKD", text).casefold()).translate(_TYPED)
    return _SPACES.sub(" ", text)


@lru_cache(4096)
def _folded_length(character: str) -> int:
    return len(fold(character))


class Phrases(LazyDfa):
    """A state's `mark` is 0, or one more than the index of the phrase that was found."""

    def __init__(self, phrases: Sequence[str]) -> None:
        super().__init__()
        folded = [fold(phrase) for phrase in phrases]
        self._sorted = sorted(folded)
        # Whole phrases are compared composed: "cafe" is not in "café", nor "하" in "한".
        self._marks = {normalize("NFC", phrase): index + 1 for index, phrase in enumerate(folded)}
        self._lengths = sorted({len(phrase) for phrase in self._marks})
        self.reach = max(map(len, folded)) + MAX_PADDING_CHARS + 1  # a state depends on no more of a text
        self.start = self.permanent_state("")

    def mark_at_end(self, state: State) -> int:
        """The mark if the text ends here. Until then, an accent could still change a phrase's last letter."""
        return state.mark or self._phrase_ending(normalize("NFC", fold(state.key)))

    def transition(self, state: State, character: str) -> State:
        if state.mark:
            return state
        usual = " " if character.isspace() else character.lower() if character.isascii() else character
        usual = '"' if character == QUOTE else usual
        if usual != character:
            return state[usual]
        text = state.key + character
        if mark := self._phrase_settled(state.key, text):
            return self.state(mark, mark)
        while text and not self._could_become_phrase(text):
            text = text[1:]
        return self.state(text, key_bytes=len(text))

    def _phrase_settled(self, before: str, after: str) -> int:
        old, new = normalize("NFC", fold(before)), normalize("NFC", fold(after))
        for end in (len(old),) if new == old else range(len(old), len(new)):
            if mark := self._phrase_ending(new[:end]):
                return mark
        return 0

    def _phrase_ending(self, composed: str) -> int:
        for length in self._lengths:
            if length > len(composed):
                break
            if mark := self._marks.get(composed[-length:]):
                return mark
        return 0

    def _could_become_phrase(self, text: str) -> bool:
        folded = stem = fold(text)
        if not folded.isascii():
            while stem and combining(stem[-1]):  # a later mark may be sorted in front of these
                stem = stem[:-1]
            stem = stem or folded
        if len(text) > len(stem) + MAX_PADDING_CHARS:
            return False
        # A phrase may start inside a character that folds to several, such as a ligature.
        for offset in range(min(_folded_length(text[0]), len(stem))):
            start = stem[offset:]
            index = bisect_left(self._sorted, start)
            if index < len(self._sorted) and self._sorted[index].startswith(start):
                return True
        return False

"""A request's texts turn by turn. All guards share one reading, and none reads a turn that it remembers."""

from collections.abc import Callable, Sequence
from functools import partial
from hashlib import sha256
from typing import Self, cast

from payload_plugins.common.askers import asker_of
from payload_processor import CycleState, InferenceRequest, Text, dump_json
from payload_processor.internal import (
    Recollection,
    Run,
    WireDialect,
    guarded_texts,
    history_of,
    is_new,
    is_untouched,
    is_worth_recognising,
    notes_on,
    skim,
)

_GROUPED_TURNS = 64  # of a long stretch without rounds, where a key for each would cost more than it saves
_Place = Run | str
Reading = list[tuple[Text, str]]  # each text with its value


class Turns:
    """Serves one call of a hook. A run of earlier turns counts as one turn, and so do the instructions and the tools.

    Whatever has the same key has the same texts, and was sent by the same client. A turn without one is always read.
    """

    __slots__ = ("_places", "_read", "keys", "texts")

    def __init__(
        self,
        keys: list[bytes | None],
        texts: Callable[[int], list[Text]],
        read: dict[int, Reading],
        places: Sequence[_Place] = ("",),
    ) -> None:
        self._places = places
        self.keys = keys
        self.texts = texts  # of one turn, for editing
        self._read = read

    @classmethod
    def single(cls, texts: list[Text]) -> Self:
        return cls([None], lambda _: texts, {})

    @classmethod
    def of(cls, state: CycleState, memory: Recollection) -> Self:
        request = state.request
        notes = notes_on(request)
        if not is_worth_recognising(request):
            read = notes.setdefault(Turns, {})
            return cls([None], partial(_texts_of, request, [None], read), read)
        if Turns in notes:
            are_new, keys, read = notes[Turns]
            places = _places_in(request, are_new=are_new)
        else:
            request.check_keys()
            scope = sha256(ascii((asker_of(state), state.user, request.dialect.endpoint)).encode()).digest()
            turns = skim(request).get(cast(WireDialect, request.dialect).turns_field)
            places = _places_in(request, are_new=(are_new := type(turns) is list and is_new(memory, scope, turns)))
            keys, read = _keys_of(request, places, scope, are_new=are_new), {}
            notes[Turns] = are_new, keys, read
        return cls(keys, partial(_texts_of, request, places, read), read, places)

    def run_at(self, turn: int) -> Run | None:
        return place if isinstance(place := self._places[turn], Run) else None

    def read(self, turn: int) -> Reading:
        """Not for editing: since another guard read it, a plugin may have put equal objects in the place of these."""
        if (reading := self._read.get(turn)) is None:
            reading = self._read[turn] = [(text, text.value) for text in self.texts(turn)]
        return reading


def _texts_of(
    request: InferenceRequest, places: Sequence[_Place | None], read: dict[int, Reading], turn: int
) -> list[Text]:
    if turn in read and is_untouched(request):
        return [text for text, _ in read[turn]]
    return guarded_texts(request, places[turn])


def _places_in(request: InferenceRequest, *, are_new: bool) -> list[_Place]:
    dialect, body = cast(WireDialect, request.dialect), skim(request)
    places: list[_Place] = []
    for name in dialect.prompt_fields(body):
        turns = body[name] if name == dialect.turns_field and not are_new else None
        if type(turns) is list and {dict, Run}.issuperset(map(type, turns)):
            runs, rest = history_of(request)
            places += runs
            grouped = len(rest) - len(rest) % _GROUPED_TURNS
            places += [Run(None, rest[at : at + _GROUPED_TURNS]) for at in range(0, grouped, _GROUPED_TURNS)]
            places += [Run(None, [turn]) for turn in rest[grouped:]]
        else:
            places.append(name)
    return [*places, ""]


def _keys_of(request: InferenceRequest, places: list[_Place], scope: bytes, *, are_new: bool) -> list[bytes | None]:
    body, keys = skim(request), list[bytes | None]()
    unkeyed = ("", cast(WireDialect, request.dialect).turns_field if are_new else "")
    for place in places:
        if isinstance(place, Run):
            keys.append(scope + place.saved.digest)
        else:
            keys.append(None if place in unkeyed else scope + place.encode() + sha256(dump_json(body[place])).digest())
    return keys

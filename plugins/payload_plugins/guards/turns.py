"""A request's texts turn by turn. All guards share one reading, and none reads a turn that it remembers."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Self, cast

from payload_plugins.common.askers import asker_of
from payload_processor import CycleState, InferenceRequest, Text, dump_json
from payload_processor.internal import (
    Run,
    WireDialect,
    guarded_texts,
    history_of,
    is_worth_recognising,
    notes_on,
    skim,
)

_Place = Run | str | None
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
        places: Sequence[_Place] = (None,),
    ) -> None:
        self._places = places
        self.keys = keys
        self.texts = texts  # of one turn, found anew, as they must be for an edit
        self._read = read

    @classmethod
    def single(cls, texts: list[Text]) -> Self:
        return cls([None], lambda _: texts, {})

    @classmethod
    def of(cls, state: CycleState) -> Self:
        request = state.request
        notes, places = notes_on(request), _places_in(request)
        if Turns not in notes:
            notes[Turns] = _keys_of(state, places), {}
        keys, read = notes[Turns]
        return cls(keys, lambda turn: guarded_texts(request, places[turn]), read, places)

    def run_at(self, turn: int) -> Run | None:
        return place if isinstance(place := self._places[turn], Run) else None

    def read(self, turn: int) -> Reading:
        """Not for editing: since another guard read it, a plugin may have put equal objects in the place of these."""
        if (reading := self._read.get(turn)) is None:
            reading = self._read[turn] = [(text, text.value) for text in self.texts(turn)]
        return reading


def _places_in(request: InferenceRequest) -> list[_Place]:
    if not is_worth_recognising(request):
        return [None]
    dialect, body = cast(WireDialect, request.dialect), skim(request)
    places: list[_Place] = []
    for name in dialect.prompt_fields(body):
        if name == dialect.turns_field and type(body[name]) is list and {dict, Run}.issuperset(map(type, body[name])):
            runs, rest = history_of(request)
            places += runs
            places += [Run(None, [turn]) for turn in rest]
        else:
            places.append(name)
    return [*places, ""]


def _keys_of(state: CycleState, places: list[_Place]) -> list[bytes | None]:
    if len(places) == 1 and places[0] is None:
        return [None]
    request = state.request
    request.check_keys()
    body, scope = (
        skim(request),
        sha256(ascii((asker_of(state), state.user, request.dialect.endpoint)).encode()).digest(),
    )
    keys: list[bytes | None] = []
    for place in places:
        if isinstance(place, Run):
            keys.append(scope + place.saved.digest)
        else:
            keys.append(scope + place.encode() + sha256(dump_json(body[place])).digest() if place else None)
    return keys

"""Dividing a conversation into runs of whole rounds, which stay the same as it grows."""

from hashlib import sha256
from typing import Any, NamedTuple, cast

from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.api.encoding.runs import Run
from payload_processor.api.messages.message import folded_field, notes_on, skim
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.dialects.common.base import WireDialect
from payload_processor.pipeline.capacity.recollection import Recollection

LEAST_BYTES = 16 * 1024  # a smaller request is read as quickly as it is recognised
MOST_BYTES = 8 * 1024 * 1024  # a larger one is mostly pictures, and saving it would hold other requests up
RUN_TURNS = 12  # at least. Each run costs a lookup in each plugin, and the turns after the last run are read.
# The opening and the first round are runs of their own, as they often have what no later turn repeats.
_SHORT_RUNS = 2
SAMPLED_TURN = 16  # well after the opening, which conversations may share and clients may vary
_OPEN_ROUNDS = 2  # at the end, where clients and we put markers for caching


class History(NamedTuple):
    runs: list[Run]
    rest: list[Any]  # the turns after them


def is_of_a_size_to_recognise(raw: bytes) -> bool:
    return LEAST_BYTES <= len(raw) <= MOST_BYTES


def is_worth_recognising(request: InferenceRequest) -> bool:
    dialect = request.dialect
    return is_of_a_size_to_recognise(request.raw) and isinstance(dialect, WireDialect) and bool(dialect.turns_field)


def is_new(memory: Recollection, scope: bytes, turns: list[Any]) -> bool:
    """Whether a long conversation comes for the first time. One turn shows that, so the others need no digest."""
    if len(turns) <= SAMPLED_TURN or type(turns[0]) is Run:
        return False
    sample = sha256(scope + dump_json(turns[SAMPLED_TURN])).digest()
    if was_unseen := memory.get(sample) is None:
        memory.put(sample, True)
    return was_unseen


def history_of(request: InferenceRequest) -> History:
    """Of the body as it stands, which must have a list in its dialect's `turns_field`. All plugins share it."""
    notes, dialect = notes_on(request), cast(WireDialect, request.dialect)
    turns = skim(request)[dialect.turns_field]
    if (history := notes.get(History)) is None:
        history = notes[History] = divide(dialect, turns)
    elif not folded_field(request):  # a plugin may since have put equal objects in the place of these
        at, runs = 0, []
        for run in history.runs:
            runs.append(run.with_equal(turns[at : (at := at + len(run.turns))]))
        history = notes[History] = History(runs, turns[at:])
    return history


def divide(dialect: WireDialect, turns: list[Any]) -> History:
    """`turns` may begin with runs."""
    runs = [turn for turn in turns if type(turn) is Run] if turns and type(turns[0]) is Run else []
    at, end = len(runs), len(turns)
    if end - at > (RUN_TURNS if at >= _SHORT_RUNS else 1):
        for _ in range(_OPEN_ROUNDS):
            end = _round_among(dialect, turns, range(end - 1, at, -1))
        while stop := _round_among(dialect, turns, range(at + (RUN_TURNS if len(runs) >= _SHORT_RUNS else 1), end + 1)):
            runs.append(Run(turns=turns[at:stop]))
            at = stop
    return History(runs, turns[at:])


def _round_among(dialect: WireDialect, turns: list[Any], places: range) -> int:
    """The first of these places at which a round begins, or 0."""
    for at in places:
        if dialect.begins_round(turns, at):
            return at
    return 0

"""One request's conversation, as far as it is known from the same client's earlier requests."""

from dataclasses import dataclass
from hashlib import sha256
from itertools import repeat
from typing import Any, NamedTuple

from payload_plugins.translate.draft import Draft, Write
from payload_plugins.translate.formats.rounds import Rounds
from payload_plugins.translate.neutral import ChatRequest, Json
from payload_plugins.translate.recall.drafts import Gapped, call_ids, effects, manner, stands_apart
from payload_processor import Reject, dump_json
from payload_processor.internal import History, Recollection, Run, SavedRun, WireDialect, compact_turns

_MOST_KEPT_TURNS = 128  # that are not inert, and go through every trial
_MOST_TRIALS = 24  # in one request
_MOST_RETRIED_BYTES = 1024 * 1024  # in one request, of the tools and the kept turns, which each trial writes anew
_BYTES_OF_ID = 150
_BYTES_OF_RUN = 1000


@dataclass(frozen=True, slots=True)
class _Inert:
    written: SavedRun | None  # None if it is as given
    ids: frozenset[str]
    manner: tuple[Any, ...]  # in which it was written
    gap: bytes  # as a gap is written in that manner
    had_reasoning: bool  # in it, or in a turn before


# What else a run may turn out to be: one that is translated every time, or one after which there can be no gaps.
_ACTIVE, _DEAD_END = object(), object()


class _Trial(NamedTuple):
    written: list[Json]  # for the run that was tried
    effects: tuple[Any, ...]
    manner: tuple[Any, ...]
    gap: bytes
    ids: tuple[list[str], list[str]]
    had_reasoning: bool


class Conversation:
    """Serves one request on one backend. `scope` names who asks, and all that `write` depends on beside the body."""

    def __init__(
        self,
        body: Json,
        history: History,
        dialect: WireDialect,
        rounds: Rounds,
        write: Write,
        memory: Recollection,
        scope: bytes,
    ) -> None:
        self._body = body
        self._runs, self._rest = history
        self._dialect, self._field = dialect, dialect.turns_field
        self._gap = rounds.gap
        self._write = write
        self._memory = memory
        self._at = 1  # the first run that is not known
        self._kept = [*self._runs[0].turns]  # the turns before it, with gaps
        self._skipped: list[list[tuple[Run, _Inert]]] = []  # in each gap
        opening = dump_json(rounds.steady({**body, self._field: self._kept}))
        self._key = sha256(scope + opening).digest()  # stands for all that is known
        self._kept_bytes = len(opening)

    def draft(self) -> Draft | None:
        """What `write` gives for the whole body, in which runs may stand for turns. None if there is no quick way."""
        if not self._ends_round(self._kept):
            return None
        if slot := self._recall():
            self._learn(slot)
        return self._with_gaps() if self._key and self._skipped else None

    def _begins_round(self, turns: list[Any]) -> bool:
        return self._dialect.begins_round([self._gap[1], *turns], 1)

    def _ends_round(self, turns: list[Any]) -> bool:
        return self._dialect.begins_round([turns[-1], self._gap[0]], 1)

    def _recall(self) -> bytes | None:
        """Follows the known runs. Returns the key under which the next one can be remembered."""
        for run in self._runs[self._at :]:
            slot = sha256(self._key + run.saved.digest).digest()
            if (known := self._memory.get(slot)) is None:
                return slot
            if known is _DEAD_END:
                self._key = b""
                break
            if known is _ACTIVE:
                self._kept += run.turns
                self._kept_bytes += len(run.saved.compact)
            elif self._kept[-1] is self._gap[-1]:
                self._skipped[-1].append((run, known))
            else:
                self._kept += self._gap
                self._skipped.append([(run, known)])
            self._at, self._key = self._at + 1, slot
        return None

    def _learn(self, slot: bytes) -> None:
        """Only runs that come a second time are tried, so a request that is never repeated pays nothing."""
        # Conversations may share their first rounds, and the second run after the known ones tells them apart.
        sighting = slot + b"".join(run.saved.digest for run in self._runs[self._at + 1 : self._at + 2] if self._at < 2)
        if self._memory.get((sighting,)) is None:
            self._memory.put((sighting,), True)
            return
        without, kept, retried_bytes = None, 0, 0
        for _ in range(_MOST_TRIALS):
            if len(self._kept) > _MOST_KEPT_TURNS or retried_bytes > _MOST_RETRIED_BYTES:
                break
            retried_bytes += self._kept_bytes
            if kept != len(self._kept):
                without, kept = self._try([]), len(self._kept)
            self._remember(slot, self._judged(self._runs[self._at], without) if without else _DEAD_END)
            if (following := self._recall()) in (None, slot):
                break
            slot = following

    def _judged(self, run: Run, without: _Trial) -> object:
        turns = run.turns
        if not (self._begins_round(turns) and self._ends_round(turns) and (trial := self._try(turns))):
            return _DEAD_END
        if (trial.effects, trial.manner) != (without.effects, without.manner):
            return _ACTIVE
        ids = frozenset(id for all, known in zip(trial.ids, without.ids, strict=True) for id in all[len(known) :])
        earlier = [inert for gap in self._skipped for _, inert in gap]
        others = (*without.ids, *(inert.ids for inert in earlier))
        if not all(map(ids.isdisjoint, others)) or (earlier and earlier[-1].manner != trial.manner):
            return _DEAD_END
        written = compact_turns(trial.written)
        saved = None if written == run.saved.compact else SavedRun(written)
        return _Inert(saved, ids, trial.manner, trial.gap, trial.had_reasoning)

    def _try(self, turns: list[Any]) -> _Trial | None:
        """Takes the general path with what is known and these turns. Markers for caching fall on the last two gaps."""
        gap = self._gap
        try:
            draft = self._write({**self._body, self._field: [*self._kept, *gap, *turns, *gap * 3]}, is_trial=True)
        except Reject:
            return None
        request, gapped = draft.request, Gapped.of(draft)
        if not (isinstance(request, ChatRequest) and gapped and stands_apart(request)):
            return None
        if len(gapped.gaps) != len(self._skipped) + 4 or len(set(gapped.gaps[:-2])) > 1 or any(gapped.pieces[-3:]):
            return None
        found, ids = effects(draft, request, gapped), call_ids(request)
        return _Trial(gapped.pieces[-4], found, manner(draft, request), gapped.gaps[0], ids, request.had_reasoning)

    def _remember(self, slot: bytes, outcome: object) -> None:
        size = _BYTES_OF_RUN
        if isinstance(outcome, _Inert):
            size += len(outcome.ids) * _BYTES_OF_ID + (len(outcome.written.compact) if outcome.written else 0)
        self._memory.put(slot, outcome, size)
        if self._memory.get(slot) is None:  # it is too large
            self._memory.put(slot, _DEAD_END, _BYTES_OF_RUN)

    def _with_gaps(self) -> Draft | None:
        """None if the new turns reach back into a gap."""
        new = [turn for run in self._runs[self._at :] for turn in run.turns] + self._rest
        if not self._begins_round(new):
            return None
        try:
            draft = self._write({**self._body, self._field: (given := self._kept + new)})
        except Reject:
            return None  # its message would count the turns wrongly
        request, body = draft.request, draft.call.body
        if isinstance(request, ChatRequest):
            if request.messages and not self._is_apart(draft, request):
                return None
            request.had_reasoning |= any(inert.had_reasoning for gap in self._skipped for _, inert in gap)
        if draft.keeps_turns:
            body[self._field] = self._body[self._field]
            return draft
        gapped = Gapped.of(draft)
        if gapped is None or gapped.gaps != [gap[0][1].gap for gap in self._skipped]:
            return None
        if len(gapped.pieces[-1]) < 2:  # the marker for caching before the latest reply belongs within the gap
            return None
        assert isinstance(request, ChatRequest)
        is_as_given = request.passes_through and body[gapped.field] == given
        turns: list[Any] = gapped.pieces[0]
        for gap, after in zip(self._skipped, gapped.pieces[1:], strict=True):
            turns += [Run(inert.written) if inert.written else run for run, inert in gap]
            turns += after
            is_as_given = is_as_given and not any(inert.written for _, inert in gap)
        body[gapped.field] = self._body[self._field] if is_as_given else turns
        return draft

    def _is_apart(self, draft: Draft, request: ChatRequest) -> bool:
        if not stands_apart(request) or self._skipped[-1][-1][1].manner != manner(draft, request):
            return False
        ids = {id for some in call_ids(request) for id in some}
        return all(map(frozenset.isdisjoint, [inert.ids for gap in self._skipped for _, inert in gap], repeat(ids)))

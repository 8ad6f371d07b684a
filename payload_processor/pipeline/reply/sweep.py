"""Shows guards the leftovers of a reply, and edits them in place, before the reply is read as events.

A frame is never cut up here. If a guard holds back the end of a fragment, the frame waits whole, so that it leaves as
the bytes that came unless something matched.
"""

import asyncio
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from payload_processor.api.content.dialect import Text
from payload_processor.api.content.events import Delta, Event, PartEnded, ReasoningDelta, ToolCallDelta
from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.jsoncodec import dump_json, load_json, repeats_a_key
from payload_processor.api.errors import Reject
from payload_processor.api.limits import Limits
from payload_processor.decoding.accumulator import StateBudget
from payload_processor.decoding.delta_frame import DeltaFrame
from payload_processor.decoding.errors import StreamError
from payload_processor.dialects.chat.shapes import DONE
from payload_processor.dialects.common.leftovers import Leftover, LeftoverFinder
from payload_processor.dialects.common.open_frame import OpenFrame, is_bare
from payload_processor.dialects.common.side_texts import SideTextDelta
from payload_processor.dialects.common.texts import texts_in
from payload_processor.pipeline.calling.hook_caller import HookCaller
from payload_processor.pipeline.calling.misuse import events_problem
from payload_processor.pipeline.calling.served import ServedResponse
from payload_processor.pipeline.chain.plugin import HookMisuse, Step
from payload_processor.pipeline.reply.echoes import Echoes

_FIRST_PART = -(1 << 40)  # below the parts of any normaliser's side texts
_TEXTS_PER_TURN = 64  # then other requests get the event loop
_MAX_REMEMBERED_CHARS = 1 << 18
_REMEMBERING_CHARS = 64  # what an entry costs beside its text


@dataclass(slots=True, eq=False)
class _Waiting:
    frame: OpenFrame
    fragments: int = 0  # that guards have not let through yet


@dataclass(slots=True, eq=False)
class _Lane:
    """One text that arrives in fragments."""

    kind: type[Delta]
    grows: bool
    part: int = 0  # while guards have it open
    # The fragments that wait. One without a place has been sent, and was shown again for what may continue it.
    pending: deque[tuple[str, Text | None, _Waiting | None]] = field(default_factory=deque)
    released: str = ""  # by guards, and not yet given to a fragment
    edited: bool = False  # `released` no longer lines up with the fragments
    undecided: str = ""  # the end that guards still held when the lane was last closed
    seen: str = ""  # if it grows: all that came, and all that left
    sent: str = ""

    def settle(self, *, closing: bool) -> None:
        """Gives what guards have released to the fragments that wait for it."""
        while self.pending:
            fragment, text, waiting = self.pending[0]
            is_last = len(self.pending) == 1
            if not self.edited and self.released.startswith(fragment) and not (closing and is_last):
                share = fragment
            elif not (closing or self.edited) and fragment.startswith(self.released):
                return
            else:
                self.edited = True
                if is_last and not closing:
                    return  # it takes whatever guards still hold
                share = self.released if text else ""
            self.pending.popleft()
            self.released = self.released[len(share) :]
            if text and waiting:
                self.sent = self.sent + share if self.grows else share
                waiting.frame.edit(text, self.sent)
                waiting.fragments -= 1


class Sweep:
    """Serves one reply. `steps` are the event hooks of the plugins that declare `reads_all_text`."""

    def __init__(
        self,
        hooks: HookCaller,
        response: ServedResponse,
        steps: Sequence[Step],
        finder: LeftoverFinder,
        limits: Limits,
        echoes: Echoes | None = None,
    ) -> None:
        self._echoes = echoes
        self._hooks = hooks
        self._response = response
        self._steps = steps
        self._edits = not all(step.plugin.declares("observes_only") for step in steps)
        self._finder = finder
        self._budget = StateBudget(limits)
        self._part = _FIRST_PART
        self._lanes: dict[Hashable, _Lane] = {}
        self._open: list[_Lane] = []
        self._queue: list[_Waiting] = []
        # Backends repeat their own fields in every chunk.
        self._results: dict[tuple[type[Delta], str], str] = {}
        self._remembered = 0

    def passes(self, frame: Frame) -> bool:
        """Whether a frame needs no `feed`, as nearly all do."""
        if self._open:
            return False
        if (type(frame) is DeltaFrame and frame.mould.is_ours) or frame.raw == DONE.raw:
            return True
        try:
            body = frame.json
        except ValueError:
            return False
        return type(body) is dict and self._finder.is_plain(body) and is_bare(frame, body)

    async def feed(self, frame: Frame) -> list[Frame]:
        """The frames that may be read now, in their order."""
        waiting = _Waiting(opened := OpenFrame(frame, may_edit=self._edits))
        earlier, continued = self._open, []
        for text, name, grows in _listed(opened.leftovers(self._finder)):
            if name is None:
                opened.edit(text, await self._checked(text))
            else:
                continued.append(await self._continue(name, text, grows, waiting))
        if frame.payload is None:  # a comment keeps the connection alive, so it must not wait
            return [opened.closed()]
        self._open = list(dict.fromkeys(continued))
        # Any other frame closes a lane, or a field that comes once would hold up the rest of the stream.
        for lane in earlier:
            if lane not in continued:
                await self._close(lane)
        self._budget.add(len(frame.raw), 1)
        self._queue.append(waiting)
        return self._ready()

    async def end(self) -> list[Frame]:
        lanes, self._open = self._open, []
        for lane in lanes:
            await self._close(lane)
        return self._ready()

    async def whole_reply(self) -> None:
        """For a reply that was not streamed, in place of all the above."""
        response = self._response
        raw, body = response.raw, response.body
        if self._edits and repeats_a_key(raw, body):
            response.raw = dump_json(body)  # without the earlier value, which nobody has read
        for text, _, _ in _listed(self._finder.in_reply(response.body)):
            OpenFrame.assign(text, await self._checked(text))

    async def error_reply(self) -> None:
        """For a reply with an error status, which may quote the prompt or what the model wrote."""
        response = self._response
        try:
            holder, is_json = [load_json(response.raw)], True
        except ValueError:
            holder, is_json = [response.raw.decode(errors="replace")], False
        is_edited = is_json and self._edits and repeats_a_key(response.raw, holder[0])
        for text, _, _ in _listed(map(Leftover, texts_in(holder, 0, "assistant"))):
            is_edited = OpenFrame.assign(text, await self._checked(text)) or is_edited
        if is_edited:
            response.raw = dump_json(holder[0]) if is_json else holder[0].encode()

    async def error_event(self, error: Reject) -> None:
        """For an error that a provider reported under a 200. Its words are replaced if a guard refuses them."""
        try:
            error.message = await self._checked(Text([error.message], 0, "assistant"))
        except Reject as refusal:
            error.message, error.code = refusal.message, refusal.code

    def _ready(self) -> list[Frame]:
        ready = [waiting.frame for waiting in takewhile(lambda waiting: not waiting.fragments, self._queue)]
        del self._queue[: len(ready)]
        self._budget.add(-sum(len(opened.original.raw) for opened in ready), -len(ready))
        return [opened.closed() for opened in ready]

    async def _checked(self, text: Text) -> str:
        """What guards let through of a whole text."""
        key = kind, value = _kind_of(text), text.value
        result = self._results.get(key)
        if result is None:
            if (echoes := self._echoes) and (echo := echoes.key_of(kind, value)) and echoes.has_passed(echo):
                return value
            self._part -= 1
            if self._part % _TEXTS_PER_TURN == 0:
                await asyncio.sleep(0)
            result = await self._show([kind(value, self._part), PartEnded(kind, self._part)], self._part)
            if echoes and echo and result == value:
                echoes.note_passed(echo)
            if self._remembered > _MAX_REMEMBERED_CHARS:
                self._results, self._remembered = {}, 0
            if len(value) <= _MAX_REMEMBERED_CHARS:
                self._results[key] = result
                self._remembered += len(value) + _REMEMBERING_CHARS
        return result

    async def _continue(self, name: Hashable, text: Text, grows: bool, waiting: _Waiting) -> _Lane:
        lane, fragment = self._lanes.get(name), text.value
        if lane is None:
            self._budget.add(len(str(name)), 1)
            lane = self._lanes[name] = _Lane(_kind_of(text), grows)
        if lane.grows:
            self._budget.add(len(fragment) - len(lane.seen))
            if not fragment.startswith(lane.seen):
                await self._close(lane)
                lane.seen = lane.sent = lane.undecided = ""
            lane.seen, fragment = fragment, fragment[len(lane.seen) :]
        again = ""
        if not lane.part:
            lane.part = self._part = self._part - 1
            if again := lane.undecided:
                lane.pending.append((again, None, None))
        lane.pending.append((fragment, text, waiting))
        waiting.fragments += 1
        if again or fragment:
            lane.released += await self._show([lane.kind(again + fragment, lane.part)], lane.part)
        lane.settle(closing=False)
        return lane

    async def _close(self, lane: _Lane) -> None:
        if lane.part:
            held = "".join(fragment for fragment, _, _ in lane.pending)[len(lane.released) :]
            rest = await self._show([PartEnded(lane.kind, lane.part)], lane.part)
            lane.undecided = rest if lane.edited or rest == held else ""
            lane.released += rest
            lane.settle(closing=True)
            lane.part, lane.edited, lane.released = 0, False, ""

    async def _show(self, events: list[Event], part: int) -> str:
        """Passes events through the guards, and gives the text that comes out."""
        for step in self._steps:
            kept: list[Event] = []
            for event in events:
                result = await self._hooks.call(step, self._response, event)
                if result is not None and (problem := events_problem(event, result, observes_only=not self._edits)):
                    raise self._hooks.failed(step, HookMisuse(problem))
                kept += [event] if result is None else result
            events = kept
        return "".join(event.text for event in events if isinstance(event, Delta) and event.part == part)


def _kind_of(text: Text) -> type[Delta]:
    return ToolCallDelta if text.is_json else ReasoningDelta if text.kind == "reasoning" else SideTextDelta


def _listed(leftovers: Iterable[Leftover]) -> list[Leftover]:
    try:
        return list(leftovers)
    except RecursionError:
        raise StreamError.protocol("it is nested too deeply") from None

"""Event hooks over the frames of one reply, which are decoded once however many plugins listen."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any

from payload_processor.api.content.events import Completed, Delta, Event, Failed, PartEnded
from payload_processor.api.content.frames import Frame
from payload_processor.api.contracts.following import MAX_FOLLOWED_CHARS
from payload_processor.api.errors import Answer, Reject
from payload_processor.api.limits import Limits
from payload_processor.decoding.delta_frame import NUMBER_FIELD, DeltaFrame, Mould
from payload_processor.decoding.errors import StreamError, Violation
from payload_processor.decoding.framing import FrameDecoder
from payload_processor.decoding.stencil import Stencil, is_only_text
from payload_processor.dialects.common.edits import DeltaRewriter
from payload_processor.dialects.common.held_text import say_the_same
from payload_processor.dialects.common.leftovers import Copies, NoLeftovers
from payload_processor.dialects.common.named_events import event_of
from payload_processor.dialects.common.side_texts import SweptTextDelta
from payload_processor.pipeline.calling.hook_caller import Follower, Pending
from payload_processor.pipeline.calling.misuse import events_problem, keeps_event
from payload_processor.pipeline.calling.served import ServedResponse
from payload_processor.pipeline.chain.plugin import HookMisuse, Step
from payload_processor.pipeline.exchange.exchange import Exchange
from payload_processor.pipeline.reply.echoes import Echoes
from payload_processor.pipeline.reply.sweep import Sweep
from payload_processor.pipeline.reply.unwritten import UnwrittenReply


class EventStage:
    """Every hook gets exactly one terminal event.

    If `tolerant`, the hooks only watch, so a frame that cannot be read passes as it is. `framing` is what cuts the
    frames, if they are the backend's.
    """

    def __init__(
        self,
        exchange: Exchange,
        response: ServedResponse,
        steps: Sequence[Step],
        limits: Limits,
        *,
        tolerant: bool,
        framing: FrameDecoder | None = None,
    ) -> None:
        self._hooks = exchange.hooks
        self._omissible_end = exchange.dialect.omissible_end
        self._response = response
        self._steps = steps
        self._limits = limits
        self._waiting = list(steps)  # for their terminal event
        self.tolerant = tolerant
        self.only_observes = all(step.plugin.declares("observes_only") for step in steps)
        self.normaliser = exchange.dialect.normaliser(_requested_model(exchange), limits)
        response.follow_billing(self.normaliser.billing)
        self._guards = [step for step in steps if step.plugin.declares("reads_all_text")]
        finder = exchange.dialect.leftover_finder() if self._guards else None
        self._sweep = (
            Sweep(exchange.hooks, response, self._guards, finder, limits, Echoes(exchange, self._guards))
            if finder
            else None
        )
        self.copies = Copies(are_guarded=self._sweep is not None)
        self._rewriter = exchange.dialect.rewriter(
            limits, observed=self.only_observes, hide_usage=exchange.hide_usage, copies=self.copies
        )
        self._delta_rewriter = self._rewriter if isinstance(self._rewriter, DeltaRewriter) else None
        self._ready: list[Frame] = []  # of the frames that waited in the sweep
        self._whole: UnwrittenReply | None = None
        self.stencil = Stencil.of(self.normaliser, framing)
        self.can_relay = all(step.follows for step in steps)
        self._followed: Mould | None = None  # of the stencil's run, once its hooks follow it
        self._followers: list[Follower] = []
        self._writes_text_only = False  # in this run, an edit is known to change nothing else in a frame
        self.edited = False
        self.completed = False
        self.tolerated: StreamError | None = None  # what went wrong on the backend's side, though it passed

    async def begin_whole_reply(self) -> None:
        """For a reply that was not streamed: call this before it is turned into frames."""
        sweep, self._sweep, self.stencil = self._sweep, None, None
        self._rewriter = self._whole = UnwrittenReply(self._rewriter, self.copies)
        if sweep:
            await sweep.whole_reply()

    def changed_whole_reply(self) -> list[Frame] | None:
        """Its new frames, if hooks did more to it than hold text back for a while."""
        return self._whole.if_changed() if self.edited and self._whole else None

    def relay(self, frame: DeltaFrame) -> list[Frame] | None:
        """`process`, if the frame continues the last one's delta and its hooks follow it. Only if it `can_relay`."""
        if (stencil := self.stencil) is None or len(text := frame.text) > MAX_FOLLOWED_CHARS:
            return None
        if frame.mould is not self._followed and not self._begin_following(stencil, frame):
            return None
        if stencil.tells:
            stencil.skip(text)
        edited = self.follow(text)
        return [frame] if self.only_observes else self._rewrite_text(stencil, frame, edited)

    def follow(self, text: str) -> str | None:
        """Shows the hooks more of the run that `relay` last took. Gives what they let through, if they edited it."""
        edited = None
        for step, follow, seconds in self._followers:
            try:
                if seconds is None:
                    follow(text)
                    continue
                started = perf_counter()
                kept = follow(text)
                seconds.observe(perf_counter() - started)
            except Exception as error:
                raise self._hooks.blamed(step, error) from None
            if kept is not None and kept != text:
                self._note_edit(step)
                if not (text := (edited := kept)):
                    break
        return edited

    def _begin_following(self, stencil: Stencil, frame: DeltaFrame) -> bool:
        if not stencil.fitting(frame):
            return False
        if (followers := self._hooks.followers(self._steps, self._response, stencil.key)) is None:
            return False
        stencil.skip("")
        self._followed, self._followers = frame.mould, followers
        return True

    async def process(self, frame: Frame) -> list[Frame]:
        """A frame that continues the last one's delta has no leftovers, and goes straight to the hooks."""
        if (stencil := self.stencil) is None or (fitting := stencil.fitting(frame)) is None:
            return await self._process(frame)
        if self.can_relay and (frames := self.relay(fitting)) is not None:
            return frames
        stencil.skip(fitting.text)
        delta = old = stencil.delta(fitting.text, fitting)
        steps = iter(self._steps)
        for step in steps:
            result = self._hooks.start(step, (self._response, delta))
            if result is None or (type(result) is Pending and (result := await result) is None):
                continue
            is_edit = not self.only_observes and _edits_text(result, delta)
            if (kept := result if is_edit else self._checked(step, delta, result)) is None:
                continue
            self._note_edit(step)
            if is_edit:
                delta = result[0]
                continue
            if not kept:
                return self._rewrite_text(stencil, fitting, "")
            if type(kept[-1]) is Completed:
                self._end_parts(kept, ())
            self._writes_text_only = fitting.mould.is_ours
            return self._rewriter.rewrite(fitting, [old], await self._run_steps(steps, [old], kept))
        if self.only_observes:
            return [fitting]
        return self._rewrite_text(stencil, fitting, None if delta is old else delta.text)

    def _note_edit(self, step: Step) -> None:
        self.edited = True
        if step not in self._guards:
            self.copies.are_guarded = False

    def _rewrite_text(self, stencil: Stencil, frame: DeltaFrame, text: str | None) -> list[Frame]:
        """`text` is what hooks let through of the frame's, or None if they changed nothing."""
        if self._delta_rewriter and (text is None or self._writes_text_only):
            frames = self._delta_rewriter.follow(frame, stencil.key, text, self._writes_text_only)
            if frames is not None:
                return frames
        read: list[Event] = [stencil.delta(frame.text, frame)]
        kept: list[Event] = [stencil.delta(text, frame)] if text else []
        frames = self._rewriter.rewrite(frame, read, read if text is None else kept)
        self._writes_text_only = frame.mould.is_ours
        if text and not frame.mould.is_ours and len(frames) == 1 and frames[0] is not frame:
            number = None if frame.number is None else event_of(frames[0]).get(NUMBER_FIELD)
            self._writes_text_only = frames[0] == frame.with_text(text, number)
        return frames

    async def _process(self, frame: Frame, *, swept: bool = False) -> list[Frame]:
        if self.stencil:
            self.stencil.put_away()
            self._followed = None
        if self._sweep is not None and not swept and not self._sweep.passes(frame):
            try:
                ready = await self._sweep.feed(frame)
            except StreamError:
                if not self.tolerant:
                    raise
                self._sweep, ready = None, [frame]
            return await self._process_swept(ready)
        try:
            read = self.normaliser.read(frame)
        except StreamError as error:
            if not self.tolerant:
                raise
            if error.violation is Violation.PROVIDER:
                self.tolerated = error
                await self.fail(error)
            return [frame]
        if self.stencil and not swept and len(self._waiting) == len(self._steps):
            self._writes_text_only = type(frame) is DeltaFrame and frame.mould.is_ours
            self.stencil.learn(frame, read)
        return self._rewriter.rewrite(frame, read, await self._run_hooks(read))

    async def _process_swept(self, frames: list[Frame]) -> list[Frame]:
        for frame in frames:
            if not self.completed:
                self._ready += await self._process(frame, swept=True)
        return self._take_ready()

    def _take_ready(self) -> list[Frame]:
        ready, self._ready = self._ready, []
        return ready

    async def end(self) -> list[Frame]:
        if self.stencil:
            self.stencil.put_away()
        if self._sweep is not None and not self.completed:
            self._ready = await self._process_swept(await self._sweep.end())
        last = await self._end_input()
        return self._take_ready() + last

    async def _end_input(self) -> list[Frame]:
        if self.completed:
            return []
        try:
            read = self.normaliser.end()
        except StreamError as error:
            if not self.tolerant:
                raise
            if self.normaliser.started and not self.normaliser.finished:
                self.tolerated = self.tolerated or error
                await self.fail(error)
            await self.end_with(Completed(usage=self.normaliser.usage))
            return []
        frames = self._rewriter.rewrite(None, read, await self._run_hooks(read))
        # A rewriter that edits writes the end marker itself, and hooks that only watch leave a stream as it came.
        return [*frames, *self._omissible_end] if self.only_observes and not self.tolerant else frames

    def skim(self, frames: Iterable[Frame]) -> None:
        """Reads what hooks will not see of a reply that has come whole, for its token counts."""
        with suppress(StreamError):
            for frame in frames:
                self.normaliser.read(frame)
        self._response.content.usage = self.normaliser.usage or self._response.usage

    def release(self) -> list[Frame]:
        return self._take_ready() + self._rewriter.release()

    async def read_error_reply(self) -> None:
        if self._guards:
            await self._error_sweep().error_reply()

    def _error_sweep(self) -> Sweep:
        return self._sweep or Sweep(self._hooks, self._response, self._guards, NoLeftovers(), self._limits)

    async def fail(self, error: Reject) -> None:
        is_providers = isinstance(error, StreamError) and error.violation is Violation.PROVIDER
        if is_providers and self._guards and len(self._waiting) == len(self._steps):
            await self._error_sweep().error_event(error)
        while self._waiting:
            with suppress(Reject, Answer):  # the first error stands
                await self.end_with(Failed(error.status, error.message))

    async def end_with(self, terminal: Event) -> None:
        """Tells the hooks that have not heard it that the reply is over. What they return is discarded."""
        while self._waiting:
            await self._hooks.call(self._waiting.pop(0), self._response, terminal)

    async def _run_hooks(self, read: list[Event]) -> list[Event]:
        content, normaliser = self._response.content, self.normaliser
        content.model = normaliser.model
        if normaliser.usage is not None:
            content.usage = normaliser.usage
        return await self._run_steps(self._steps if self._waiting else (), read, read) if read else read

    async def _run_steps(self, steps: Iterable[Step], read: list[Event], events: list[Event]) -> list[Event]:
        """What `steps` make of `events`, which are what earlier ones made of `read`."""
        response, start_call = self._response, self._hooks.start
        for step in steps:
            kept: list[Event] | None = None
            for position, event in enumerate(events):
                if type(event) is Completed:
                    self._waiting.remove(step)
                is_known = type(event) is SweptTextDelta and step in self._guards
                result = None if is_known else start_call(step, (response, event))
                if type(result) is Pending:
                    result = await result
                if result is not None and (result := self._checked(step, event, result)) is not None:
                    if kept is None:
                        kept = events[:position]
                    kept += result
                    if result and type(result[-1]) is Completed:
                        if type(event) is not Completed:
                            self._end_parts(kept, events[position:])
                        break
                elif kept is not None:
                    kept.append(event)
            if kept is not None:
                events = kept
                if step not in self._guards:
                    self.copies.are_guarded = False
        if events is not read:
            if len(read) > 1 and say_the_same(read, events):  # held and released within one frame
                events = read
            else:
                self.edited = True
        if events and type(events[-1]) is Completed:
            self.completed = True
            await self.end_with(events[-1])
        return events

    def _end_parts(self, kept: list[Event], cut_off: Iterable[Event]) -> None:
        """A hook has ended the reply early, and later hooks still need their cue to release held text."""
        ended = [event for event in cut_off if type(event) is PartEnded]
        ended += [PartEnded(*key) for key in self.normaliser.open_parts()]
        kept[-1:-1] = [part for part in ended if part not in kept]

    def _checked(self, step: Step, event: Event, result: Any) -> list[Event] | None:
        """A hook's replacement for `event`, or None if it comes to the same."""
        if problem := events_problem(event, result, observes_only=self.only_observes):
            raise self._hooks.failed(step, HookMisuse(problem))
        if keeps_event(event, result):
            return None
        for position, new in enumerate(result):
            if isinstance(new, Failed):
                raise Reject(new.status, new.message)
            if isinstance(new, Completed):
                return list(result[: position + 1])
        return [*result, event] if isinstance(event, Completed) else list(result)


def _edits_text(result: Any, old: Delta) -> bool:
    """Whether a hook's result is the same delta with other text, which is not empty."""
    if type(result) is not list or len(result) != 1 or type(new := result[0]) is not type(old):
        return False
    is_same_part = new.part == old.part and new.choice == old.choice
    return is_same_part and type(new.text) is str and new.text not in ("", old.text) and is_only_text(new)


def _requested_model(exchange: Exchange) -> str:
    try:
        return exchange.request.model if exchange.dialect.generates else ""
    except Reject:
        return ""  # no hook needed the request's body, and the reply may well name its model

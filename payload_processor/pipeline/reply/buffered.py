"""A response that hooks see whole."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain as chained
from typing import Any

from payload_processor.api.content.events import Completed, Failed
from payload_processor.api.content.frames import Frame
from payload_processor.api.errors import Reject
from payload_processor.api.limits import Limits
from payload_processor.api.messages.headers import put_header
from payload_processor.api.messages.response import EVENT_STREAM, InferenceResponse
from payload_processor.decoding.errors import StreamError
from payload_processor.decoding.normaliser import WRONG_SHAPE
from payload_processor.dialects.common.base import join
from payload_processor.pipeline.calling.served import ServedResponse
from payload_processor.pipeline.chain.chain import Chain
from payload_processor.pipeline.chain.plugin import Step
from payload_processor.pipeline.exchange.exchange import Exchange
from payload_processor.pipeline.reply.chunk_stage import ChunkStage, is_text
from payload_processor.pipeline.reply.event_stage import EventStage
from payload_processor.pipeline.reply.response_flow import RELAYING, ResponseFlow


class BufferedFlow(ResponseFlow):
    """`decode`, if given, turns the body from the backend's dialect into the client's."""

    always_inflates = False  # set by a caller that has already sent the headers without `content-encoding`
    has_body_already = False  # its response holds the body, decoded

    def __init__(
        self,
        exchange: Exchange,
        chain: Chain,
        response: ServedResponse,
        decode: Callable[[InferenceResponse], None] | None = None,
    ) -> None:
        super().__init__(exchange, chain, response)
        self._decode = decode
        self._header_hooks_ran = False
        self._pieces: list[bytes] = []
        self._size = 0
        self._overflowed = False
        self._tolerated: StreamError | None = None

    async def start(self, *, can_hold: bool) -> None:
        # Translating can change the status, and header hooks are to see the client's.
        if not (self._decode and can_hold):
            self._header_hooks_ran = True
            await self.run_header_hooks()

    def collect(self, data: bytes) -> bool:
        if self.tap or self._overflowed or self.finished:
            return False
        try:
            self._keep(data)
        except Reject:  # which `feed` meets again
            return False
        return True

    def _keep(self, data: bytes) -> None:
        self.response.content.check_size(size := self._size + len(data))
        self.exchange.memory.hold(len(data))
        self._pieces.append(data)
        self._size = size

    async def feed(self, data: bytes, end: bool) -> bytes:
        if self.finished:
            return b""
        if self.tap:
            self.tap(data)
        if data and not self._overflowed:
            try:
                self._keep(data)
            except Reject as error:
                if self._decode or self.always_inflates or self.chain.chunks or not self.chain.only_observes:
                    await self.break_off(error)
                self._overflowed, self.progress = True, RELAYING  # hooks that only watch must not break a reply
        if self._overflowed:
            return await self._pass(data, end)
        if not end:
            return b""
        response = self.response
        if response.content.has_lost_edits():
            self.exchange.lost_change("response body")
        received = b"".join(self._pieces)
        if not self.has_body_already:
            response.content.receive(received)
        self._pieces.clear()
        await self._run_hooks()
        if response.content.has_lost_edits():
            self.exchange.lost_change("response body")
        body = response.raw if self.always_inflates else response.content.edited_bytes()
        if body is not None:
            headers = response.tracked_headers
            del headers["content-encoding"]
            if "content-length" in headers:
                put_header(headers, "content-length", str(len(body)))
        self.complete(self._tolerated)
        return received if body is None else body

    async def break_off(self, error: Reject) -> bytes:
        await self._stage(self.chain.events).fail(error)
        raise error

    async def _pass(self, data: bytes, end: bool) -> bytes:
        if self._pieces:
            data = b"".join([*self._pieces, data])
            self._pieces.clear()
        if end:
            await self._stage(self.chain.events).end_with(Completed())
            await self.run_post_hooks()
            self.complete()
        return data

    async def _run_hooks(self) -> None:
        exchange, response = self.exchange, self.response
        order = self.chain.whole
        if exchange.reads_usage and not (order and isinstance(order[0], tuple)):
            order = [(), *order]
        try:
            if self._decode:
                self._decode(response)
            if self.chain.headers and not self._header_hooks_ran:
                await self.run_header_hooks()
            while order:
                item, *order = order
                await (exchange.hooks.call(item, response) if isinstance(item, Step) else self._run_event_hooks(item))
        except Reject as error:
            if isinstance(error, StreamError):
                error.from_upstream(response.headers)
            await self._stage([step for item in order if isinstance(item, tuple) for step in item]).fail(error)
            raise
        if self.chain.whole_chunks and is_text(response.content_type):
            response.raw = await ChunkStage(exchange, response, self.chain.whole_chunks).process(response.raw, True)
        if self.chain.post:
            await self.run_post_hooks()

    def _stage(self, steps: Sequence[Step]) -> EventStage:
        limits = self.exchange.runtime.limits.for_whole_reply()
        if self.response.content_type != EVENT_STREAM:  # here one frame holds a whole choice
            limits = _with_whole_choices(limits)
        tolerant = all(step.plugin.declares("observes_only") for step in steps)
        return EventStage(self.exchange, self.response, steps, limits, tolerant=tolerant)

    async def _run_event_hooks(self, steps: Sequence[Step]) -> None:
        if self.chain.only_counts.issuperset(steps) and self._read_usage():
            return
        response, stage = self.response, self._stage(steps)
        if not response.ok:
            try:
                await stage.read_error_reply()
            except Reject as error:
                if not stage.tolerant:
                    await stage.fail(error)
                    raise
            await stage.end_with(Failed(response.status, "The backend answered with an error."))
            return
        is_stream = response.content_type == EVENT_STREAM
        try:
            if not is_stream:
                await stage.begin_whole_reply()
            frames = self._frames(stage, is_stream)
        except Reject as error:
            if not stage.tolerant:
                await stage.fail(error)
                raise
            await stage.end_with(Completed())
            return
        try:
            output = await _process_all(stage, frames)
            changed = stage.changed_whole_reply()
        except Reject as error:
            await stage.fail(error)
            raise
        self._tolerated = self._tolerated or stage.tolerated
        if is_stream and (stage.edited or self.exchange.hide_usage or not stage.tolerant):
            response.raw = join(output)
        elif changed is not None:
            dialect, reply = self.exchange.dialect, response.body
            response.body = _in_order_of(reply, dialect.with_unstreamed(dialect.assemble(changed), reply, stage.copies))

    def _read_usage(self) -> bool:
        """Reads a reply without its lists, which hold the text. False unless that counts what the model wrote."""
        response, exchange = self.response, self.exchange
        if not response.ok or response.content_type == EVENT_STREAM:
            return False
        if response.usage and response.usage.output_tokens:  # a translation has read it
            return True
        try:
            body = response.content.parsed or response.content.loaded()  # `body` would also prepare for edits
            bare: dict[str, Any] = {name: [] if type(value) is list else value for name, value in body.items()}
            model = named if isinstance(named := bare.get("model"), str) and named else exchange.request.model
            normaliser = exchange.dialect.normaliser(model, exchange.runtime.limits)
            normaliser.on_reply(bare)
            normaliser.bill_lists(body)
        except (Reject, *WRONG_SHAPE):
            return False
        usage = normaliser.usage
        if not (model and usage and (usage.output_tokens if exchange.dialect.generates else usage.input_tokens)):
            return False
        response.note_usage(normaliser.model, usage)
        response.follow_billing(normaliser.billing)
        return True

    def _frames(self, stage: EventStage, is_stream: bool) -> list[Frame]:
        response, dialect = self.response, self.exchange.dialect
        if is_stream:
            decoder = dialect.framing(self.exchange.runtime.limits.for_whole_reply())
            is_end_marker = (lambda _: True) if stage.tolerant else stage.normaliser.is_end_marker
            frames = []
            for frame in chained(decoder.feed(response.raw), decoder.end(is_end_marker)):
                frames.append(frame)
                if not stage.tolerant and dialect.generates and dialect.has_end_marker and is_end_marker(frame):
                    break
            return frames
        return dialect.restream(response.body) if dialect.generates or response.has_fields else []


@lru_cache(maxsize=16)
def _with_whole_choices(limits: Limits) -> Limits:
    return replace(limits, max_events_per_frame=limits.max_stream_items + 1)


async def _process_all(stage: EventStage, frames: Iterable[Frame]) -> list[Frame]:
    output: list[Frame] = []
    unread = iter(frames)
    try:
        for frame in unread:
            output += await stage.process(frame)
            if stage.completed:
                break
        return output + (list(unread) if stage.tolerant else []) + await stage.end()
    finally:
        stage.skim(unread)


def _in_order_of(old: Any, new: Any) -> Any:
    """`new` with its keys in the order of `old`, and without the null fields that a trip through a stream adds."""
    if isinstance(old, dict) and isinstance(new, dict):
        known = {name: _in_order_of(old[name], new[name]) for name in old if name in new}
        nulls = {name: None for name in old if old[name] is None and name not in new}
        added = {name: value for name, value in new.items() if name not in old and value is not None}
        return {name: known.get(name) for name in old if name in known or name in nulls} | added
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [_in_order_of(*pair) for pair in zip(old, new, strict=True)]
    return new

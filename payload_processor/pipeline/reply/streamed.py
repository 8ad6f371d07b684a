"""A response that passes through hooks as it arrives."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from payload_processor.api.content.events import Completed, Failed
from payload_processor.api.content.frames import Frame
from payload_processor.api.contracts.following import MAX_FOLLOWED_CHARS
from payload_processor.api.contracts.translation import FrameSource, Skim
from payload_processor.api.encoding.compression import is_compressed
from payload_processor.api.errors import Answer, Fault, Reject
from payload_processor.api.messages.body import BodyInflater
from payload_processor.api.messages.response import EVENT_STREAM
from payload_processor.decoding.delta_frame import DeltaFrame
from payload_processor.decoding.errors import Phase, StreamError
from payload_processor.decoding.framing import FrameDecoder, last_frame_end
from payload_processor.decoding.stencil import Stencil
from payload_processor.dialects.common.base import join
from payload_processor.pipeline.calling.served import ServedResponse
from payload_processor.pipeline.chain.chain import Chain
from payload_processor.pipeline.exchange.exchange import Exchange
from payload_processor.pipeline.exchange.local_reply import error_event
from payload_processor.pipeline.reply.chunk_stage import ChunkStage, is_text
from payload_processor.pipeline.reply.end_watch import EndWatch
from payload_processor.pipeline.reply.event_stage import EventStage
from payload_processor.pipeline.reply.response_flow import CUT_SHORT, OPENING, RELAYING, ResponseFlow

# Keep-alive comments wait for the first real frame, which may be an error that deserves a status. Not for ever.
MAX_HELD_COMMENTS = 8


class StreamedFlow(ResponseFlow):
    """bytes ▶ inflate ▶ frames (translated, if there is a `source`) ▶ event hooks ▶ chunk hooks ▶ bytes.

    A step that the chain has no use for is None. `Progress` names the states. Most chunks are taken by `relay`.
    `checked` decodes a model's stream even if no hook listens, so that a broken one ends with an error event.
    """

    def __init__(
        self,
        exchange: Exchange,
        chain: Chain,
        response: ServedResponse,
        source: FrameSource | None = None,
        skim: Skim | None = None,
        *,
        checked: bool = False,
    ) -> None:
        super().__init__(exchange, chain, response)
        limits = exchange.runtime.limits
        self._is_sse = response.content_type == EVENT_STREAM and response.ok
        self._source = source
        self._stage: EventStage | None = None
        self._decoder: FrameDecoder | None = None
        # A post-processor must run before the end marker leaves, so the marker has to be found.
        if chain.events or exchange.reads_usage or checked or (chain.post and source is None):
            tolerant = chain.only_observes and not checked
            if source is None and self._is_sse:
                self._decoder = exchange.dialect.framing(limits)
            self._stage = EventStage(exchange, response, chain.events, limits, tolerant=tolerant, framing=self._decoder)
        self._chunks: ChunkStage | None = None
        if chain.chunks and is_text(response.content_type):
            self._chunks = ChunkStage(exchange, response, chain.chunks, whole_frames=self._is_sse)
        self._inflater = self._open_inflater() if source or self._decoder or self._chunks else None
        # Without a length, a client can tell when a post-processor's refusal breaks the body off.
        self.edits_body = bool(self._is_framed or self._chunks or chain.post)
        self._end_watch: EndWatch | None = None
        if self._is_sse and not (source or self._stage or self._chunks):
            self._end_watch = EndWatch(exchange.dialect, limits)
        self._output: list[bytes] = []
        self._held_comments = 0
        self._ending = exchange.dialect.failure_ending(limits, passed_through=source is None)
        self._last_relayed = b""  # which `_ending` has yet to note
        self._skimmed: Iterable[Frame] | None = None  # of a chunk that `relay` has left to `feed`
        self._watched: Stencil | None = None  # during a run that leaves as it came, and so needs no frames
        self._skim: Skim | None = None
        if not (self._chunks or self._inflater):
            stencil = self._stage.stencil if self._stage and self._decoder else None
            self._skim = stencil.frame_in if stencil else skim

    @property
    def _is_framed(self) -> bool:
        return self._source is not None or self._decoder is not None

    def _open_inflater(self) -> BodyInflater | None:
        encoding = self.response.headers.get("content-encoding", "")
        if not is_compressed(encoding):
            return None
        try:
            inflater = BodyInflater(self.response.content, encoding)
        except Reject:
            if self._source or self._chunks or not (self._stage and self._stage.tolerant):
                raise
            self._decoder = None
            return None
        del self.response.headers["content-encoding"]
        return inflater

    def relay(self, chunk: bytes) -> bytes | None:
        stage = self._stage
        try:
            if (watched := self._watched) and stage and len(chunk) <= MAX_FOLLOWED_CHARS:
                if not (text := watched.text_in(chunk)):
                    return None
                stage.follow(text)
                self._last_relayed = chunk
                return chunk
            if self._skim is None or self.progress is not RELAYING:
                return None
            if (found := self._skim(chunk)) is None:
                return None
            if self.tap:
                self.tap(chunk)
            frames = None
            if type(found) is DeltaFrame:
                frames = [found] if stage is None else stage.relay(found) if stage.can_relay else None
        except Reject as error:
            self._skimmed, self._watched = _raising(error), None
            return None
        if frames is None:
            self._skimmed = found if isinstance(found, list) else (found,)
            return None
        if self._decoder and stage and stage.only_observes and not self.tap:
            self._watched = stage.stencil
        output = b""
        for frame in frames:
            output = self._last_relayed = output + frame.raw
        return output

    async def feed(self, data: bytes, end: bool) -> bytes:
        if self.progress is not RELAYING and self.finished:
            return data if self._passes_rest() else b""
        if self._skimmed is None and not end and (output := self.relay(data)) is not None:
            return output
        skimmed, self._skimmed, self._watched = self._skimmed, None, None
        try:
            complete = await (self._read(data, end) if skimmed is None else self._read_frames(skimmed))
            if self.progress is OPENING and self._is_framed and not complete:
                return b""
            output = await self._take_output(complete)
        except (Reject, Answer) as error:
            return await self._end_with_error(error)
        self.progress = RELAYING
        if complete:
            return await self._finish(output)
        return self._noted(output)

    async def break_off(self, error: Reject) -> bytes:
        self._watched = None
        return await self._end_with_error(error)

    def _noted(self, output: bytes) -> bytes:
        if self._ending is not None:
            self._ending.note(self._last_relayed + output)
            self._last_relayed = b""
        return output

    def _passes_rest(self) -> bool:
        """Whether what follows the end marker is none of our business."""
        only_watched = self._stage is None or self._stage.tolerant
        return only_watched and not (self.progress is CUT_SHORT or self._source or self._chunks or self._inflater)

    async def _read(self, data: bytes, end: bool) -> bool:
        """Moves what `data` completes to the output. True when the reply is over."""
        if self.tap:
            self.tap(data)
        for piece in (data,) if self._inflater is None else self._inflater.feed(data, end=end):
            if self._source is not None:
                complete = await self._read_frames(self._source.feed(piece))
                if self._source.completed and not complete:
                    # Where no end marker tells the hooks, the end of their input does.
                    self._output.append(join(await self._stage.end()) if self._stage else b"")
                    return True
            elif self._decoder is not None:
                complete = await self._decode(self._decoder, self._decoder.feed(piece))
            else:
                complete = self._end_watch is not None and self._end_watch.is_end(piece)
                self._output.append(piece)
            if complete:
                return True
        if end:
            await self._read_end()
        return end

    async def _read_end(self) -> None:
        stage, response = self._stage, self.response
        if self._source is not None:
            await self._read_frames(self._source.end())
        elif stage and self._decoder is not None:
            await self._decode(self._decoder, self._decoder.end(stage.normaliser.is_end_marker))
        if stage and self._is_sse:
            self._output.append(join(await stage.end()))
        elif stage:
            await stage.end_with(
                Completed() if response.ok else Failed(response.status, "The backend answered with an error.")
            )

    async def _decode(self, decoder: FrameDecoder, frames: Iterable[Frame]) -> bool:
        try:
            complete = await self._read_frames(frames)
        except StreamError as error:
            if error.phase is not Phase.FRAMING or not (self._stage and self._stage.tolerant):
                raise
            self._output.append(decoder.unread)
            self._decoder = self._skim = None
            return False
        if complete and self._passes_rest():
            self._output.append(decoder.unread)
        return complete

    async def _read_frames(self, frames: Iterable[Frame]) -> bool:
        stage, output = self._stage, self._output
        for frame in frames:
            if stage is None:
                output.append(frame.raw)
            else:
                for kept in await stage.process(frame):
                    output.append(kept.raw)
                if stage.completed:
                    return True
            if self.progress is OPENING:
                self._held_comments += 1
                if frame.payload is not None or self._held_comments > MAX_HELD_COMMENTS:
                    self.progress = RELAYING
        return False

    async def _take_output(self, is_final: bool) -> bytes:
        data = b"".join(self._output)
        self._output.clear()
        return data if self._chunks is None else await self._chunks.process(data, is_final)

    async def _finish(self, output: bytes) -> bytes:
        try:
            await self.run_post_hooks()
        except (Reject, Answer) as error:
            # The error takes the place of the last frame, which is the end marker.
            return self._noted(output[: last_frame_end(output.rstrip())]) + await self._end_with_error(error)
        if self.response.content.has_lost_edits():
            self.exchange.lost_change("response body")
        if (stage := self._stage) is None:
            self.complete()
        else:
            self.complete(stage.tolerated, cut_short=stage.completed and not stage.normaliser.completed)
        return output

    async def _end_with_error(self, error: Reject | Answer) -> bytes:
        """Everything good that came before the error, then the error as an event."""
        if isinstance(error, Answer):
            if self.progress is OPENING:
                raise error
            error = Fault(500, "A plugin answered after the response had begun.", code="internal_error")
        if isinstance(error, StreamError):
            error.from_upstream(self.response.headers)
            if self.exchange.route:
                self.exchange.route.decode_stream_error(error)
            if self._stage:
                self._output.append(join(self._stage.release()))
        if self._stage:
            await self._stage.fail(error)
        still_compressed = is_compressed(self.response.headers.get("content-encoding", ""))
        if not self._is_sse or still_compressed or self.progress is OPENING:
            raise error
        good = b""
        with suppress(Reject, Answer):  # the first error stands
            good = await self._take_output(False)
        if not (self._is_framed or self._chunks):
            good += b"\n\n"  # these bytes were not framed, so an event may be open
        self.progress = CUT_SHORT
        self.exchange.fail(error, self.response.status)
        return self._noted(good) + error_event(error, self.exchange.dialect, self.exchange.request, self._ending)


def _raising(error: Reject) -> Iterator[Frame]:
    yield from ()
    raise error

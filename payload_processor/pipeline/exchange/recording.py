"""Keeping a copy of a reply while it passes, and judging afterwards whether it was whole."""

import asyncio
from collections.abc import Callable, Iterable
from itertools import chain

from payload_processor.api.content.events import Completed, Event
from payload_processor.api.content.frames import Frame
from payload_processor.api.contracts.recall import RecordedReply
from payload_processor.api.contracts.translation import FrameSource, MappedFrames
from payload_processor.api.errors import Reject
from payload_processor.api.limits import Limits
from payload_processor.api.messages.body import is_json_type
from payload_processor.api.messages.headers import Headers
from payload_processor.api.messages.response import EVENT_STREAM, InferenceResponse
from payload_processor.dialects.common.base import WireDialect
from payload_processor.pipeline.capacity.memory import MemoryAccount

_FRAMES_PER_TURN = 1000  # a few milliseconds, after which other streams get a turn


class Recording:
    """Serves one request. It gives up rather than fail or delay the reply."""

    def __init__(self, max_bytes: int, memory: MemoryAccount) -> None:
        self._max_bytes = max_bytes
        self._memory = memory
        self._headers = Headers()
        self._data: bytearray | None = None

    def begin(self, response: InferenceResponse) -> None:
        """Is given the headers as the backend sent them."""
        self._give_up()
        self._headers = Headers(response.headers.pairs())
        self._data = bytearray() if response.status == 200 else None

    def of_bytes(self, response: InferenceResponse) -> Callable[[bytes], None]:
        """For a body that is in the client's dialect as it comes."""
        self._note_type(response, is_decoded=False)
        return self.add

    def of_frames(self, source: FrameSource, response: InferenceResponse) -> FrameSource:
        """For a stream that is translated."""
        self._note_type(response, is_decoded=True)
        return MappedFrames(source, self._recorded)

    def _recorded(self, frame: Frame) -> Frame:
        self.add(frame.raw)
        return frame

    def of_whole(self, decode: Callable[[InferenceResponse], None]) -> Callable[[InferenceResponse], None]:
        """For a body that is translated whole."""

        def decode_and_record(response: InferenceResponse) -> None:
            decode(response)
            self._note_type(response, is_decoded=True)
            if self._data is not None:
                self.add(response.raw)

        return decode_and_record

    def _note_type(self, response: InferenceResponse, *, is_decoded: bool) -> None:
        self._headers["content-type"] = response.headers.get("content-type", "")
        if is_decoded:
            del self._headers["content-encoding"]
        if response.status != 200:
            self._give_up()

    def add(self, data: bytes) -> None:
        if self._data is None:
            return
        budget = self._memory.budget
        # Requests need the worker's memory more than a cache does.
        if len(self._data) + len(data) > self._max_bytes or budget.held + len(data) > budget.limit // 2:
            self._give_up()
            return
        try:
            self._memory.hold(len(data))
        except Reject:
            self._give_up()
        else:
            self._data += data

    def _give_up(self) -> None:
        if self._data:
            self._memory.hold(-len(self._data))
        self._data = None

    @property
    def has_data(self) -> bool:
        return bool(self._data)

    async def whole_reply(self, dialect: WireDialect, limits: Limits, *, saw_end: bool) -> RecordedReply | None:
        """`saw_end` is false if the client left first, as many do once they have read a stream's end marker."""
        response = InferenceResponse(self._headers, dialect, bytes(self._data or b""), limits)
        try:
            if len(response.raw) > self._max_bytes or not await _is_whole(response, dialect, limits, saw_end):
                return None
        except Reject:
            return None
        raw, headers = response.raw, self._headers.copy()
        del headers["content-encoding"], headers["content-length"]
        return RecordedReply(headers, raw)


async def _is_whole(response: InferenceResponse, dialect: WireDialect, limits: Limits, saw_end: bool) -> bool:
    """Raises `Reject` for a reply that is broken, or that reports an error although its status is 200."""
    normaliser = dialect.normaliser("unknown", limits)
    frames: Iterable[Frame]
    if response.content_type == EVENT_STREAM and dialect.generates:
        decoder = dialect.framing(limits)
        frames = chain(decoder.feed(response.raw), decoder.end(normaliser.is_end_marker) if saw_end else ())
    elif is_json_type(response.content_type) and response.body and not response.body.get("error"):
        if not dialect.generates:
            return True
        frames = dialect.restream(response.body)
    else:
        return False
    last: list[Event] = []
    for count, frame in enumerate(frames, 1):
        last = normaliser.read(frame) or last
        if not count % _FRAMES_PER_TURN:
            await asyncio.sleep(0)
    if saw_end:
        last = normaliser.end() or last
    if not (last and isinstance(ending := last[-1], Completed)):
        return False
    return bool(ending.finish_reasons) and "content_filter" not in ending.finish_reasons.values()

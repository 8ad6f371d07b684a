"""Bytes to events: a framing and a normaliser together."""

from collections.abc import Iterator, Mapping

from payload_processor.api.content.events import Event
from payload_processor.decoding.errors import StreamError
from payload_processor.decoding.framing import FrameDecoder, SseDecoder
from payload_processor.decoding.normaliser import Normaliser
from payload_processor.decoding.stencil import Stencil


class EventDecoder:
    """Serves one stream. Yields every good event, then raises `StreamError`, and again on any later call.

    `headers` are the backend's response headers, whose request id and `retry-after` go into errors.
    """

    def __init__(
        self,
        normaliser: Normaliser,
        framing: FrameDecoder | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.normaliser = normaliser
        self._framing = framing or SseDecoder(normaliser.limits)
        self._headers = headers or {}
        self._error: StreamError | None = None
        self.stencil = Stencil.of(normaliser, self._framing)

    def feed(self, data: bytes) -> Iterator[Event]:
        return self._decode(data)

    def end(self) -> Iterator[Event]:
        return self._decode(None)

    def _decode(self, data: bytes | None) -> Iterator[Event]:
        normaliser, stencil = self.normaliser, self.stencil
        if self._error:
            raise self._error
        if normaliser.completed:
            return
        if stencil and data and (fitting := stencil.frame_in(data)):
            yield from stencil.read(fitting)
            return
        try:
            for frame in self._framing.end(normaliser.is_end_marker) if data is None else self._framing.feed(data):
                yield from (stencil or normaliser).read(frame)
                if normaliser.completed:
                    return
            if data is None:
                if stencil:
                    stencil.put_away()
                yield from normaliser.end()
        except StreamError as error:
            if stencil:
                stencil.put_away()
            self._error = error.from_upstream(self._headers)
            raise

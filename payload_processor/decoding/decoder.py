"""Bytes to events: a framing and a normaliser together."""

from collections.abc import Callable, Iterator, Mapping

from payload_processor.api.events import Event
from payload_processor.decoding.errors import StreamError
from payload_processor.decoding.framing import FrameDecoder, SseDecoder
from payload_processor.decoding.normaliser import Normaliser
from payload_processor.decoding.stencil import Stencil, only_token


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
        self._stencil: Stencil | None = None

    def skimmer(self) -> Callable[[bytes], str] | None:
        """A shortcut to try before `feed`, or None if this kind of stream has none.

        If a chunk only continues the text of the last event, the shortcut may take it and give that text.
        Otherwise it gives "", and the chunk must be fed.
        """
        self._stencil = self._stencil or Stencil.of(self._framing, self.normaliser)
        return self._stencil.text_in if self._stencil else None

    def feed(self, data: bytes) -> Iterator[Event]:
        return self._decode(data)

    def end(self) -> Iterator[Event]:
        return self._decode(None)

    def _decode(self, data: bytes | None) -> Iterator[Event]:
        normaliser, stencil, frame = self.normaliser, self._stencil, None
        if stencil:
            stencil.put_away()
        if self._error:
            raise self._error
        if normaliser.completed:
            return
        try:
            for frame in self._framing.end(normaliser.is_end_marker) if data is None else self._framing.feed(data):
                yield from (events := normaliser.read(frame))
                if normaliser.completed:
                    return
            if data is None:
                yield from normaliser.end()
            elif stencil and frame:
                stencil.learn(only_token(events))
        except StreamError as error:
            self._error = error.from_upstream(self._headers)
            raise

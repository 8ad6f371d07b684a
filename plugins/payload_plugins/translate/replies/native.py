"""A stream in the client's own API that cannot simply pass."""

from collections.abc import Iterable, Iterator

from payload_plugins.translate.replies.held import HeldReply
from payload_processor.internal import Stencil, WireDialect
from payload_processor.streaming import Event, Frame, Limits


class NativeFrames:
    """Its frames as they came. Raises if the stream is broken, or fails what it is `held` to."""

    def __init__(self, dialect: WireDialect, model: str, limits: Limits, held: HeldReply | None) -> None:
        self._dialect = dialect
        self._framing = dialect.framing(limits)
        self._normaliser = dialect.normaliser(model, limits)
        self._stencil = Stencil.of(self._normaliser, self._framing)
        self._held = held
        self.completed = False

    def skim(self, data: bytes) -> Frame | None:
        if (stencil := self._stencil) is None or self._held or (frame := stencil.frame_in(data)) is None:
            return None
        stencil.skip(frame.text)
        return frame

    def feed(self, data: bytes) -> Iterator[Frame]:
        return self._checked(self._framing.feed(data))

    def end(self) -> Iterator[Frame]:
        yield from self._checked(self._framing.end(self._normaliser.is_end_marker))
        if not self.completed:
            if self._stencil:
                self._stencil.put_away()
            self._check(self._normaliser.end())
            self.completed = True
            yield from self._dialect.omissible_end

    def _checked(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        for frame in frames:
            if self.completed:
                return
            self._check((self._stencil or self._normaliser).read(frame))
            self.completed = self._normaliser.completed
            yield frame

    def _check(self, events: list[Event]) -> None:
        if self._held:
            list(self._held.events(events))

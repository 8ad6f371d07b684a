"""Nearly every frame of a stream is the one before it with other text, and needs no parsing."""

from collections.abc import Sequence
from typing import Self

from orjson import JSONDecodeError, loads

from payload_processor.api.content.events import Delta, Event, PartKey, ReasoningDelta, TextDelta, ToolCallDelta
from payload_processor.api.content.frames import Frame
from payload_processor.decoding.delta_frame import DeltaFrame, Mould
from payload_processor.decoding.framing import FrameDecoder, SseDecoder
from payload_processor.decoding.normaliser import Normaliser

# A stream may vary in more than its text. After this many misses in a row, only an occasional frame is a model.
_EAGER_TRIES, _RETRY_EVERY = 4, 32
_UNTOLD_CHARS = 512


def is_only_text(event: Event) -> bool:
    """Whether it is a delta that says nothing but its text."""
    if type(event) is ToolCallDelta:
        return not (event.id or event.name)
    return event.logprobs is None if type(event) is TextDelta else type(event) is ReasoningDelta


class Stencil:
    """Serves one normaliser. Follows a run of frames that differ only in their text, number and padding.

    A frame that does not fit is read the usual way, between `put_away` and `learn`.
    """

    # Of the run.
    key: PartKey
    _pieces: Sequence[bytes]

    def __init__(self, normaliser: Normaliser, framing: FrameDecoder | None) -> None:
        self._normaliser = normaliser
        self._pending = framing.pending if framing else b""
        self._unwrap = None if framing is None or type(framing) is SseDecoder else framing.payload_in
        self._max_bytes = (framing or normaliser.limits).max_frame_bytes
        self._mould: Mould | None = None  # of the run
        self.tells = type(normaliser).on_skipped is not Normaliser.on_skipped
        self._untold = ""  # text that the normaliser has not heard of
        self._misses = 0

    @classmethod
    def of(cls, normaliser: Normaliser, framing: FrameDecoder | None = None) -> Self | None:
        """None unless the classes themselves vouch for it, since a subclass may read more of a frame."""
        can_unwrap = framing is None or type(framing) is SseDecoder or "payload_in" in vars(type(framing))
        return cls(normaliser, framing) if can_unwrap and "delta_field" in vars(type(normaliser)) else None

    def text_in(self, chunk: bytes, is_framed: bool = False, is_read: bool = True) -> str:
        """The text, if the chunk is exactly one frame that fits. The framing need not be fed it."""
        if (mould := self._mould) is None or len(chunk) > self._max_bytes or (self._pending and not is_framed):
            return ""
        raw = chunk if self._unwrap is None else self._unwrap(chunk) or b""
        if (found := mould.pattern.fullmatch(raw)) is None or mould.template % (pieces := found.groups()) != raw:
            return ""
        try:
            text: str = loads(pieces[mould.text_at])
        except JSONDecodeError:  # broken, or a string that needs `load_json`
            return ""
        self._misses = 0
        if not is_read:
            self._pieces = pieces
        elif self.tells:
            self.skip(text)
        return text

    def frame_in(self, chunk: bytes, is_framed: bool = False) -> DeltaFrame | None:
        """The same as a frame, which has yet to be read."""
        text = self.text_in(chunk, is_framed, False)
        return DeltaFrame(chunk, self._mould, self._pieces, text) if text and self._mould else None

    def fitting(self, frame: Frame) -> DeltaFrame | None:
        """The same for a frame that came among others, in pieces, or from a writer."""
        if type(frame) is DeltaFrame:
            return frame if frame.text and self._mould and frame.mould.template == self._mould.template else None
        return None if self._unwrap else self.frame_in(frame.raw, is_framed=True)

    def skip(self, text: str) -> None:
        """Reads a frame that fits. Unless the stencil `tells` its normaliser, once in a run is enough."""
        self._misses = 0
        if self.tells:
            self._untold += text
            if len(self._untold) > _UNTOLD_CHARS:
                self._tell()

    def delta(self, text: str, frame: Frame | None = None) -> Delta:
        """One more of the run's part."""
        kind, part, choice = self.key
        return kind(text, part, choice, frame=frame)

    def read(self, frame: Frame) -> list[Event]:
        """In place of the normaliser's own."""
        if fitting := self.fitting(frame):
            self.skip(fitting.text)
            return [self.delta(fitting.text, fitting)]
        self.put_away()
        self.learn(frame, events := self._normaliser.read(frame))
        return events

    def put_away(self) -> None:
        self._mould = None
        if self._untold:
            self._tell()

    def _tell(self) -> None:
        self._normaliser.on_skipped(self.delta(self._untold))
        self._untold = ""

    def learn(self, frame: Frame, events: list[Event]) -> None:
        """Takes the frame that was just read, and all that it said."""
        if len(events) != 1 or not isinstance(delta := events[0], Delta) or not is_only_text(delta):
            return
        self._misses += 1
        if self._misses > _EAGER_TRIES and self._misses % _RETRY_EVERY:
            return
        if not (field := self._normaliser.delta_field(frame, delta)):
            return
        if type(frame) is DeltaFrame and frame.mould.is_ours:
            model: DeltaFrame | None = frame
        else:
            model = DeltaFrame.cut(frame, field, payload=self._unwrap(frame.raw) or b"" if self._unwrap else None)
        if model and model.text == delta.text:
            self.key, self._mould = delta.key, model.mould

"""Bytes to frames. The frames, and any error, are the same however the bytes are cut.

`feed` and `end` are generators: they yield every good frame before they raise. Each byte is scanned once.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from payload_processor.api.content.frames import Frame
from payload_processor.api.limits import DEFAULT_LIMITS, Limits
from payload_processor.decoding.errors import EXCERPT_BYTES, Phase, StreamError, Violation

BOM = b"\xef\xbb\xbf"
_CR = ord("\r")
# Two line ends in a row. After LF CR only the next byte tells whether an LF belongs to this frame.
_BLANK_LINE = re.compile(rb"\n\n|\r\r|\n\r\n|\n\r(?=[^\n])")
_ONE_EVENT = re.compile(rb"(?:event: ([\w.]++)\n)?+data: ?+(.*+)\n\n")  # given that it has no CR
EndMarker = Callable[[Frame], bool]


def is_done(frame: Frame) -> bool:
    return frame.payload is not None and frame.payload.strip() == b"[DONE]"


class FrameDecoder(ABC):
    """Serves one stream. A framing says where a frame ends and what it holds."""

    def __init__(self, limits: Limits = DEFAULT_LIMITS) -> None:
        self.max_frame_bytes = limits.max_frame_bytes
        self.pending = bytearray()  # the start of the next frame. It stays the same object.
        self._scanned = 0

    def feed(self, data: bytes) -> Iterator[Frame]:
        buffer = self.pending
        buffer += data
        while buffer:
            end = self.frame_end(buffer, self._scanned)
            if (end or len(buffer)) > self.max_frame_bytes:
                raise self.too_large()
            if not end:
                self._scanned = len(buffer)
                return
            frame = self.parse(bytes(buffer[:end]))
            del buffer[:end]
            self._scanned = 0
            yield frame

    def end(self, is_end_marker: EndMarker = is_done) -> Iterator[Frame]:
        """Ends the input. Half a frame is an error, unless it is an end marker that lacks only its terminator."""
        if self.pending:
            frame = self.parse_rest(self.unread, is_end_marker)
            if frame is None:
                message = "The backend's stream ended inside an event."
                error = StreamError(Violation.ENDED_INSIDE_EVENT, Phase.FRAMING, message)
                raise error.at(Frame(self.unread, None))
            self.pending.clear()
            yield frame

    @property
    def unread(self) -> bytes:
        """The bytes that no frame yielded so far accounts for."""
        return bytes(self.pending)

    def too_large(self) -> StreamError:
        error = StreamError.limit(Phase.FRAMING, "A stream frame", "max-frame-bytes", self.max_frame_bytes)
        return error.at(Frame(bytes(self.pending[: min(EXCERPT_BYTES, self.max_frame_bytes) + 1]), None))

    @abstractmethod
    def frame_end(self, buffer: bytearray, scanned: int) -> int:
        """The length of the first frame, or 0 if it is unfinished. `scanned` bytes were seen by earlier calls."""

    @abstractmethod
    def parse(self, raw: bytes) -> Frame: ...

    def parse_rest(self, raw: bytes, is_end_marker: EndMarker) -> Frame | None:
        """The frame that unterminated last bytes make, or None if they are half of one."""
        return None

    def payload_in(self, chunk: bytes) -> bytes | None:
        """The payload, if the chunk is one good frame that differs from the last in nothing else that is read.

        It takes no bytes, and may leave out fields that are not read.
        """
        return None


class _TextDecoder(FrameDecoder):
    _at_start = True

    def checked(self, raw: bytes) -> bytes:
        """The frame's bytes without the stream's byte-order mark, known to be UTF-8."""
        at_start, self._at_start = self._at_start, False
        if raw.isascii():
            return raw
        try:
            raw.decode()
        except UnicodeDecodeError:
            message = "The backend's stream is not valid UTF-8."
            raise StreamError(Violation.INVALID_UTF8, Phase.FRAMING, message).at(Frame(raw, None)) from None
        return raw.removeprefix(BOM) if at_start else raw


class SseDecoder(_TextDecoder):
    """Server-sent events. Comments and spare blank lines come as frames without a payload."""

    _last_id: str | None = None
    _plain = True  # no CR so far

    def frame_end(self, buffer: bytearray, scanned: int) -> int:
        start = scanned - 2 if scanned > 2 else 0
        # A plain search is several times faster, and most streams have no CR. Looking only as far as the
        # first blank line keeps a chunk of many frames linear.
        if self._plain:
            end = buffer.find(b"\n\n", start)
            if buffer.find(b"\r", start, end if end >= 0 else len(buffer)) < 0:
                return end + 2 if end >= 0 else 0
            self._plain = False
        match = _BLANK_LINE.search(buffer, start)
        return match.end() if match else 0

    def parse(self, raw: bytes) -> Frame:
        text = self.checked(raw)
        if _CR not in text and (found := _ONE_EVENT.fullmatch(text)):
            return Frame(raw, found[2], found[1].decode() if found[1] else None, self._last_id)
        data, stray, event = [], [], None
        for line in text.splitlines():
            name, _, value = line.partition(b":")
            value = value.removeprefix(b" ")
            if name == b"data":
                data.append(value)
            elif name == b"event":
                event = value.decode() or None
            elif name == b"id":
                if b"\0" not in value:
                    self._last_id = value.decode()
            elif name.strip() and name != b"retry":
                stray.append(line)
        return Frame(raw, b"\n".join(data) if data else None, event, self._last_id, b"\n".join(stray).decode())

    def parse_rest(self, raw: bytes, is_end_marker: EndMarker) -> Frame | None:
        try:
            frame = self.parse(raw)
        except StreamError:
            return None  # cut inside a character
        is_empty = frame.payload is None and not frame.event and not frame.stray
        return frame if is_empty or raw.endswith(b"\n\r") or is_end_marker(frame) else None


class JsonLinesDecoder(_TextDecoder):
    """One frame per line, trimmed. Blank lines are skipped, and the last line needs no newline."""

    def feed(self, data: bytes) -> Iterator[Frame]:
        return (frame for frame in super().feed(data) if frame.payload)

    def end(self, is_end_marker: EndMarker = is_done) -> Iterator[Frame]:
        return (frame for frame in super().end(is_end_marker) if frame.payload)

    def frame_end(self, buffer: bytearray, scanned: int) -> int:
        return buffer.find(b"\n", scanned) + 1

    def parse(self, raw: bytes) -> Frame:
        return Frame(raw, self.checked(raw).strip())

    def parse_rest(self, raw: bytes, is_end_marker: EndMarker) -> Frame | None:
        return self.parse(raw)


def last_frame_end(data: bytes | bytearray, start: int = 0) -> int:
    """Where the last whole server-sent event in `data` ends, or 0. Looks from `start` on."""
    found = ((data.rfind(blank, start), len(blank)) for blank in (b"\n\n", b"\n\r\n", b"\r\r"))
    return max((position + length for position, length in found if position >= 0), default=0)

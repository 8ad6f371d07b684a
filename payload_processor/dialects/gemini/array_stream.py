"""The framing of a stream that is one growing JSON array of objects."""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

from payload_processor.api.content.frames import Frame
from payload_processor.api.limits import Limits
from payload_processor.decoding.errors import Phase, StreamError, Violation
from payload_processor.decoding.framing import BOM, FrameDecoder, SseDecoder

_STRUCTURE = re.compile(rb'[{}"]')
_STRING_BODY = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_QUOTE, _OPEN = b'"{'
_MAX_REMEMBERED_BYTES = 1024 * 1024


class JsonArrayDecoder(FrameDecoder):
    """One frame for each object, with the punctuation before it. A lone object counts as an array of one."""

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._position = 0  # as far as the buffer has been read; before a backslash whose partner has yet to come
        self._depth = 0
        self._in_string = False
        self._at_start = True
        self._in_array = False

    def frame_end(self, buffer: bytearray, scanned: int) -> int:
        position = self._position
        while True:
            if self._in_string:
                body = _STRING_BODY.match(buffer, position)
                position = body.end() if body else position
                if position == len(buffer) or buffer[position] != _QUOTE:
                    self._position = position
                    return 0
                position, self._in_string = position + 1, False
            if not (found := _STRUCTURE.search(buffer, position)):
                self._position = len(buffer)
                return 0
            position = found.end()
            mark = buffer[position - 1]
            if mark == _QUOTE:
                self._in_string = True
                continue
            self._depth += 1 if mark == _OPEN else -1
            if self._depth <= 0:
                self._position = self._depth = 0
                return position

    def parse(self, raw: bytes) -> Frame:
        before, brace, rest = raw.partition(b"{")
        before = before.removeprefix(BOM).strip()
        if self._at_start:
            self._at_start, self._in_array = False, before == b"["
            is_expected = before in (b"[", b"")
        else:
            is_expected = self._in_array and before == b","
        if not (is_expected and brace):
            message = "The backend's stream is not a JSON array of objects."
            raise StreamError(Violation.PROTOCOL, Phase.FRAMING, message).at(Frame(raw, None))
        return Frame(raw, brace + rest)

    def end(self, is_end_marker: Callable[[Frame], bool] = lambda _: False) -> Iterator[Frame]:
        if self._in_array and not self.unread:
            raise StreamError(
                Violation.ENDED_INSIDE_EVENT, Phase.FRAMING, "The backend's stream ended inside its array."
            )
        yield from super().end(is_end_marker)

    def parse_rest(self, raw: bytes, is_end_marker: Callable[[Frame], bool]) -> Frame | None:
        return Frame(raw, None) if raw.strip() == (b"]" if self._in_array else b"") else None


class ArrayForm:
    """A `StreamForm`. Objects that no hook has changed leave with the bytes and the punctuation that they came with."""

    content_type = "application/json"

    def __init__(self, limits: Limits) -> None:
        self._objects = JsonArrayDecoder(limits)
        self._events = SseDecoder(replace(limits, max_frame_bytes=sys.maxsize))  # it reads what we are about to send
        self._came_as: dict[bytes, bytes] = {}  # by each event's data
        self._remembered = 0
        self._is_open = False
        self._closing = b"\n]"

    def to_events(self, data: bytes, end: bool) -> Iterator[bytes]:
        for frame in self._objects.feed(data):
            payload = (frame.payload or b"").replace(b"\r", b" ").replace(b"\n", b" ")
            self._remembered += len(frame.raw)
            if self._remembered > _MAX_REMEMBERED_BYTES:
                self._came_as, self._remembered = {}, 0
            self._came_as[payload] = frame.raw
            yield b"data: " + payload + b"\n\n"
        for frame in self._objects.end() if end else ():
            if b"]" in frame.raw:
                self._closing = frame.raw

    def from_events(self, data: bytes, end: bool) -> bytes:
        """An error is the last object, as it is in Google's own arrays."""
        frames = [*self._events.feed(data), *(self._events.end(lambda _: True) if end else ())]
        written = []
        for item in filter(None, (frame.payload or frame.stray.encode() for frame in frames)):
            raw, mark = self._came_as.pop(item, b""), b"," if self._is_open else b"["
            self._remembered = max(self._remembered - len(raw), 0)
            written.append(raw if raw.lstrip().startswith(mark) else (b"\n,\r\n" if self._is_open else mark) + item)
            self._is_open = True
        if end:
            written.append(self._closing if self._is_open else b"[]")
        return b"".join(written)

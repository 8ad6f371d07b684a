"""Reading the frames of application/vnd.amazon.eventstream as they arrive."""

from zlib import crc32

from payload_processor.internal import CRC_BYTES, PRELUDE
from payload_processor.streaming import Frame, FrameDecoder, Limits, Phase, StreamError, Violation

_MAX_HEADER_BYTES = 128 * 1024  # the format's own limit
_BYTES, _STRING = 6, 7
# By type: true, false, byte, short, integer, long, timestamp and UUID.
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class EventStreamFrame(Frame):
    """`headers` has those whose value is a string, and `event` is the one named :event-type."""

    __slots__ = ("headers",)

    def __init__(self, raw: bytes, payload: bytes, headers: dict[str, str]) -> None:
        super().__init__(raw, payload, headers.get(":event-type"))
        self.headers = headers


class EventStreamDecoder(FrameDecoder):
    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        # Nearly every frame has the same headers as the one before.
        self._last_block = b""
        self._last_headers: dict[str, str] = {}

    def frame_end(self, buffer: bytearray, scanned: int) -> int:
        if len(buffer) < PRELUDE.size:
            return 0
        total, header_bytes, checksum = PRELUDE.unpack_from(buffer)
        if crc32(buffer[:8]) != checksum:
            raise _broken("a frame's length fails its checksum")
        if total > self.max_frame_bytes:
            raise StreamError.limit(Phase.FRAMING, "A stream frame", "max-frame-bytes", self.max_frame_bytes)
        if header_bytes > min(total - PRELUDE.size - CRC_BYTES, _MAX_HEADER_BYTES):
            raise _broken("a frame's headers do not fit into it")
        return int(total) if len(buffer) >= total else 0

    def parse(self, raw: bytes) -> Frame:
        if crc32(raw[:-CRC_BYTES]) != int.from_bytes(raw[-CRC_BYTES:]):
            raise _broken("a frame fails its checksum")
        payload_start = PRELUDE.size + int.from_bytes(raw[4:8])
        block = raw[PRELUDE.size : payload_start]
        if block != self._last_block:
            try:
                self._last_block, self._last_headers = block, _headers(block)
            except (LookupError, ValueError):
                raise _broken("a frame's headers cannot be read") from None
        return EventStreamFrame(raw, raw[payload_start:-CRC_BYTES], self._last_headers)

    def payload_in(self, chunk: bytes) -> bytes | None:
        block = self._last_block
        if (
            chunk.startswith(block, PRELUDE.size, -CRC_BYTES)
            and PRELUDE.unpack_from(chunk) == (len(chunk), len(block), crc32(chunk[:8]))
            and crc32(chunk[:-CRC_BYTES]) == int.from_bytes(chunk[-CRC_BYTES:])
        ):
            return chunk[PRELUDE.size + len(block) : -CRC_BYTES]
        return None


def _headers(block: bytes) -> dict[str, str]:
    headers, position = {}, 0
    while position < len(block):
        name_end = position + 1 + block[position]
        name, kind, start = block[position + 1 : name_end].decode(), block[name_end], name_end + 1
        if kind in (_BYTES, _STRING):
            position = start + 2 + int.from_bytes(block[start : start + 2])
        else:
            position = start + _VALUE_BYTES[kind]
        if position > len(block):
            raise ValueError("a header is cut short")
        if kind == _STRING:
            headers[name] = block[start + 2 : position].decode()
    return headers


def _broken(problem: str) -> StreamError:
    return StreamError(Violation.PROTOCOL, Phase.FRAMING, f"The backend's event stream is malformed: {problem}.")

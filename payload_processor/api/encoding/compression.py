"""Inflating gzip, deflate and zstd bodies a bounded piece at a time, so that callers can stop a bomb early."""

import sys
import zlib
from collections.abc import Iterator

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PIECE_BYTES = 256 * 1024
_INPUT_BYTES = 16 * 1024  # what is left over is copied at the end of each member
# Empty members cost time but no size, so beyond these there must be output to show for them.
_FREE_MEMBERS, _BYTES_PER_MEMBER = 1000, 64
_GZIP, _ZLIB, _RAW = 31, 15, -15


class CompressionError(ValueError):
    pass


def is_compressed(content_encoding: str) -> bool:
    return content_encoding.strip().lower() not in ("", "identity")


class Inflater:
    """Inflates one body, wherever its bytes are cut."""

    def __init__(self, content_encoding: str) -> None:
        encoding = content_encoding.strip().lower()
        if encoding not in ("gzip", "x-gzip", "deflate", "zstd"):
            raise CompressionError(f"content-encoding {encoding[:32]!r} is not supported; use gzip, zstd or none")
        self._encoding = encoding
        self._member: zlib._Decompress | zstd.ZstdDecompressor | None = None
        self._members = 0
        self._size = 0

    def feed(self, data: bytes) -> Iterator[bytes]:
        for start in range(0, len(data), _INPUT_BYTES):
            yield from self._inflate(data[start : start + _INPUT_BYTES])

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        more = True
        while data or more:
            if self._member is None:
                self._member = self._next_member(data)
            try:
                piece = self._member.decompress(data, PIECE_BYTES)
            except (zlib.error, zstd.ZstdError) as error:
                raise CompressionError(f"the compressed data is damaged ({error})") from None
            if self._member.eof:
                data, more, self._member = self._member.unused_data, False, None
            elif isinstance(self._member, zstd.ZstdDecompressor):  # which keeps what it has not read
                data, more = b"", not self._member.needs_input
            else:
                data, more = self._member.unconsumed_tail, len(piece) == PIECE_BYTES
            if piece:
                self._size += len(piece)
                yield piece

    def _next_member(self, data: bytes) -> "zlib._Decompress | zstd.ZstdDecompressor":
        self._members += 1
        if self._members > (1 if self._encoding == "deflate" else _FREE_MEMBERS + self._size // _BYTES_PER_MEMBER):
            raise CompressionError("the compressed data is in too many pieces")
        if self._encoding == "zstd":
            return zstd.ZstdDecompressor()
        if self._encoding != "deflate":
            return zlib.decompressobj(_GZIP)
        # Half of the world sends "deflate" without the zlib header that the standard asks for.
        return zlib.decompressobj(_ZLIB if data[0] & 0x8F == 0x08 else _RAW)

    def end(self) -> None:
        if self._member is not None:
            raise CompressionError("the compressed data is cut short")

"""Header blocks. `hpack` is pure Python and would cost more than the rest of a call, so it seldom runs."""

from enum import IntEnum
from functools import cache
from typing import NamedTuple

import hpack

from payload_processor.server.transports.direct.frames import MAX_HEADER_BYTES, BrokenConnection, ErrorCode

MAX_REMEMBERED_BLOCKS = 16


class Status(IntEnum):
    OK = 0
    RESOURCE_EXHAUSTED = 8
    UNIMPLEMENTED = 12
    INTERNAL = 13


class Request(NamedTuple):
    method: bytes
    path: bytes
    content_type: bytes


class RequestReader:
    """Decodes one connection's header blocks.

    Decoding depends only on the block and on the dynamic table. So a block that left the table as it was means
    the same, and again changes nothing, until some other block changes the table.
    """

    def __init__(self) -> None:
        self._decoder = hpack.Decoder(MAX_HEADER_BYTES)
        self._remembered: dict[bytes, Request] = {}

    def read(self, block: bytes) -> Request:
        if request := self._remembered.get(block):
            return request
        before = self._table()
        try:
            fields = {bytes(field[0]): bytes(field[1]) for field in self._decoder.decode(block, raw=True)}
        except hpack.OversizedHeaderListError:
            raise headers_too_large() from None
        except (hpack.HPACKError, ValueError, IndexError):  # the last two escape it on huge or missing integers
            raise BrokenConnection(ErrorCode.COMPRESSION_ERROR, "a header block is not valid HPACK") from None
        request = Request(fields.get(b":method", b""), fields.get(b":path", b""), fields.get(b"content-type", b""))
        if self._table() != before or len(self._remembered) >= MAX_REMEMBERED_BLOCKS:
            self._remembered.clear()
        else:
            self._remembered[block] = request
        return request

    def _table(self) -> object:
        table = self._decoder.header_table
        return table.maxsize, tuple(table.dynamic_entries)


def headers_too_large() -> BrokenConnection:
    return BrokenConnection(ErrorCode.ENHANCE_YOUR_CALM, f"a call's headers are over {MAX_HEADER_BYTES} bytes")


def _constant_block(fields: dict[str, str]) -> bytes:
    """Valid at any time and under any settings, because it declares a dynamic table of size 0."""
    encoder = hpack.Encoder()
    encoder.header_table_size = 0
    return encoder.encode([hpack.NeverIndexedHeaderTuple(*field) for field in fields.items()], huffman=False)


@cache
def response_block(http_status: int = 200) -> bytes:
    return _constant_block({":status": str(http_status), "content-type": "application/grpc"})


@cache
def trailer_block(status: Status, message: str) -> bytes:
    """`message` is one of a few sentences of ours, in plain ASCII."""
    return _constant_block({"grpc-status": str(status.value)} | ({"grpc-message": message} if message else {}))


@cache
def refusal_block(status: Status, message: str, http_status: int) -> bytes:
    """Headers and trailers in one, for a call that has had no reply."""
    fields = {":status": str(http_status), "content-type": "application/grpc", "grpc-status": str(status.value)}
    return _constant_block(fields | ({"grpc-message": message} if message else {}))

"""Header blocks. `hpack` is pure Python and would cost more than the rest of a call, so it seldom runs."""

import re
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import hpack

from payload_processor.server.transports.direct.frames import MAX_HEADER_BYTES, BrokenConnection, ErrorCode

MAX_REMEMBERED_BLOCKS = 16
# RFC 9113, sections 8.2.1, 8.2.2 and 8.3.1.
_NAME = re.compile(rb":?[^\x00-\x20A-Z:\x7f-\xff]+")
_BAD_VALUE = re.compile(rb"[\x00\r\n]|\A[ \t]|[ \t]\Z")
_OF_HTTP_1 = {b"connection", b"proxy-connection", b"keep-alive", b"transfer-encoding", b"upgrade"}
_REQUIRED = {b":method", b":scheme", b":path"}
_NOT_POST, _OTHER_CONTENT = (405, "the method is not POST"), (415, "the content type is not gRPC's")
_LENGTH = re.compile(rb"[0-9]{1,18}")


class Status(IntEnum):
    OK = 0
    RESOURCE_EXHAUSTED = 8
    UNIMPLEMENTED = 12
    INTERNAL = 13


class Request(NamedTuple):
    """What one header block says. A block that is neither a request nor trailers is malformed."""

    path: bytes
    not_grpc: tuple[int, str] | None  # the HTTP status that says so, and why
    content_length: int | None
    is_request: bool
    is_trailers: bool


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
            fields = [(bytes(field[0]), bytes(field[1])) for field in self._decoder.decode(block, raw=True)]
        except hpack.OversizedHeaderListError:
            raise headers_too_large() from None
        except (hpack.HPACKError, ValueError, IndexError):  # the last two escape it on huge or missing integers
            raise BrokenConnection(ErrorCode.COMPRESSION_ERROR, "a header block is not valid HPACK") from None
        request = _request_of(fields)
        if self._table() != before or len(self._remembered) >= MAX_REMEMBERED_BLOCKS:
            self._remembered.clear()
        else:
            self._remembered[block] = request
        return request

    def _table(self) -> object:
        table = self._decoder.header_table
        return table.maxsize, tuple(table.dynamic_entries)


def _request_of(fields: list[tuple[bytes, bytes]]) -> Request:
    values = dict(fields)
    pseudo = {name for name in values if name.startswith(b":")}
    lengths = {value for name, value in fields if name == b"content-length"}
    well_formed = (
        all(_is_allowed(name, value) for name, value in fields)
        and not any(name.startswith(b":") for name, _ in fields[len(pseudo) :])  # late, or repeated
        and len(lengths) <= 1
    )
    method = values.get(b":method", b"")
    required = {b":method", b":authority"} if method == b"CONNECT" else _REQUIRED
    complete = pseudo | {b":authority"} == required | {b":authority"} and all(map(values.get, required))
    is_grpc = values.get(b"content-type", b"").startswith(b"application/grpc")
    return Request(
        values.get(b":path", b""),
        _NOT_POST if method != b"POST" else None if is_grpc else _OTHER_CONTENT,
        int(lengths.pop()) if well_formed and lengths else None,
        is_request=well_formed and complete,
        is_trailers=well_formed and not pseudo,
    )


def _is_allowed(name: bytes, value: bytes) -> bool:
    if not _NAME.fullmatch(name) or _BAD_VALUE.search(value) or name in _OF_HTTP_1:
        return False
    if name == b"te":
        return value.lower() == b"trailers"
    return name != b"content-length" or bool(_LENGTH.fullmatch(value))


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
    content_type = "application/grpc" if http_status == 200 else "text/plain"
    fields = {":status": str(http_status), "content-type": content_type, "grpc-status": str(status.value)}
    return _constant_block(fields | ({"grpc-message": message} if message else {}))

"""Reading Envoy's headers and building our replies."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from functools import cache, lru_cache
from math import isfinite
from struct import Struct, calcsize
from typing import Any, NamedTuple

from google.protobuf import struct_pb2
from google.protobuf.message import DecodeError

from payload_processor.api.messages.headers import ENVOYS_OWN, Headers
from payload_processor.extproc import ext_proc_pb2 as pb
from payload_processor.pipeline.calling.served import TrackedHeaders
from payload_processor.pipeline.exchange.local_reply import LocalReply

SERVICE = "envoy.service.ext_proc.v3.ExternalProcessor"
METADATA_NAMESPACE = "payload_processor"
# Envoy takes any size, but other ext_proc clients (Google's load balancers) stop at 64 KB.
MAX_PIECE_BYTES = 62000
FRAMING_HEADERS = ("content-length", "transfer-encoding", "connection", "host")
# Envoy ends every message with its field 8, `metadata_context`, which is empty unless it is set to forward some.
NO_CONTEXT = b"\x42\x00"
_MAX_CHUNK_BYTES = 4096
_MAX_KEPT_CHARS = 32  # enough for the name of a backend
_STRUCT_CODES = {int: "d", float: "d", bool: "?"}  # as protobuf writes each in a `Value`
Changes = Mapping[str, str | Sequence[str]]
Push = Callable[[list[bytes]], Awaitable[None]]
# Most messages are answered without running a hook, and then without the cost of a coroutine.
Replies = list[bytes] | Coroutine[Any, Any, list[bytes]]
_read_columns = pb.HeaderColumns.FromString
# By how a response's headers begin when Envoy writes them.
_STATUSES = {
    pb.HeaderMap(headers=[pb.HeaderValue(key=":status", raw_value=b"%d" % status)]).SerializeToString(): status
    for status in range(200, 600)
}
_STATUS_BYTES = len(next(iter(_STATUSES)))


# After an HTTP/1.1 body, Envoy tells of its end in a message of its own.
REQUEST_END = pb.ProcessingRequest(request_body=pb.HttpBody(end_of_stream=True)).SerializeToString() + NO_CONTEXT
RESPONSE_END = pb.ProcessingRequest(response_body=pb.HttpBody(end_of_stream=True)).SerializeToString() + NO_CONTEXT


async def awaited(replies: Replies) -> list[bytes]:
    return replies if isinstance(replies, list) else await replies


def chunk_in(message: bytes) -> bytes | None:
    """The body of a serialised message that is only a small piece of a response, and not its last. Else None.

    Between two chunks the parser's code leaves the CPU's caches, and running it costs a tenth of a whole chunk.
    """
    before = _before_chunk(len(message)) if len(message) <= _MAX_CHUNK_BYTES else None
    if before and message.startswith(before) and message.endswith(NO_CONTEXT):
        return message[len(before) : -2]
    return None


@cache
def _before_chunk(message_size: int) -> bytes:
    """What protobuf writes before the body in such a message. Nothing if none has this size."""
    for before_size in (4, 5, 6):  # two tags, and two lengths of one or two bytes
        body = bytes(max(message_size - before_size - len(NO_CONTEXT), 0))
        data = pb.ProcessingRequest(response_body=pb.HttpBody(body=body)).SerializeToString()
        if body and len(data) == before_size + len(body):
            return data[:before_size]
    return b""


def read_headers(message: pb.Incoming.Headers) -> TrackedHeaders:
    try:
        columns = _read_columns(message.headers).headers
    except DecodeError:  # a value that is not UTF-8
        return _read_each_header(message.headers)
    names, values = columns.key[:], columns.raw_value[:]
    by_name, joined = dict(zip(names, values)), "".join(names)  # noqa: B905
    # An empty value is left out of its column, which puts the two out of step.
    if not (len(names) == len(values) == len(by_name) and joined == joined.lower()):
        return _read_each_header(message.headers)
    return TrackedHeaders.from_unique(by_name)


def read_status(message: pb.Incoming.Headers) -> int:
    return _STATUSES.get(message.headers[:_STATUS_BYTES]) or int(read_headers(message).get(":status", 0))


def read_details(message: pb.Incoming) -> str | None:
    """Envoy's `response.code_details`, if its filter is set to send them."""
    for entry in message.attributes[:]:
        if (details := _details_in(entry)) is not None:
            return details
    return None


@lru_cache(maxsize=16)
def _details_in(entry: bytes) -> str | None:
    [attributes] = pb.ProcessingRequest.FromString(b"\x4a" + _varint(len(entry)) + entry).attributes.values()
    details = attributes.fields.get("response.code_details")
    return None if details is None else details.string_value


def _read_each_header(header_map: bytes) -> TrackedHeaders:
    pairs = []
    for header in pb.HeaderMap.FromString(header_map).headers:
        raw = header.raw_value
        try:
            pairs.append((header.key, raw.decode() if raw else header.value))
        except UnicodeDecodeError:
            pairs.append((header.key, raw.decode("latin-1")))
    return TrackedHeaders(pairs)


def _mutate(mutation: pb.HeaderMutation, changes: Changes) -> None:
    for name, change in changes.items():
        values = (change,) if isinstance(change, str) else change
        if not values:
            mutation.remove_headers.append(name)
        for position, value in enumerate(values):
            option = mutation.set_headers.add()
            option.header.key, option.header.raw_value = name, value.encode()
            if position:
                option.append.value = True


def apply_mutation(headers: Headers, mutation: pb.HeaderMutation) -> None:
    """Does to `headers` what Envoy would."""
    for name in mutation.remove_headers:
        del headers[name]
    for option in mutation.set_headers:
        (headers.add if option.append.value else headers.__setitem__)(
            option.header.key, option.header.raw_value.decode()
        )


def reply(kind: str, changes: Changes | None = None, body: bytes | None = None) -> bytes:
    """Answers a message outside full duplex, or a headers or trailers message in it. `kind` is its field name."""
    if body is not None:
        return _build_reply(kind, changes, body)
    if not changes:
        return _UNCHANGED[kind]
    mutation = b""  # protobuf merges messages that are joined
    for name, values in changes.items():
        if isinstance(values, str):
            mutation += _before_value(name, len(value := values.encode())) + value
        else:
            mutation += _mutation({name: values}) if values else _removal(name)
    before, after = _around_mutation(kind, len(mutation))
    return before + mutation + after


def _mutation(changes: Changes) -> bytes:
    _mutate(mutation := pb.HeaderMutation(), changes)
    return mutation.SerializeToString()


@lru_cache(maxsize=256)
def _removal(name: str) -> bytes:
    return _mutation({name: ()})


@lru_cache(maxsize=1024)
def _before_value(name: str, size: int) -> bytes:
    """What protobuf writes before a header's value depends only on its length, and building it is slow."""
    return _mutation({name: ["x" * size]}).removesuffix(b"x" * size)


@lru_cache(maxsize=1024)
def _around_mutation(kind: str, size: int) -> tuple[bytes, bytes]:
    """A mutation stands inside three fields that each begin with their length."""
    after = pb.CommonResponse(clear_route_cache=kind.startswith("request")).SerializeToString()
    before = b"\x12" + _varint(size)
    for tag in (b"\x0a", _UNCHANGED[kind][:1]):
        before = tag + _varint(len(before) + size + len(after)) + before
    return before, after


def _build_reply(kind: str, changes: Changes | None, body: bytes | None) -> bytes:
    message = pb.ProcessingResponse()
    common = getattr(message, kind).response
    if changes:
        _mutate(common.header_mutation, changes)
        common.clear_route_cache = kind.startswith("request")
    if body:
        common.body_mutation.body = body
    elif body is not None:
        common.body_mutation.clear_body = True
    return message.SerializeToString()


def pieces(kind: str, body: bytes, end: bool) -> list[bytes]:
    """Sends body bytes in full duplex."""
    size = len(body)
    if size <= MAX_PIECE_BYTES:
        before, after = _around_piece(kind, size, end)
        return [before + body + after]
    view, replies = memoryview(body), []
    for start in range(0, size, MAX_PIECE_BYTES):
        piece = view[start : start + MAX_PIECE_BYTES]
        before, after = _around_piece(kind, len(piece), end and start + len(piece) == size)
        replies.append(b"".join((before, piece, after)))
    return replies


def chunk_replies(body: bytes) -> list[bytes]:
    """The `pieces` for some of a response that goes on."""
    if 0 < len(body) <= _MAX_CHUNK_BYTES:
        return [_before_reply_chunk(len(body)) + body]
    return pieces("response_body", body, False) if body else []


@cache
def _before_reply_chunk(size: int) -> bytes:
    before, _ = _around_piece("response_body", size, False)
    return before


@lru_cache(maxsize=4096)
def _around_piece(kind: str, size: int, end: bool) -> tuple[bytes, bytes]:
    """What protobuf writes before and after a body depends only on its length, and building it is slow."""
    message = pb.ProcessingResponse()
    piece = getattr(message, kind).response.body_mutation.streamed_response
    piece.body, piece.end_of_stream = bytes(size), end
    data = message.SerializeToString()
    body_end = len(data) - len(pb.StreamedBodyResponse(end_of_stream=end).SerializeToString())
    return data[: body_end - size], data[body_end:]


def immediate(local: LocalReply) -> bytes:
    message = pb.ProcessingResponse()
    response = message.immediate_response
    response.status.code, response.body, response.details = local.status, local.body, local.details
    # Envoy sets these itself, and refuses the whole reply over a header that it does not let us change.
    names = [n for n in local.headers if not n.startswith(ENVOYS_OWN) and n not in FRAMING_HEADERS]
    _mutate(response.headers, {name: local.headers.get_all(name) for name in names})
    return message.SerializeToString()


# The next two are appended to a reply: protobuf merges messages that are joined.


class _Layout(NamedTuple):
    """Of all metadata with the same names and types."""

    numbers: tuple[str, ...]  # the names of numbers and flags
    pack: Callable[..., bytes]  # writes those
    pieces: list[Any]  # its arguments, with a gap for each value
    others: tuple[str, ...]


def metadata(values: dict[str, Any]) -> bytes:
    """Put together from pieces that are kept, since protobuf is slow to build what a stream sends every few tokens."""
    numbers, pack, pieces, others = _layout(*values, *map(type, values.values()))
    pieces = pieces.copy()
    pieces[1::2] = given = [*map(values.__getitem__, numbers)]
    if not all(map(isfinite, given)):
        return metadata(_struct_value(values))
    struct = pack(*pieces)
    for name in others:
        is_short = type(value := values[name]) is str and len(value) <= _MAX_KEPT_CHARS
        struct += _kept_field(name, value) if is_short else _field(name, value)
    return _before_metadata(len(struct)) + struct


@lru_cache(maxsize=64)
def _layout(*names_and_kinds: Any) -> _Layout:
    count = len(names_and_kinds) // 2
    kinds = dict(zip(names_and_kinds[:count], names_and_kinds[count:], strict=True))
    numbers = {name: _STRUCT_CODES[kind] for name, kind in kinds.items() if kind in _STRUCT_CODES}
    layout = "<"
    pieces: list[bytes | None] = []
    for name, code in numbers.items():
        before = _field(name, kinds[name]())[: -calcsize(code)]
        layout += f"{len(before)}s{code}"
        pieces += (before, None)
    return _Layout(tuple(numbers), Struct(layout).pack, pieces, tuple(name for name in kinds if name not in numbers))


def _field(name: str, value: Any) -> bytes:
    struct = struct_pb2.Struct()
    struct.update(_struct_value({name: value}))
    return struct.SerializeToString()


_kept_field = lru_cache(maxsize=256)(_field)


@lru_cache(maxsize=256)
def _before_metadata(size: int) -> bytes:
    """Our namespace's struct ends the message, inside four fields that each begin with their length."""
    name = METADATA_NAMESPACE.encode()
    before = b""
    for tag, sibling in ((b"\x2a", b""), (b"\x12", b"\x0a%c%b" % (len(name), name)), (b"\x0a", b""), (b"\x42", b"")):
        before = sibling + tag + _varint(len(before) + size) + before
    return before


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _struct_value(value: Any) -> Any:
    """Protobuf refuses lone surrogates, which clients can send. JSON has no infinity."""
    if isinstance(value, float):
        return value if isfinite(value) else None
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-8", "replace").decode()
    if isinstance(value, dict):
        return {_struct_value(str(name)): _struct_value(item) for name, item in value.items()}
    return [_struct_value(item) for item in value] if isinstance(value, list | tuple) else value


def mode_override(request_body_mode: pb.BodySendMode, response_body_mode: pb.BodySendMode) -> bytes:
    # A body mode that is left out becomes NONE, and without trailers a response that has them never ends.
    mode = pb.ProcessingMode(
        request_body_mode=request_body_mode,
        request_trailer_mode=pb.SEND,
        response_header_mode=pb.SEND,
        response_body_mode=response_body_mode,
        response_trailer_mode=pb.SKIP if response_body_mode == pb.NONE else pb.SEND,
    )
    return pb.ProcessingResponse(mode_override=mode).SerializeToString()


def _unchanged(kind: str) -> bytes:
    message = pb.ProcessingResponse()
    getattr(message, kind).SetInParent()
    return message.SerializeToString()


_UNCHANGED = {
    f"{side}_{part}": _unchanged(f"{side}_{part}")
    for side in ("request", "response")
    for part in ("headers", "body", "trailers")
}

"""Editing what AWS wraps in the binary frames of an event stream, or in base64, and wrapping it again.

Unlike the Bedrock provider's decoder, this refuses nothing: a body that is broken or cut short must lose its keys too.
"""

import re
import struct
from base64 import b64decode, b64encode
from collections.abc import Callable
from zlib import crc32

Edit = Callable[[bytes], bytes]
_PRELUDE = struct.Struct(">III")  # the frame's length, its headers' length, and a checksum of both
_CRC_BYTES = 4
_BETWEEN = b"\0"  # which no JSON has
# Each event of InvokeModelWithResponseStream: see PayloadPart in Bedrock's API reference.
_IN_BASE64 = re.compile(rb'("bytes": ?")([A-Za-z0-9+/]++={0,2})')


def edit_unwrapped(body: bytes, edit: Edit) -> bytes:
    """`edit` sees all events at once, and must leave its own result as it is. It sees any other body whole."""
    blocks, payloads, rest = _frames(body)
    if not payloads:
        return _edit_base64(edit(body), edit)
    joined = _BETWEEN.join([*payloads, rest])
    parts = _edit_base64(edit(joined), edit).split(_BETWEEN, len(payloads))
    # SageMaker's payloads are no events, but pieces of the model server's stream that may end anywhere.
    if (edited := edit(whole := b"".join(parts))) != whole:
        parts = [edited]
    new_blocks = {block: edit(block) for block in set(blocks)}
    framed = (_frame(new_blocks[block], part) for block, part in zip(blocks, parts, strict=False))
    return b"".join([*framed, *parts[len(blocks) :]])


def _frames(body: bytes) -> tuple[list[bytes], list[bytes], bytes]:
    """The headers and the payloads of the sound frames at the start, and what follows them."""
    blocks, payloads, at = [], [], 0
    while len(body) - at >= _PRELUDE.size:
        total, header_bytes, checksum = _PRELUDE.unpack_from(body, at)
        if crc32(body[at : at + 8]) != checksum:
            break
        frame, payload_start = body[at : at + total], _PRELUDE.size + header_bytes
        block, payload = frame[_PRELUDE.size : payload_start], frame[payload_start:-_CRC_BYTES]
        if frame != _frame(block, payload):
            break
        blocks.append(block)
        payloads.append(payload)
        at += total
    return blocks, payloads, body[at:]


def _frame(block: bytes, payload: bytes) -> bytes:
    lengths = struct.pack(">II", _PRELUDE.size + len(block) + len(payload) + _CRC_BYTES, len(block))
    front = lengths + crc32(lengths).to_bytes(_CRC_BYTES) + block + payload
    return front + crc32(front).to_bytes(_CRC_BYTES)


def _edit_base64(body: bytes, edit: Edit) -> bytes:
    joined = _BETWEEN.join(b64decode(text[: len(text) // 4 * 4]) for _, text in _IN_BASE64.findall(body))
    if not joined or (edited := edit(joined)) == joined:
        return body
    events = iter(edited.split(_BETWEEN))
    return _IN_BASE64.sub(lambda found: found[1] + b64encode(next(events, b"")), body)

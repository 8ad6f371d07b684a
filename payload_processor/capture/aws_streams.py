"""Editing what AWS wraps in the binary frames of an event stream, or in base64, and wrapping it again.

Unlike the Bedrock provider's decoder, this refuses nothing: a body that is broken or cut short must lose its keys too.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from zlib import crc32

from payload_processor.api.encoding.aws_frames import CRC_BYTES, PRELUDE, frame_of

Edit = Callable[[bytes], bytes]
_BETWEEN = b"\0"  # which no JSON has
# Each event of InvokeModelWithResponseStream: see PayloadPart in Bedrock's API reference.
_IN_BASE64 = re.compile(rb'("bytes": ?")([A-Za-z0-9+/]++={0,2})')


def edit_unwrapped(body: bytes, edit: Edit) -> bytes:
    """`edit` sees all events at once, and must leave its own result as it is. It sees any other body whole."""
    blocks, payloads, rest = _frames(body)
    if not payloads:
        return _edit_plain_and_base64(body, edit)
    parts = _edit_plain_and_base64(_BETWEEN.join([*payloads, rest]), edit).split(_BETWEEN, len(payloads))
    # SageMaker's payloads are no events, but pieces of the model server's stream that may end anywhere.
    if (edited := edit(whole := b"".join(parts))) != whole:
        parts = [edited]
    new_blocks = {block: edit(block) for block in set(blocks)}
    framed = (frame_of(new_blocks[block], part) for block, part in zip(blocks, parts, strict=False))
    return b"".join([*framed, *parts[len(blocks) :]])


def _frames(body: bytes) -> tuple[list[bytes], list[bytes], bytes]:
    """The headers and the payloads of the sound frames at the start, and what follows them."""
    blocks, payloads, at = [], [], 0
    while len(body) - at >= PRELUDE.size:
        total, header_bytes, checksum = PRELUDE.unpack_from(body, at)
        if crc32(body[at : at + 8]) != checksum:
            break
        frame, payload_start = body[at : at + total], PRELUDE.size + header_bytes
        block, payload = frame[PRELUDE.size : payload_start], frame[payload_start:-CRC_BYTES]
        if frame != frame_of(block, payload):
            break
        blocks.append(block)
        payloads.append(payload)
        at += total
    return blocks, payloads, body[at:]


def _edit_plain_and_base64(body: bytes, edit: Edit) -> bytes:
    body = edit(body)
    joined = _BETWEEN.join(b64decode(text[: len(text) // 4 * 4]) for _, text in _IN_BASE64.findall(body))
    if not joined or (edited := edit(joined)) == joined:
        return body
    events = iter(edited.split(_BETWEEN))
    return _IN_BASE64.sub(lambda found: found[1] + b64encode(next(events, b"")), body)

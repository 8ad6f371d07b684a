"""A large request's tokens from a sample of its bytes, for when no decision hangs on the last few percent."""

import random

from payload_plugins.tokens.estimate import BYTES_PER_TOKEN, DENSE
from payload_processor import CycleState

_WINDOWS, _WINDOW_BYTES = 64, 128
LEAST_BYTES = _WINDOWS * _WINDOW_BYTES
_OFFSET = random.getrandbits(32)  # so that no client can know what is sampled
# Media count by the piece, and escapes are longer than the text that they stand for. A few of either change little.
_MEDIA = (b'"image', b'image"', b'file"', b'"file_id', b"ileData", b"file_data", b'"document"', b"o_url")
_MOST_MEDIA, _MOST_ESCAPES = 2, 100
_SLIGHT_EDIT = 0.02  # such as a masked value, after which the same sample serves


def rough_input(state: CycleState) -> int | None:
    """Within about a quarter of `estimate_input`. None if the request is small, or is not mostly text."""
    raw = state.request.raw
    if len(raw) < LEAST_BYTES or not state.request.dialect.generates:
        return None
    earlier: tuple[int, int | None] = state.get(rough_input, (0, None))
    size, tokens = earlier
    if abs(len(raw) - size) > size * _SLIGHT_EDIT:
        state[rough_input] = _, tokens = len(raw), _from_sample(raw)
    return tokens


def _from_sample(raw: bytes) -> int | None:
    stride = len(raw) // _WINDOWS
    first = _OFFSET % (stride - _WINDOW_BYTES + 1)
    windows = [raw[start : start + _WINDOW_BYTES] for start in range(first, first + stride * _WINDOWS, stride)]
    if sum([b" " not in window and b":" not in window and window.isascii() for window in windows]) > _MOST_MEDIA:
        return None  # base64, or token ids
    sample = b"".join(windows)
    if sum(map(sample.count, _MEDIA)) > _MOST_MEDIA or sample.count(b"\\u") > _MOST_ESCAPES:
        return None
    text_bytes = len(sample) - sample.count(b'"') - sample.count(b"\\")
    weight = 2 * text_bytes - len(sample.translate(None, DENSE))
    return weight * len(raw) // (LEAST_BYTES * BYTES_PER_TOKEN)

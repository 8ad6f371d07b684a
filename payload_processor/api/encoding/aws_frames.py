"""The layout of a frame of application/vnd.amazon.eventstream.

A frame is its total length, its headers' length and a CRC32 of those two (4 bytes each, big-endian), then the
headers, the payload, and a CRC32 of all before it.
"""

import struct
from zlib import crc32

PRELUDE = struct.Struct(">III")
CRC_BYTES = 4


def frame_of(header_block: bytes, payload: bytes) -> bytes:
    total = PRELUDE.size + len(header_block) + len(payload) + CRC_BYTES
    return _with_checksum(_with_checksum(struct.pack(">II", total, len(header_block))) + header_block + payload)


def _with_checksum(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(CRC_BYTES)

"""The bytes of a file of captures.

    file     MAGIC, a version byte, a salt of 16 bytes, 8 bytes that tell whether a key is the file's, and the entries
    entry    the sizes of its two parts, as little-endian 32-bit numbers; a sealed `Summary` as JSON; the sealed rest
    sealed   a nonce of 12 bytes, and AES-256-GCM under a key that comes from the gateway's secret and the salt
    the rest one zstd frame: a line of JSON with the bodies' sizes, a line with the `Captured`, and the bodies

Each entry stands alone, so a file that was cut short loses only its last one.
"""

import hmac
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from functools import cache, cached_property
from itertools import accumulate, pairwise
from operator import attrgetter
from pathlib import Path
from struct import Struct
from typing import Any, BinaryIO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import TypeAdapter

from payload_processor.api.encoding.jsoncodec import dump_json, load_json
from payload_processor.capture.record import Captured, Summary

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

KEY_PURPOSE = "capture"
MAGIC, VERSION = b"PPCAPTURE", 1
FILE_NAME = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{8}\.capture")
_SALT_BYTES, _CHECK_BYTES, _NONCE_BYTES = 16, 8, 12
HEADER_BYTES = len(MAGIC) + 1 + _SALT_BYTES + _CHECK_BYTES
_SIZES = Struct("<II")
_BODY = "$body"
_searched = attrgetter(
    *("id", "reply_id", "path", "outcome", "status", "code", "refused_by", "client", "user", "key_name"),
    *("model", "profile", "backend", "prompt", "error"),
)
_SUMMARY_FIELDS = [field.name for field in fields(Summary)]


class Unreadable(Exception):
    """The message says why, in words for the operator."""


class WrongSecret(Unreadable):
    pass


def new_file_name() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{os.urandom(4).hex()}.capture"


def capture_files(folder: Path) -> list[Path]:
    """Oldest first. Whatever else is in the folder is somebody else's."""
    return [folder / name for name in sorted(os.listdir(folder)) if FILE_NAME.fullmatch(name)]


@dataclass(frozen=True, slots=True)
class Entry:
    """`offset` and `size` are those of the sealed rest."""

    summary: Summary
    file: "CaptureFile"
    offset: int
    size: int
    words: str  # the summary's, for searching

    def load(self) -> Captured:
        try:
            with self.file.path.open("rb") as stream:
                stream.seek(self.offset)
                plain = zstd.decompress(self.file.unseal(stream.read(self.size)))
        except OSError as error:
            raise Unreadable(f"cannot read {self.file.path}: {error.strerror}") from None
        except (InvalidTag, ValueError):
            raise Unreadable(f"the capture of {self.summary.id} in {self.file.path} is damaged") from None
        sizes, described, data = plain.split(b"\n", 2)
        bodies = [data[start:end] for start, end in pairwise(accumulate(json.loads(sizes), initial=0))]
        plain_fields = json.loads(described, object_hook=lambda it: bodies[it[_BODY]] if _BODY in it else it)
        return _adapter().validate_python({**plain_fields, "summary": self.summary})


@cache
def _adapter() -> TypeAdapter[Captured]:
    return TypeAdapter(Captured)


class CaptureFile:
    """Without a `salt` it is a new file, which begins with `header`."""

    def __init__(self, path: Path, key: bytes, salt: bytes | None = None) -> None:
        salt = salt or os.urandom(_SALT_BYTES)
        check = hmac.digest(key, b"check" + salt, "sha256")[:_CHECK_BYTES]
        self.path = path
        self.header = MAGIC + bytes([VERSION]) + salt + check
        self.damaged = 0  # entries that reading has had to pass over
        self._cipher = AESGCM(hmac.digest(key, b"seal" + salt, "sha256"))
        self._read_up_to = HEADER_BYTES

    @classmethod
    def open(cls, path: Path, key: bytes) -> "CaptureFile | None":
        """None for a file whose header is not all there yet."""
        with path.open("rb") as stream:
            header = stream.read(HEADER_BYTES)
        if len(header) < HEADER_BYTES and MAGIC.startswith(header[: len(MAGIC)]):
            return None
        if not header.startswith(MAGIC):
            raise Unreadable(f"{path} is not a file of captures")
        if (version := header[len(MAGIC)]) != VERSION:
            raise Unreadable(f"{path} is in version {version} of the format; this release reads version {VERSION}")
        file = cls(path, key, header[len(MAGIC) + 1 : -_CHECK_BYTES])
        if file.header != header:
            raise WrongSecret(
                f"{path} was written with another secret; give the gateway's --secret-file or --state-dir"
            )
        return file

    def entry_for(self, captured: Captured) -> bytes:
        bodies: list[bytes] = []

        def plain(value: Any) -> Any:
            if not isinstance(value, bytes):
                return {name: item for name, item in vars(value).items() if name != "summary"}
            if value not in bodies:  # a request often goes on as it came
                bodies.append(value)
            return {_BODY: bodies.index(value)}

        described = json.dumps(captured, default=plain, separators=(",", ":")).encode()
        rest = b"".join([dump_json([len(body) for body in bodies]), b"\n", described, b"\n", *bodies])
        summary = dump_json({name: getattr(captured.summary, name) for name in _SUMMARY_FIELDS})
        first, second = (
            self._seal(summary),
            self._seal(self._compressor.compress(rest, zstd.ZstdCompressor.FLUSH_FRAME)),
        )
        return b"".join([_SIZES.pack(len(first), len(second)), first, second])

    @cached_property
    def _compressor(self) -> zstd.ZstdCompressor:
        """Kept, as a new one has to fault in its tables."""
        return zstd.ZstdCompressor(1)

    def _seal(self, plain: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, None)

    def unseal(self, sealed: bytes) -> bytes:
        return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)

    def new_entries(self) -> Iterator[Entry]:
        """Those that have been written whole since the last call."""
        with suppress(FileNotFoundError):
            if (end := self.path.stat().st_size) > self._read_up_to:
                with self.path.open("rb") as stream:
                    yield from self._entries(stream, end)

    def _entries(self, stream: BinaryIO, end: int) -> Iterator[Entry]:
        while self._read_up_to + _SIZES.size <= end:
            stream.seek(self._read_up_to)
            first, second = _SIZES.unpack(stream.read(_SIZES.size))
            offset = self._read_up_to + _SIZES.size + first
            if offset + second > end:
                return
            if not first:  # after a crash, a file may end in zeros
                return
            self._read_up_to = offset + second
            try:
                summary = Summary(**load_json(self.unseal(stream.read(first))))
            except (InvalidTag, ValueError):
                self.damaged += 1
            else:
                yield Entry(
                    summary, self, offset, second, " ".join(map(str, filter(None, _searched(summary)))).casefold()
                )

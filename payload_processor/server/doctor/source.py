"""Getting an Envoy's config from a file, a ConfigMap, standard input or its admin interface."""

import asyncio
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from payload_processor.api.resources.files import file_text
from payload_processor.config.document import ConfigError, read_text
from payload_processor.config.manifests import Entry, entries_in
from payload_processor.server.settings import SettingsError

MAX_SOURCE_BYTES = 256 * 2**20
ADMIN_SECONDS = 30
_BOOTSTRAP = re.compile(r"""(static|dynamic)(_r|R)esources["']?\s*:""")


def _is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


@dataclass(frozen=True)
class Files:
    """Where to find the files that a bootstrap names: beside it, or among the keys of its manifest's ConfigMaps."""

    directory: Path
    entries: Sequence[Entry] = ()

    def read(self, path: str) -> Any:
        for entry in self.entries:
            if entry.key == Path(path).name:
                return _parse(entry.text, entry.key)
        return _parse(_file_text(self.directory / path), str(self.directory / path))


def read_source(source: str) -> list[tuple[Any, Files]]:
    """The one config that it is, or each bootstrap that its ConfigMaps hold."""
    path = Path(source).expanduser()
    if _is_url(source):
        name = "the admin interface's answer"
        return [(_parse(_text(asyncio.run(_fetch_dump(source)), name), name), Files(Path()))]
    name = "standard input" if source == "-" else str(path)
    text = _text(sys.stdin.buffer.read(MAX_SOURCE_BYTES + 1), name) if source == "-" else _file_text(path)
    if (entries := entries_in(text)) is None:
        return [(_parse(text, name), Files(path.parent))]
    bootstraps = [entry for entry in entries if _BOOTSTRAP.search(entry.text) and not entry.key.endswith(".sh")]
    if not bootstraps:
        keys = ", ".join(entry.key for entry in entries) or "none"
        raise SettingsError(f"{name}: no key of a ConfigMap holds an Envoy bootstrap; the keys are: {keys}")
    return [
        (_parse(*entry.placed(name)), Files(path.parent, sorted(entries, key=entry.is_apart_from)))
        for entry in bootstraps
    ]


def _file_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return _text(file.read(MAX_SOURCE_BYTES + 1), str(path))
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read: {error.strerror}") from None


def _text(content: bytes, name: str) -> str:
    if len(content) > MAX_SOURCE_BYTES:
        raise SettingsError(f"{name} is larger than {MAX_SOURCE_BYTES >> 20} MiB")
    try:
        return file_text(content)
    except UnicodeDecodeError:
        raise SettingsError(f"{name} is not text; give Envoy's config as YAML or JSON") from None


def _parse(text: str, name: str) -> Any:
    try:
        return json.loads(text)  # dumps can be far larger than the YAML reader allows
    except (ValueError, RecursionError):
        pass
    try:
        return read_text(text, name, Path()).data
    except ConfigError as error:
        raise SettingsError(str(error)) from None


async def _fetch_dump(address: str) -> bytes:
    """Errors leave the URL out, since it can hold a password."""
    try:
        url = urlsplit(address)
        if not url.path.endswith("/config_dump"):
            url = url._replace(path=url.path.rstrip("/") + "/config_dump", query="include_eds")
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(ADMIN_SECONDS)) as session,
            session.get(url.geturl(), allow_redirects=False) as reply,
        ):
            if reply.status != 200:
                raise SettingsError(f"/config_dump answered {reply.status}; is this URL Envoy's admin interface?")
            content = bytearray()
            while len(content) <= MAX_SOURCE_BYTES and (piece := await reply.content.readany()):
                content += piece
            return bytes(content)
    except TimeoutError:
        raise SettingsError(f"Envoy's admin interface did not answer within {ADMIN_SECONDS} seconds") from None
    except aiohttp.ClientConnectorError as error:
        raise SettingsError(f"cannot reach Envoy's admin interface: {error}") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise SettingsError(f"cannot read from Envoy's admin interface: {type(error).__name__}") from None

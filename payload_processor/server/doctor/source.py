"""Getting an Envoy's config from a file, from standard input or from its admin interface."""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from payload_processor.api.files import file_text
from payload_processor.config.document import ConfigError, read_text
from payload_processor.server.settings import SettingsError

MAX_SOURCE_BYTES = 256 * 2**20
ADMIN_SECONDS = 30


def _is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def read_source(source: str) -> Any:
    if _is_url(source):
        return _parse(asyncio.run(_fetch_dump(source)), "the admin interface's answer")
    if source == "-":
        return _parse(sys.stdin.buffer.read(MAX_SOURCE_BYTES + 1), "standard input")
    return read_config_file(Path(source).expanduser())


def read_config_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return _parse(file.read(MAX_SOURCE_BYTES + 1), str(path))
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read: {error.strerror}") from None


def _parse(content: bytes, name: str) -> Any:
    if len(content) > MAX_SOURCE_BYTES:
        raise SettingsError(f"{name} is larger than {MAX_SOURCE_BYTES >> 20} MiB")
    try:
        text = file_text(content)
    except UnicodeDecodeError:
        raise SettingsError(f"{name} is not text; give Envoy's config as YAML or JSON") from None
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

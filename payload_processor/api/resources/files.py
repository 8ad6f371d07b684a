"""Files that an operator writes: reading them as text, and following them while serving."""

import asyncio
import json
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

from payload_processor.api.resources.background import in_background

POLL_SECONDS = 0.5
refused_files: set["WatchedFile"] = set()  # of this process: those whose last good text stays in force


def file_text(content: bytes) -> str:
    """Reads UTF-8 with or without a byte-order mark, and the UTF-16 that PowerShell's `>` writes."""
    return content.decode(json.detect_encoding(content))


def config_path(path: str | Path, info: ValidationInfo) -> Path:
    """Where a path in a config leads. Not resolved: Kubernetes updates a mounted file by swapping a symbolic link."""
    context = info.context or {}
    if (mounted := context.get("mounted")) and (own := Path(mounted, Path(path).name)).is_file():
        return own  # a ConfigMap does not say where it is mounted
    return Path(context.get("directory", ""), os.path.expanduser(path))


def _existing_file(path: Path, info: ValidationInfo) -> Path:
    path = config_path(path, info)
    if not path.is_file():
        raise ValueError(f"{path} is a directory, not a file" if path.is_dir() else f"there is no file {path}")
    return path


ExistingFile = Annotated[Path, AfterValidator(_existing_file)]


class FileChanges:
    """Files, compared by content: editors, ConfigMap updates and network file systems each change them differently.

    `contents` has, for each file as of the last change, its bytes or the reason why it could not be read.
    """

    def __init__(self, *paths: Path | None) -> None:
        self._paths = [path for path in paths if path]
        self.contents = self._last_look = self._look()

    def __bool__(self) -> bool:
        return bool(self._paths)

    def take_change(self, *, forced: bool = False) -> bool:
        """Looks once more. A change counts when two looks in a row agree, since a file may be half written."""
        before, self._last_look = self._last_look, self._look()
        if forced or before == self._last_look != self.contents:
            self.contents = self._last_look
            return True
        return False

    def text(self, position: int = 0) -> str:
        """Raises ValueError if that file could not be read. A removed one is empty."""
        content = self.contents[position]
        if isinstance(content, str):
            raise ValueError(content)
        return file_text(content)

    def _look(self) -> list[bytes | str]:
        return [_content_or_reason(path) for path in self._paths]


async def looks(hangup: asyncio.Event | None = None) -> AsyncIterator[bool]:
    """Yields each time that files should be looked at, and says whether `hangup` asked for it."""
    hangup = hangup or asyncio.Event()
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):
                await hangup.wait()
        forced = hangup.is_set()
        hangup.clear()
        yield forced


def _content_or_reason(path: Path) -> bytes | str:
    try:
        if path.is_file():
            return path.read_bytes()
        return "not a regular file" if path.exists() else b""  # reading a pipe would take its content away
    except OSError as error:
        return error.strerror or "cannot be read"


class WatchedFile:
    """Calls `apply` with the file's text now and, between `start` and `close`, after each change.

    A removed file reads as empty. `apply` raises ValueError for text that it cannot use. At first that is a config
    error; later it is logged and raises the alert, and the last good text stays in force. With `in_thread`, the later
    calls are made in a thread, so that a large file holds up no request.
    """

    def __init__(
        self, path: Path, apply: Callable[[str], None], logger: logging.Logger, *, in_thread: bool = False
    ) -> None:
        self._path = path
        self._in_thread = in_thread
        self._apply = apply
        self._logger = logger
        self._task: asyncio.Task[None] | None = None
        self._changes = FileChanges(path)
        try:
            self._apply_content()
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    def start(self) -> None:
        self._task = asyncio.create_task(self._follow())

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
        refused_files.discard(self)

    def _apply_content(self) -> None:
        self._apply(self._changes.text())

    async def _follow(self) -> None:
        async for _ in looks():
            if await asyncio.to_thread(self._changes.take_change):
                try:
                    if self._in_thread:
                        await in_background(self._apply_content)
                    else:
                        self._apply_content()
                except ValueError as error:
                    refused_files.add(self)
                    self._logger.error("keeping the last good content of %s: %s", self._path, error)
                else:
                    refused_files.discard(self)
                    self._logger.info("read %s again", self._path)

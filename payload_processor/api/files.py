"""Files that an operator writes: reading them as text, and following them while serving."""

import asyncio
import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

POLL_SECONDS = 0.5


def file_text(content: bytes) -> str:
    """Reads UTF-8 with or without a byte-order mark, and the UTF-16 that PowerShell's `>` writes."""
    return content.decode(json.detect_encoding(content))


def _existing_file(path: Path, info: ValidationInfo) -> Path:
    # Not resolved: Kubernetes updates a mounted ConfigMap by swapping a symbolic link.
    path = Path((info.context or {}).get("directory", ""), path.expanduser())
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

    def _look(self) -> list[bytes | str]:
        return [_content_or_reason(path) for path in self._paths]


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
    error; later it is logged, and the last good text stays in force. With `in_thread`, the later calls are made in
    a thread, so that a large file holds up no request.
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

    def _apply_content(self) -> None:
        [content] = self._changes.contents
        if isinstance(content, str):
            raise ValueError(content)
        self._apply(file_text(content))

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if await asyncio.to_thread(self._changes.take_change):
                try:
                    if self._in_thread:
                        await asyncio.to_thread(self._apply_content)
                    else:
                        self._apply_content()
                except ValueError as error:
                    self._logger.error("keeping the last good content of %s: %s", self._path, error)
                else:
                    self._logger.info("read %s again", self._path)

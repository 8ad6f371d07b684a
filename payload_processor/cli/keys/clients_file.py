"""The clients of a file, which is a `clientsFile` or a config that lists them itself."""

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from payload_processor.api.resources.files import file_text
from payload_processor.cli.keys.yaml_text import NotEditable, YamlText
from payload_processor.config.document import ConfigError, Location, read_file, read_text


@dataclass(frozen=True)
class Owner:
    """A client, or one of its users."""

    client: str
    user: str | None
    at: Location
    keys: list[dict[str, Any]]


class ClientsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._document = read_file(path) if path.exists() else read_text("", str(path), path.parent)
        data = self._document.data
        self.at: Location = ("clients",) if isinstance(data, dict) else ()
        self.points_to: Path | None = None
        if isinstance(data, dict) and "plugins" in data:
            types = [isinstance(one, dict) and one.get("type") for one in _listed(data["plugins"])]
            if "client-keys" not in types:
                raise ConfigError(f"{path}: has no client-keys")
            self.at = ("plugins", types.index("client-keys"), "parameters", "clients")
            parameters = self.at[:-1]
            if named := _value_at(data, (*parameters, "clientsFile")) or _value_at(data, (*parameters, "clients_file")):
                self.points_to = path.parent / Path(str(named)).expanduser()

    def owners(self) -> Iterator[Owner]:
        for at, client in self._entries(self.at):
            name = self._name(at, client)
            yield Owner(name, None, at, [key for _, key in self._entries((*at, "keys"))])
            for inner, user in self._entries((*at, "users")):
                yield Owner(name, self._name(inner, user), inner, [key for _, key in self._entries((*inner, "keys"))])

    def _entries(self, at: Location) -> Iterator[tuple[Location, dict[str, Any]]]:
        for position, entry in enumerate(_listed(_value_at(self._document.data, at))):
            if not isinstance(entry, dict):
                raise self._document.error((*at, position), "expected a mapping")
            yield (*at, position), entry

    def _name(self, at: Location, entry: dict[str, Any]) -> str:
        return self._document.spellings.get((*at, "name")) or str(entry.get("name", ""))

    def append(self, at: Location, item: dict[str, Any]) -> None:
        if self._document.data is None:
            self._save(lambda text: text.append((), item), {"clients": [item]})
            return
        _list_at(self._document.data, at).append(item)
        self._save(lambda text: text.append(at, item), self._document.data)

    def remove(self, places: list[tuple[Location, int]]) -> None:
        def edit(text: YamlText) -> None:
            for at, position in reversed(places):
                text.remove(at, position)

        for at, position in reversed(places):
            del _list_at(self._document.data, at)[position]
        self._save(edit, self._document.data)

    def _save(self, edit: Callable[[YamlText], None], expected: Any) -> None:
        """Only a text that reads as `expected` is written, and the gateway never sees half of it."""
        path = self.path.resolve()
        content = path.read_bytes() if path.exists() else b""
        line_end = "\r" if b"\r" in content and b"\n" not in content else "\n"
        text = YamlText(file_text(content).replace(line_end, "\n"))
        try:
            edit(text)
            is_right = _plain(read_text(text.text, "", path.parent).data) == _plain(expected)
        except (NotEditable, ConfigError):
            is_right = False
        if not is_right:
            raise ConfigError(f"{self.path}: is unchanged, as an anchor or a merge is in the way; edit it by hand")
        descriptor, scratch = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(text.text.replace("\n", line_end).encode(json.detect_encoding(content)))
                file.flush()
                os.fsync(descriptor)
            if path.exists():
                shutil.copymode(path, scratch)
                with suppress(PermissionError):
                    os.chown(scratch, path.stat().st_uid, path.stat().st_gid)
            os.replace(scratch, path)
        finally:
            Path(scratch).unlink(missing_ok=True)


@contextmanager
def opened(path: Path, *, may_be_new: bool) -> Iterator[ClientsFile]:
    """Locked, so that two scripts at once lose none of each other's changes."""
    try:
        path = ClientsFile(path).points_to or path
        if not may_be_new:
            path.stat()
        folder = os.open(path.resolve().parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield ClientsFile(path)
        finally:
            os.close(folder)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _value_at(data: Any, at: Location) -> Any:
    for step in at:
        data = _listed(data)[step] if isinstance(step, int) else data.get(step) if isinstance(data, dict) else None
    return data


def _list_at(data: Any, at: Location) -> list[Any]:
    if not at:
        return _listed(data)
    if not isinstance(holder := _value_at(data, at[:-1]), dict):
        raise ConfigError("client-keys has no parameters; give it `clients: []`")
    items = holder[at[-1]] = _listed(holder.get(at[-1]))
    return items


def _plain(data: Any) -> Any:
    """Removing a block's last item leaves it with no value, which means the same as an empty list."""
    if isinstance(data, dict):
        return {name: _plain(value) for name, value in data.items()}
    return ([_plain(item) for item in data] or None) if isinstance(data, list) else data

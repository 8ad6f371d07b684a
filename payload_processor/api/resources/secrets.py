"""Values that must never reach a log or a client."""

import os
from contextlib import suppress
from pathlib import Path
from threading import RLock
from typing import Any
from weakref import WeakSet

from pydantic import GetCoreSchemaHandler, ValidationInfo
from pydantic_core import CoreSchema, core_schema

from payload_processor.api.resources.files import config_path, file_text

REDACTED = "[redacted]"
# Replacing anything shorter would shred ordinary text.
_MIN_SCRUBBED_CHARS = 4


class _Values:
    """What one secret is, and was before its last rotation: requests sent earlier may still echo that."""

    def __init__(self, current: str) -> None:
        self.current = current
        self.previous = ""


_live: WeakSet[_Values] = WeakSet()
_live_lock = RLock()  # a watched file may be parsed in a thread


class Secret:
    """A parameter written as `{env: NAME}`, `{file: PATH}` or the text itself. Read it through `value`.

    While a Secret lives, its value is scrubbed from logs and from the errors that clients get.
    """

    def __init__(self, value: str = "", *, file: Path | None = None) -> None:
        self._values = _Values(value)
        self._file = file
        self.missing = ""  # why this is only a placeholder, for commands that need few of a config's secrets
        self._version: tuple[int, int, int] | None = None
        if file is not None:
            self._reread(file)
        with _live_lock:
            _live.add(self._values)

    @property
    def value(self) -> str:
        if self._file is not None:
            with suppress(OSError, ValueError):  # in the middle of a rotation the last value is the best there is
                self._reread(self._file)
        return self._values.current

    def _reread(self, file: Path) -> None:
        status = os.stat(file)
        version = (status.st_ino, status.st_mtime_ns, status.st_size)
        if version != self._version:
            value = file_text(file.read_bytes()).strip()
            if not value:
                raise ValueError(f"the file {file} is empty")
            if value != self._values.current:
                self._values.previous, self._values.current = self._values.current, value
            self._version = version

    def __repr__(self) -> str:
        return f"Secret({REDACTED})"

    @classmethod
    def _from_config(cls, source: Any, info: ValidationInfo) -> "Secret":
        if isinstance(source, Secret):
            return source
        if isinstance(source, str) and source:
            return cls(source)
        context = info.context or {}
        try:
            match source:
                case {"env": str(name), **rest} | {"file": str(name), **rest} if not rest and "secrets" in context:
                    return cls(context["secrets"].get(name) or _placeholder(name))
                case {"env": str(name), **rest} if not rest:
                    if not (value := os.environ.get(name, "").strip()):
                        raise LookupError(f"the environment variable {name} is not set")
                    return cls(value)
                case {"file": str(path), **rest} if not rest:
                    return cls._from_file(config_path(path, info))
        except LookupError as error:
            if context.get("placeholder_secrets"):
                placeholder = cls(_placeholder(next(iter(source.values()))))
                placeholder.missing = str(error)
                context.get("missing", []).append(str(error))
                return placeholder
            raise ValueError(str(error)) from None
        raise ValueError("a secret is {env: NAME} or {file: PATH}")

    @classmethod
    def _from_file(cls, path: Path) -> "Secret":
        try:
            return cls(file=path)
        except OSError as error:
            raise LookupError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ValueError(f"the file {path} is not text") from None

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.with_info_plain_validator_function(
            cls._from_config, serialization=core_schema.plain_serializer_function_ser_schema(repr)
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        sources = [
            {
                "type": "object",
                "properties": {key: {"type": "string"}},
                "required": [key],
                "additionalProperties": False,
            }
            for key in ("env", "file")
        ]
        return {"title": "secret", "anyOf": [*sources, {"type": "string"}]}


def _placeholder(name: str) -> str:
    return f"placeholder-for-{name}"


def live_values() -> set[str]:
    """What every live `Secret` is, or was before its last rotation."""
    with _live_lock:
        live = list(_live)
    values = {value for secret in live for value in (secret.current, secret.previous)}
    # A backend that quotes a credential usually leaves out its scheme.
    return values | {value.partition(" ")[2] for value in values if value.lower().startswith("bearer ")}


def scrub(text: str) -> str:
    """The text without the value of any live `Secret`."""
    for value in sorted(live_values(), key=len, reverse=True):
        if len(value) >= _MIN_SCRUBBED_CHARS:
            text = text.replace(value, REDACTED)
    return text

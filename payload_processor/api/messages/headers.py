"""HTTP headers that remember what plugins changed."""

# ruff: noqa: SLF001 (the functions at the end are members that plugins are not shown)

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from functools import lru_cache
from typing import Any, Self

from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.api.errors import Reject

# Envoy answers a longer value with a bare 500.
MAX_VALUE_BYTES = 16384
_SURELY_SHORT = MAX_VALUE_BYTES // 4  # in characters
ENVOYS_OWN = (":", "x-envoy-")
Change = str | list[str]  # a header's new value, or else its values, of which a removed one has none
_NOTHING: dict[str, Any] = {}  # shared, so it is replaced and never edited
_NAME = re.compile(r":?[!#$%&'*+.^_`|~0-9a-z-]+")
_ILLEGAL_IN_VALUE = re.compile("[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")


@lru_cache(maxsize=512)
def header_name(name: str) -> str:
    """The name in lower case. Raises ValueError unless it is legal in HTTP."""
    lowered = name.lower()
    if not name.isascii() or not _NAME.fullmatch(lowered):
        raise ValueError(f"{name[:64]!r} is not a legal header name")
    return lowered


def _header_value(name: str, value: Any) -> str:
    text = value if isinstance(value, str) else dump_json(value).decode()
    if not text.isprintable() and _ILLEGAL_IN_VALUE.search(text):
        problem = "contains a control character or invalid Unicode"
    elif len(text) > _SURELY_SHORT and len(text.encode()) > MAX_VALUE_BYTES:
        problem = f"is longer than {MAX_VALUE_BYTES} bytes"
    elif name == ":path" and (" " in text or "\t" in text):
        problem = "contains white space"
    else:
        return text
    raise Reject(400, f"The value for the header {name} {problem}.", code="invalid_header_value")


class Headers(MutableMapping[str, str]):
    """A case-insensitive mapping. Reading a repeated header joins its values; `get_all` keeps them apart.

    A value that is not a string is spelled as JSON. One that is not legal in HTTP raises a 400 `Reject`,
    since it usually comes from the client.
    """

    __slots__ = ("_changed", "_repeats", "_settled", "_values")

    def __init__(self, pairs: Mapping[str, str] | Iterable[tuple[str, str]] = ()) -> None:
        self._values: dict[str, str] = {}  # joined, for a repeated header
        self._repeats: dict[str, list[str]] = _NOTHING
        self._changed: dict[str, Change] = {}
        self._settled: dict[str, Change] = _NOTHING  # set by a plugin too, but there is nothing left to tell Envoy
        if pairs:
            for name, value in pairs.items() if isinstance(pairs, Mapping) else pairs:
                self._append(name.lower(), value)

    def _append(self, name: str, value: str) -> None:
        if name in self._values:
            self._repeats = self._repeats or {}
            self._repeats.setdefault(name, [self._values[name]]).append(value)
            value = self._values[name] + ("; " if name == "cookie" else ", ") + value
        self._values[name] = value

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def get(self, name: str, default: Any = None) -> Any:
        return self._values.get(name) or self._values.get(name.lower(), default)

    def get_all(self, name: str) -> list[str]:
        name = name.lower()
        return list(self._repeats.get(name) or [self._values[name]]) if name in self._values else []

    def __setitem__(self, name: str, value: Any) -> None:
        name = header_name(name)
        if not (type(value) is str and len(value) < _SURELY_SHORT and value.isprintable()) or (
            name == ":path" and " " in value
        ):
            value = _header_value(name, value)
        put_header(self, name, value)

    def add(self, name: str, value: Any) -> None:
        """Adds a value beside those that the header already has."""
        name = header_name(name)
        self._append(name, _header_value(name, value))
        self._changed[name] = self.get_all(name)

    def __delitem__(self, name: str) -> None:
        """Removes every value. An absent header is no error, and Envoy's own, such as `:path`, stay."""
        name = name.lower()
        if name in self._values and not name.startswith(ENVOYS_OWN):
            del self._values[name]
            self._repeats.pop(name, None)
            self._changed[name] = []

    def clear(self) -> None:
        for name in self:
            del self[name]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name.lower() in self._values

    def __iter__(self) -> Iterator[str]:
        return iter([*self._values])

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Headers({', '.join(self._values)})"  # names only: values hold credentials

    def pairs(self) -> list[tuple[str, str]]:
        """Every name and value, a repeated header once per value."""
        return [(name, value) for name in self._values for value in self.get_all(name)]

    def copy(self) -> Self:
        return object.__new__(type(self))._become(self)

    def _become(self, other: Headers) -> Self:
        self._values = other._values.copy()
        self._repeats = {name: [*values] for name, values in other._repeats.items()} if other._repeats else _NOTHING
        self._changed = other._changed.copy()
        self._settled = other._settled
        return self


def put_header(headers: Headers, name: str, value: str) -> None:
    """`headers[name] = value` without the checks, for a name in lower case and a value that are our own."""
    if name in headers._repeats:
        del headers._repeats[name]
    elif headers._values.get(name) == value:
        headers._settled = {**headers._settled, name: value}
        return
    headers._values[name] = headers._changed[name] = value


def came_with(headers: Headers, name: str) -> bool:
    """Whether a request that has not left yet has this header, or had it until a plugin took it."""
    return name in headers or name in headers._changed


def assigned_headers(headers: Headers) -> tuple[str, ...]:
    """The names that a plugin has set, also to the value that came, or removed."""
    return *headers._settled, *headers._changed

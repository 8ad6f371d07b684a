"""A place in an Envoy config, read as Envoy reads JSON: in either spelling of field names, and with defaults."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from payload_processor.server.settings import SettingsError


@cache
def _camel_case(name: str) -> str:
    return re.sub("_(.)", lambda found: found[1].upper(), name)


@dataclass(frozen=True)
class Node:
    """A field that is absent gives an empty Node, which is false. A field of the wrong type is an error."""

    value: Any = None
    field: str = "the config"

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, name: str) -> "Node":
        members = self._as(dict, "a map", {})
        return Node(members.get(name, members.get(_camel_case(name))), name)

    def __iter__(self) -> Iterator["Node"]:
        items = [self.value] if isinstance(self.value, dict) else self._as(list, "a list", [])
        return (Node(item, self.field) for item in items)

    def overlaid(self, other: "Node", *names: str) -> "Node":
        given = {name: other[name].value for name in names if other[name]}
        return Node(self._as(dict, "a map", {}) | given, self.field)

    @property
    def text(self) -> str:
        return str(self._as(str | int | float, "text", ""))

    @property
    def is_true(self) -> bool:
        return self._as(bool | str, "true or false", False) in (True, "true")

    def number(self, default: float = 0) -> float:
        return self._parsed(self.text, "a number") if self else default

    def seconds(self, default: float = 0) -> float:
        if isinstance(self.value, dict):
            return self["seconds"].number() + self["nanos"].number() / 1e9
        return self._parsed(self.text.removesuffix("s"), "a duration such as 10s") if self else default

    def enum(self, names: Sequence[str]) -> str:
        """`names` stand in the order of their numbers, so the first is the default."""
        spellings = {spelling: name for number, name in enumerate(names) for spelling in (name, str(number))}
        if (name := spellings.get(self.text.upper() or "0")) is None:
            raise self._mistake(f"one of {', '.join(names)}")
        return name

    @property
    def kind(self) -> str:
        """The full name of a typed config's message."""
        return (self["type_url"] if self._is_wrapped else self["@type"]).text.rpartition("/")[2]

    @property
    def fields(self) -> "Node":
        """A typed config's fields. Istio's users often wrap them in a TypedStruct."""
        return self["value"] if self._is_wrapped else self

    @property
    def _is_wrapped(self) -> bool:
        return self["@type"].text.endswith(".TypedStruct")

    def _as(self, kind: Any, expected: str, default: Any) -> Any:
        value = self.value
        if kind not in (dict, list) and isinstance(value, dict) and value.keys() == {"value"}:
            value = value["value"]  # the long form of an optional number or boolean
        if self and not isinstance(value, kind):
            raise self._mistake(expected)
        return value if self else default

    def _parsed(self, text: str, expected: str) -> float:
        try:
            return float(text)
        except ValueError:
            raise self._mistake(expected) from None

    def _mistake(self, expected: str) -> SettingsError:
        return SettingsError(f"this is no valid Envoy config: {self.field} must be {expected}")

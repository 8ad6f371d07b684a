"""Reading a client's JSON, with errors that name the field."""

import re
from typing import Any

from payload_plugins.translate.neutral import Json, invalid
from payload_processor import Reject

_INDEX = re.compile(r"\[\d+\]")


class Fields:
    """One JSON object at the path `at`. Null counts as absent, and `rest` is whatever was not read."""

    __slots__ = ("_index", "_name", "_parent", "rest")

    def __init__(self, value: Any, name: str = "", parent: "Fields | None" = None, index: int | None = None) -> None:
        self._name = name
        self._parent = parent
        self._index = index
        if not isinstance(value, dict):
            raise invalid(f"{self.at} must be an object.")
        self.rest: Json = value.copy()
        for item in value.values():
            if item is None:
                self.rest = {name: item for name, item in value.items() if item is not None}
                break

    @property
    def at(self) -> str:
        path = self._parent.path(self._name) if self._parent else self._name
        return path if self._index is None else f"{path}[{self._index}]"

    def path(self, name: str) -> str:
        return f"{at}.{name}" if (at := self.at) else name

    def general_path(self, name: str) -> str:
        """Without positions in lists."""
        return _INDEX.sub("", self.path(name))

    def any(self, name: str) -> Any:
        return self.rest.pop(name, None)

    def text(self, name: str) -> str | None:
        value = self.rest.pop(name, None)
        if value is None or type(value) is str:
            return value
        raise self._must_be(name, "a string")

    def required_text(self, name: str) -> str:
        value = self.rest.pop(name, None)
        if type(value) is str:
            return value
        raise invalid(f"{self.path(name)} is required.") if value is None else self._must_be(name, "a string")

    def number(self, name: str) -> float | None:
        value = self.rest.pop(name, None)
        if value is None or type(value) is int or type(value) is float:
            return value
        raise self._must_be(name, "a number")

    def integer(self, name: str) -> int | None:
        value = self.rest.pop(name, None)
        if value is None or type(value) is int:
            return value
        if type(value) is float and value.is_integer():
            return int(value)
        raise self._must_be(name, "an integer")

    def flag(self, name: str) -> bool | None:
        value = self.rest.pop(name, None)
        if value is None or type(value) is bool:
            return value
        raise self._must_be(name, "true or false")

    def json(self, name: str) -> Json | None:
        value = self.rest.pop(name, None)
        if value is None or type(value) is dict:
            return value
        raise self._must_be(name, "an object")

    def items(self, name: str) -> list[Any]:
        """A list. An absent one reads as empty."""
        value = self.rest.pop(name, None)
        if value is None or type(value) is list:
            return value or []
        raise self._must_be(name, "a list")

    def child(self, name: str) -> "Fields":
        """An object inside this one. An absent one reads as empty."""
        return Fields(self.json(name) or {}, name, self)

    def children(self, name: str) -> list["Fields"]:
        children: list[Fields] = []
        for item in self.items(name) if name in self.rest else ():
            children.append(Fields(item, name, self, len(children)))
        return children

    def texts(self, name: str) -> list[str]:
        """A list of strings, or one string."""
        value = self.any(name)
        if value is None:
            return []
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in items):
            raise self._must_be(name, "a string or a list of strings")
        return items

    def _must_be(self, name: str, wanted: str) -> Reject:
        return invalid(f"{self.path(name)} must be {wanted}.")

"""Reading a client's JSON, with errors that name the field."""

import re
from typing import Any

from payload_plugins.translate.neutral import Json, invalid

_INDEX = re.compile(r"\[\d+\]")


class Fields:
    """One JSON object at the path `at`. Null counts as absent, and `rest` is whatever was not read."""

    __slots__ = ("at", "rest")

    def __init__(self, value: Any, at: str = "") -> None:
        if not isinstance(value, dict):
            raise invalid(f"{at} must be an object.")
        self.at = at
        self.rest: Json = {name: item for name, item in value.items() if item is not None}

    def path(self, name: str) -> str:
        return f"{self.at}.{name}" if self.at else name

    def general_path(self, name: str) -> str:
        """Without positions in lists."""
        return _INDEX.sub("", self.path(name))

    def any(self, name: str) -> Any:
        return self.rest.pop(name, None)

    def text(self, name: str) -> str | None:
        value: str | None = self._typed(name, "a string", str)
        return value

    def required_text(self, name: str) -> str:
        value = self.text(name)
        if value is None:
            raise invalid(f"{self.path(name)} is required.")
        return value

    def number(self, name: str) -> float | None:
        value: float | None = self._typed(name, "a number", int, float)
        return value

    def integer(self, name: str) -> int | None:
        value = self._typed(name, "an integer", int, float)
        if isinstance(value, float) and not value.is_integer():
            raise invalid(f"{self.path(name)} must be an integer.")
        return None if value is None else int(value)

    def flag(self, name: str) -> bool | None:
        value: bool | None = self._typed(name, "true or false", bool)
        return value

    def json(self, name: str) -> Json | None:
        value: Json | None = self._typed(name, "an object", dict)
        return value

    def child(self, name: str) -> "Fields":
        """An object inside this one. An absent one reads as empty."""
        return Fields(self.json(name) or {}, self.path(name))

    def children(self, name: str) -> list["Fields"]:
        items = self._typed(name, "a list", list) or ()
        return [Fields(item, f"{self.path(name)}[{index}]") for index, item in enumerate(items)]

    def texts(self, name: str) -> list[str]:
        """A list of strings, or one string."""
        value = self.any(name)
        items = [] if value is None else value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in items):
            raise invalid(f"{self.path(name)} must be a string or a list of strings.")
        return items

    def _typed(self, name: str, wanted: str, *types: type) -> Any:
        value = self.rest.pop(name, None)
        if value is not None and type(value) not in types:
            raise invalid(f"{self.path(name)} must be {wanted}.")
        return value

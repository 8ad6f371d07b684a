"""Importing a library without what it loads only for features that we do not use. Each such takes megabytes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # the import system is asking
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


@contextmanager
def without(module: str, *, is_optional: bool) -> Iterator[None]:
    """To what is imported meanwhile, an optional module seems not to be installed. Any other loads when it is used."""
    stand_in: Any = None if is_optional else _Deferred(module)
    sys.modules.setdefault(module, stand_in)
    try:
        yield
    finally:
        if module in sys.modules and sys.modules[module] is stand_in:
            del sys.modules[module]

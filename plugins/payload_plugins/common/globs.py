"""Matching names against the globs of a config."""

import fnmatch
import re
from collections.abc import Iterable


class Globs:
    """`name in Globs([...])`. Brackets are a set of characters, and also themselves, as in `claude-*[1m]`."""

    def __init__(self, globs: Iterable[str]) -> None:
        self.globs = list(globs)
        readings = dict.fromkeys(reading for glob in self.globs for reading in (glob, glob.replace("[", "[[]")))
        self._has_all = "*" in self.globs
        self._pattern = re.compile("|".join(map(fnmatch.translate, readings)) or "(?!)")

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (self._has_all or self._pattern.match(name) is not None)

    @property
    def names(self) -> list[str]:
        """Those that are spelled out."""
        return [glob for glob in self.globs if "*" not in glob and "?" not in glob]

    def covers(self, glob: str) -> bool:
        """Whether these are sure to match every name that `glob` does."""
        if not re.search(r"[*?\[]", glob):
            return glob in self
        return glob in self.globs or glob in Globs([own for own in self.globs if not re.search(r"[?\[]", own)])

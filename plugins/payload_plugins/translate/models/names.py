"""One model's name, however a cloud or a router spells it."""

import re
from typing import NamedTuple

Version = tuple[int, int]
NEWEST: Version = (999, 0)

# A fine-tune's mark, or Bedrock's region and maker: us.anthropic.claude-opus-4-7.
_PREFIX = re.compile(r"^(?:ft:|(?:[a-z-]+\.)+(?=[a-z]))")
# Vertex's @20250929, Bedrock's :0, a router's :free, Claude Code's [1m].
_SUFFIX = re.compile(r"[@:\[].*", re.DOTALL)
# The minor number follows a dot or a dash, and is neither a date nor a size such as 32k.
_VERSION = re.compile(r"(?<!\d)(\d{1,2})(?!\d)(?:[.-](\d{1,2})(?![\da-z]))?")
# Azure's names once could not hold a dot: gpt-35-turbo, gpt-41.
_WITHOUT_DOT = re.compile(r"^gpt-?([3-9])(\d)?(?!\d)")


class ModelName(NamedTuple):
    full: str
    bare: str
    version: Version

    @classmethod
    def of(cls, name: str) -> "ModelName":
        full = name.lower()
        bare = _SUFFIX.sub("", _PREFIX.sub("", full.rpartition("/")[2]))
        bare = _WITHOUT_DOT.sub(lambda found: "gpt-" + ".".join(filter(None, found.groups())), bare)
        return cls(full, bare, version_in(bare))


def version_in(text: str) -> Version:
    found = _VERSION.search(text)
    return (int(found[1]), int(found[2] or 0)) if found else NEWEST

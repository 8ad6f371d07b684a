"""What `translate` needs to know about the requests of one client API."""

from collections.abc import Callable
from dataclasses import dataclass

from payload_plugins.translate.formats.spellings import Spellings
from payload_plugins.translate.neutral import Json, Request


@dataclass(frozen=True, slots=True)
class Format:
    spellings: Spellings
    read: Callable[[Json], Request] | None = None  # None if its requests can only be passed through

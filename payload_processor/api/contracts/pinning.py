"""What `payload-processor mcp pin` needs of the plugin that owns MCP servers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable


@dataclass(frozen=True, slots=True)
class PinReport:
    """`changes` are lines that show how the server's definitions differ from those that the file had."""

    file: Path
    definitions: int
    changes: list[str]


@runtime_checkable
class PinsServers(Protocol):
    @property
    def server_names(self) -> list[str]: ...

    @property
    def pinned_servers(self) -> list[str]: ...

    async def pin(self, name: str, *, save: bool) -> PinReport:
        """Raises OSError or ValueError, with a message fit to show."""

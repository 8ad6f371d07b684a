"""Taking tools out of a request. Nothing here raises on a wrong shape."""

from collections.abc import Callable
from typing import Any

from payload_processor.api.content.dialect import KeepsTool
from payload_processor.api.errors import Reject

# The name of a listed tool, and whether its calls come as `ToolCallDelta`.
Describe = Callable[[dict[str, Any]], tuple[str, bool]]


def tool_name(namespace: str, name: str) -> str:
    """One spelling for every API: Codex's `read` in `mcp__files` is Claude Code's `mcp__files__read`."""
    return name if namespace in ("", "functions") else f"{namespace.removesuffix('__')}__{name}"


def hosted_name(kind: Any) -> str:
    """A provider's own tool goes by its type, which for a search has many versions."""
    return "web_search" if str(kind).startswith("web_search") else str(kind)


def remove_tools(holder: dict[str, Any], key: str, describe: Describe, keeps: KeepsTool) -> list[dict[str, Any]]:
    """Gives those that it took out of the list. It leaves an empty list."""
    removed: list[dict[str, Any]] = []
    if isinstance(tools := holder.get(key), list):
        kept: list[Any] = []
        for tool in tools:
            (kept if not isinstance(tool, dict) or keeps(*describe(tool)) else removed).append(tool)
        holder[key] = kept
    return removed


def drop_fields(body: dict[str, Any], *names: str) -> None:
    """Providers refuse an empty list of tools, and a choice among none."""
    for name in names:
        body.pop(name, None)


def forced_but_removed(name: str = "") -> Reject:
    """An answer in text would not be what was asked for."""
    what = f'the tool "{name[:128]}", which this request' if name else "any of the tools, one of which this request"
    return Reject(403, f"The gateway's tool policy does not allow {what} requires.", code="tool_not_allowed")

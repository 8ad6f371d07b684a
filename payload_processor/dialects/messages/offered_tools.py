"""The tools that a Messages request offers."""

from typing import Any

from payload_processor.api.content.dialect import KeepsTool
from payload_processor.api.encoding.runs import unfolded
from payload_processor.dialects.common.offered_tools import drop_fields, forced_but_removed, remove_tools
from payload_processor.dialects.common.texts import objects

# Anthropic defines these, and the client runs them.
_CLIENT_TYPES = ("custom", "bash_", "text_editor_", "computer_", "memory_")


def keep_tools(body: dict[str, Any], keeps: KeepsTool) -> None:
    if body.get("mcp_servers") and not keeps("mcp", False):
        del body["mcp_servers"]
    if not (removed := remove_tools(body, "tools", _describe, keeps)):
        return
    names, left = [tool.get("name") for tool in removed], objects(body["tools"])
    match body.get("tool_choice"):
        case {"type": "tool", "name": str(name)} if name in names:
            raise forced_but_removed(name)
        case {"type": "any"} if not left:
            raise forced_but_removed()
    if not left:
        drop_fields(body, "tools", "tool_choice")
    elif markers := [tool["cache_control"] for tool in removed if tool.get("cache_control")]:
        # The marker on the last tool has all of them cached. A deferred tool may not have one.
        for last in [tool for tool in left if not tool.get("defer_loading")][-1:]:
            last.setdefault("cache_control", markers[-1])
    if any(tool.get("defer_loading") for tool in removed):
        _replace_references(body, names)


def _describe(tool: dict[str, Any]) -> tuple[str, bool]:
    kind = str(tool.get("type") or "custom")
    return "mcp" if kind == "mcp_toolset" else str(tool.get("name") or kind), kind.startswith(_CLIENT_TYPES)


def _replace_references(body: dict[str, Any], names: list[Any]) -> None:
    """A client's own search for tools may have found one that is gone, and a reference needs its definition."""
    messages = body.get("messages")
    for message in objects(unfolded(messages) if isinstance(messages, list) else messages):
        for result in objects(message.get("content")):
            for block in objects(result.get("content")):
                if block.get("type") == "tool_reference" and (name := block.get("tool_name")) in names:
                    block.clear()
                    block.update(type="text", text=f'The gateway\'s tool policy does not allow the tool "{name}".')

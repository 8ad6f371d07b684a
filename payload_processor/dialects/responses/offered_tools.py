"""The tools that a Responses request offers: in `tools`, in namespaces, and in items of its input."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from payload_processor.api.content.dialect import KeepsTool
from payload_processor.api.content.events import Opaque
from payload_processor.dialects.common.offered_tools import (
    drop_fields,
    forced_but_removed,
    hosted_name,
    remove_tools,
    tool_name,
)
from payload_processor.dialects.common.texts import objects

_OFFERING_ITEMS = ("additional_tools", "tool_search_output")
# The provider's own tools that a client runs, by the type of their calls' items in the OpenAI SDK.
CLIENT_RUN_TOOLS = {
    "local_shell_call": ("local_shell",),
    "shell_call": ("shell",),
    "apply_patch_call": ("apply_patch",),
    "computer_call": ("computer", "computer_use_preview"),
}


@dataclass(frozen=True, slots=True)
class UnreadCall(Opaque):
    """A call that no `ToolCallDelta` shows, to one of these `tools`. Dropping this event does not remove it."""

    tools: tuple[str, ...] = ()


def may_offer_tools(turn: dict[str, Any]) -> bool:
    return turn.get("type") in _OFFERING_ITEMS


def keep_tools(body: dict[str, Any], keeps: KeepsTool) -> None:
    holders = [body, *(item for item in objects(body.get("input")) if may_offer_tools(item))]
    if not sum(_remove(holder, keeps) for holder in holders):
        return
    choice, has_tools = body.get("tool_choice"), any(holder.get("tools") for holder in holders)
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        if _remove(choice, keeps) and not choice["tools"]:
            if choice.get("mode") == "required":
                raise forced_but_removed()
            body["tool_choice"] = "none"
    elif isinstance(choice, dict) and not keeps(*_describe("", choice)):
        raise forced_but_removed(_describe("", choice)[0])
    elif choice == "required" and not has_tools:
        raise forced_but_removed()
    if not has_tools:
        drop_fields(body, "tools", "tool_choice", "parallel_tool_calls")
    if emptied := [id(item) for item in holders[1:] if item["type"] == "additional_tools" and not item.get("tools")]:
        body["input"] = [item for item in body["input"] if id(item) not in emptied]


def _remove(holder: dict[str, Any], keeps: KeepsTool) -> int:
    if not isinstance(tools := holder.get("tools"), list):
        return 0
    count, holder["tools"] = 0, []
    for tool in tools:
        if not isinstance(tool, dict):
            is_kept = True
        elif tool.get("type") == "namespace" and tool.get("tools"):
            count += len(remove_tools(tool, "tools", partial(_describe, str(tool.get("name"))), keeps))
            is_kept = bool(tool["tools"])
        else:
            is_kept = keeps(*_describe("", tool))
        if is_kept:
            holder["tools"].append(tool)
    return count + len(tools) - len(holder["tools"])


def _describe(namespace: str, tool: dict[str, Any]) -> tuple[str, bool]:
    if tool.get("type") in ("function", "custom"):
        return tool_name(namespace or str(tool.get("namespace") or ""), str(tool.get("name"))), True
    return hosted_name(tool.get("type")), False

"""The tools that a chat request offers."""

from typing import Any

from payload_processor.api.content.dialect import KeepsTool
from payload_processor.dialects.common.offered_tools import drop_fields, forced_but_removed, hosted_name, remove_tools


def keep_tools(body: dict[str, Any], keeps: KeepsTool) -> None:
    if body.get("web_search_options") is not None and not keeps("web_search", False):
        del body["web_search_options"]
    for key, choice_key in (("tools", "tool_choice"), ("functions", "function_call")):
        if remove_tools(body, key, _describe, keeps):
            _check_choice(body, choice_key, keeps, has_tools=bool(body[key]))
            if not body[key]:
                drop_fields(body, key, choice_key, "parallel_tool_calls")


def _check_choice(body: dict[str, Any], key: str, keeps: KeepsTool, *, has_tools: bool) -> None:
    choice = body.get(key)
    if isinstance(choice, dict) and isinstance(allowed := choice.get("allowed_tools"), dict):
        if remove_tools(allowed, "tools", _describe, keeps) and not allowed["tools"]:
            if allowed.get("mode") == "required":
                raise forced_but_removed()
            body[key] = "none"
    elif isinstance(choice, dict) and not keeps(*_describe(choice)):
        raise forced_but_removed(_describe(choice)[0])
    elif choice in ("required", "any") and not has_tools:
        raise forced_but_removed()


def _describe(tool: dict[str, Any]) -> tuple[str, bool]:
    for holder in (tool.get("function"), tool.get("custom"), tool):
        if isinstance(holder, dict) and "name" in holder:
            return str(holder["name"]), True
    return hosted_name(tool.get("type")), False

"""Anthropic's Messages request, read into the neutral form."""

import re
from typing import Any, Literal

from payload_plugins.translate.formats.fields import Fields
from payload_plugins.translate.formats.records import as_record
from payload_plugins.translate.neutral import (
    ChatRequest,
    Json,
    JsonOutput,
    MediaPart,
    Message,
    Part,
    Reasoning,
    ReasoningPart,
    TextPart,
    Tool,
    ToolCallPart,
    ToolChoice,
    ToolResultPart,
    invalid,
    untranslatable,
)
from payload_processor import dump_json
from payload_processor.streaming import unpack_call_id

_SPELLINGS = {
    "stop": "stop_sequences",
    "user": "metadata.user_id",
    "effort": "output_config.effort",
    "parallel_tool_calls": "tool_choice.disable_parallel_tool_use",
}
# What an SDK's reply blocks carry along when they are sent back, and values that ask for what happens anyway.
_ECHOED = ("parsed_output",)
_NO_EFFECT = {
    "caller": {"type": "direct"},
    "citations": {"enabled": False},
    "service_tier": "auto",
    "speed": "standard",
}
_ROLES: dict[str, Literal["system", "user", "assistant"]] = {
    "system": "system",
    "user": "user",
    "assistant": "assistant",
}
_TOOL_VERSION = re.compile(r"_\d{8}$")
_TOOL_CHANGES = ("tool_addition", "tool_removal")
_RECORDS = ("browser_state", "mcp_tool_listing")
_ROLE_OF_BLOCK = {
    "thinking": "assistant",
    "redacted_thinking": "assistant",
    "tool_use": "assistant",
    "tool_result": "user",
}


def read_messages(body: Json) -> ChatRequest:
    return _Reader().read(Fields(body))


class _Reader:
    """Serves one request."""

    def __init__(self) -> None:
        # Those whose unread fields are reported. Keeping every message and block would slow a long conversation down.
        self._messages: list[Fields] = []
        self._objects: list[Fields] = []
        self._has_text_documents = False
        self._found_tools: set[str] = set()  # by the client's own search
        self._missing_tools: dict[str, str] = {}  # the types of Anthropic's own, by name
        self._left_out: dict[str, None] = {}
        self._added_tools: list[Fields] = []
        self._removed_tools: set[str] = set()

    def read(self, fields: Fields) -> ChatRequest:
        fields.any("model")
        given = enumerate(fields.items("messages"))
        messages = [self._message(Fields(item, "messages", fields, index)) for index, item in given]
        if not messages:
            raise invalid("messages must be a list with at least one message.")
        if system := self._content(fields, "system", "system"):
            messages.insert(0, Message("system", system))
        if (cache := fields.json("cache_control")) and messages[-1].parts:  # stands for a marker on the last block
            messages[-1].parts[-1].cache = messages[-1].parts[-1].cache or cache
        tools = self._tools(self._children(fields, "tools"))
        choice, config = self._child(fields, "tool_choice"), self._child(fields, "output_config")
        needed_tool = self._needed_tool(choice, tools) if self._missing_tools else ""
        spellings = {
            **_SPELLINGS,
            "reasoning": "thinking" if "thinking" in fields.rest else "output_config.effort",
            "output": "output_config.format" if "format" in config.rest else "output_format",
        }
        output = self._child(config, "format") if "format" in config.rest else self._child(fields, "output_format")
        request = ChatRequest(
            messages=messages,
            tools=tools,
            tool_choice=_tool_choice(choice, tools),
            parallel_tool_calls=False if choice.flag("disable_parallel_tool_use") and tools else None,
            output=_output(output),
            reasoning=read_thinking(self._child(fields, "thinking"), config.text("effort")),
            max_tokens=fields.integer("max_tokens"),
            temperature=fields.number("temperature"),
            top_p=fields.number("top_p"),
            top_k=fields.integer("top_k"),
            stop=fields.texts("stop_sequences"),
            user=self._child(fields, "metadata").text("user_id"),
            stream=bool(fields.flag("stream")),
            spellings=spellings,
        )
        request.lacks = (
            needed_tool and f'Anthropic\'s own tools, such as "{needed_tool[:100]}"; offer a function instead'
        )
        request.wants_matched_stop = request.disables_reasoning_routinely = True
        request.extra = {name: value for name, value in fields.rest.items() if _NO_EFFECT.get(name) != value}
        request.reach += (self._has_text_documents, self._found_tools, len(self._added_tools), self._removed_tools)
        for name in self._unread():
            request.drop(name)
        return request

    def _tools(self, given: list[Fields]) -> list[Tool]:
        tools = [_tool(tool, self._found_tools) for tool in given + self._added_tools if not self._is_anthropics(tool)]
        if self._added_tools or self._removed_tools:
            return list({tool.name: tool for tool in tools if tool.name not in self._removed_tools}.values())
        return tools

    def _change_tools(self, block: Fields, kind: str) -> list[Part]:
        """The model is offered the tools as they stand at the end."""
        tool = block.child("tool")
        if "definition" in tool.rest:
            self._added_tools.append(tool := self._child(tool, "definition"))
        name = str(tool.rest.get("name") or tool.rest.get("server_name") or tool.rest.get("type"))
        if kind == "tool_removal":
            self._removed_tools.add(name)
            return [TextPart(f"You can no longer call the tool {name}.")]
        self._removed_tools.discard(name)
        self._found_tools.add(name)
        return [TextPart(f"You can now call the tool {name}.")]

    def _is_anthropics(self, tool: Fields) -> bool:
        """Anthropic runs such a tool, or has taught Claude its schema. Either way it is left out."""
        kind = tool.text("type") or "custom"
        if kind == "custom":
            return False
        if kind.startswith("tool_search_tool"):  # every tool is offered at once, so nothing is missed
            self._leave_out(tool, "tools.tool_search")
        else:
            self._missing_tools[tool.text("name") or kind] = kind
            self._leave_out(tool, "tools." + _TOOL_VERSION.sub("", kind))
        return True

    def _needed_tool(self, choice: Fields, tools: list[Tool]) -> str:
        """The type of a tool that was left out, if it is forced or the request has no other kind of tool.

        Claude Code searches the web with a request of the second sort, and would take the reply for search results.
        """
        kind, name = choice.rest.get("type"), choice.rest.get("name")
        if kind == "tool" and isinstance(name, str) and name in self._missing_tools:
            needed = self._missing_tools[name]
        elif tools or kind == "none":
            return ""
        else:
            needed = next(iter(self._missing_tools.values()))
        choice.rest.clear()
        return needed

    def _leave_out(self, fields: Fields, name: str) -> None:
        fields.rest.clear()
        self._left_out[name] = None

    def _unread(self) -> dict[str, None]:
        return self._left_out | {
            fields.general_path(name): None
            for fields in (*self._messages, *self._objects)
            if fields.rest
            for name, value in fields.rest.items()
            if value and name not in _ECHOED and _NO_EFFECT.get(name) != value
        }

    def _child(self, fields: Fields, name: str) -> Fields:
        self._objects.append(child := fields.child(name))
        return child

    def _children(self, fields: Fields, name: str) -> list[Fields]:
        children = fields.children(name)
        self._objects += children
        return children

    def _message(self, fields: Fields) -> Message:
        role = _ROLES.get(fields.required_text("role"))
        if role is None:
            raise invalid(f"{fields.path('role')} must be user, assistant or system.")
        if "content" not in fields.rest:
            raise invalid(f"{fields.path('content')} is required.")
        message = Message(role, self._content(fields, "content", role))
        if fields.rest:
            self._messages.append(fields)
        return message

    def _content(self, fields: Fields, name: str, place: str) -> list[Part]:
        """`place` is the message's role, or the type of the block that holds this content."""
        if type(fields.rest.get(name)) is str:
            return [TextPart(text)] if (text := fields.rest.pop(name)) or name == "content" else []
        parts: list[Part] = []
        for index, item in enumerate(fields.items(name)):
            block, place_in_report = Fields(item, name, fields, index), len(self._objects)
            kind = block.required_text("type")
            if _ROLE_OF_BLOCK.get(kind, place) != place or (place == "system" and kind not in ("text", *_TOOL_CHANGES)):
                raise invalid(f'{block.at} cannot have the type "{kind[:100]}" there.')
            read = self._block(block, kind, place)
            if block.rest:
                self._objects.insert(place_in_report, block)
                if (cache := block.json("cache_control")) and read:
                    read[-1].cache = cache
            parts += read
        return parts

    def _block(self, block: Fields, kind: str, place: str) -> list[Part]:
        match kind:
            case "text":
                text = block.required_text("text")
                if type(cited := block.rest.get("citations")) is list and all(map(is_gateway_citation, cited)):
                    block.any("citations")
                return [TextPart(text)]
            case "tool_use":
                id, signature = unpack_call_id(block.required_text("id"))
                given = block.any("input") or {}  # a client may keep the raw text of a call that was cut off
                arguments = given if type(given) is str else dump_json(given).decode()
                return [ToolCallPart(id, block.required_text("name"), arguments, signature)]
            case "tool_result":
                id, _ = unpack_call_id(block.required_text("tool_use_id"))
                content: list[Any] = self._content(block, "content", kind)  # no other part may stand there
                has_failed = bool(block.rest) and (block.flag("is_error") or block.text("status") == "failed")
                return [ToolResultPart(id, content, has_failed)]
            case "image":
                return [_media("image", self._child(block, "source"))]
            case "document":
                return self._document(block)
            case "search_result":
                return _heading(block.text("title"), block.text("source")) + self._content(block, "content", kind)
            case "tool_reference":
                self._found_tools.add(name := block.required_text("tool_name"))
                return [TextPart(f"You can now call the tool {name}.")]
            case "compaction":  # one that failed has no content
                for change in block.children("tool_changes"):
                    self._change_tools(change, change.required_text("type"))
                return _heading(block.text("content"))
            case "tool_addition" | "tool_removal":
                return self._change_tools(block, kind)
            case "fallback":  # marks where another model took over
                self._leave_out(block, "messages.fallback")
                return []
            case "thinking":
                return [ReasoningPart(block.required_text("thinking"), block.text("signature") or "")]
            case "redacted_thinking":
                return [ReasoningPart("", block.required_text("data"), redacted=True)]
        if kind in _RECORDS or (place == "assistant" and kind.endswith(("_tool_use", "_tool_result"))):
            record = as_record(kind, block.rest)
            self._leave_out(block, f"messages.{kind}")
            return [record]
        raise untranslatable(f'content of the type "{kind[:100]}"')

    def _document(self, block: Fields) -> list[Part]:
        source, title, context = self._child(block, "source"), block.text("title"), block.text("context")
        is_cited = block.rest.get("citations") == {"enabled": True}
        is_text = source.rest.get("type") in ("text", "content")
        # A citation names its document by number, and those that became text are not counted.
        if is_cited and (is_text or self._has_text_documents):
            self._left_out["cited_documents"] = None
        if not is_text:
            document = _media("document", source)
            document.name = title or ""
            if is_cited:
                document.cited = bool(block.any("citations"))
            return [*_heading(context), document]
        self._has_text_documents = True
        source.any("media_type")
        if source.any("type") == "text":
            return [*_heading(title, context), TextPart(source.required_text("data"))]
        return _heading(title, context) + self._content(source, "content", "document")


def is_gateway_citation(citation: object) -> bool:
    """A web citation that came from another provider has no index, without which Anthropic refuses it."""
    return isinstance(citation, dict) and citation.get("encrypted_index") == ""


def _heading(*lines: str | None) -> list[Part]:
    return [TextPart("\n".join(filter(None, lines)))] if any(lines) else []


def _media(kind: Literal["image", "document"], source: Fields) -> MediaPart:
    match source.required_text("type"):
        case "base64":
            return MediaPart(kind, source.required_text("media_type"), source.required_text("data"))
        case "url":
            return MediaPart(kind, url=source.required_text("url"))
        case other:
            raise untranslatable(f'a source of the type "{other[:100]}"; send the bytes as base64')


def _tool(fields: Fields, found: set[str]) -> Tool:
    name, description = fields.required_text("name"), fields.text("description") or ""
    strict = bool(fields.flag("strict"))
    if name in found:  # the others are offered at once too, which is reported
        fields.any("defer_loading")
    return Tool(name, description, fields.json("input_schema"), strict, cache=fields.json("cache_control"))


def _tool_choice(fields: Fields, tools: list[Tool]) -> ToolChoice | None:
    kind = fields.required_text("type") if fields.rest else "auto"
    if kind not in ("auto", "none", "any", "tool"):
        raise invalid("tool_choice.type must be auto, any, tool or none.")
    if kind == "auto" or (kind == "none" and not tools):
        return None
    if not tools:
        raise invalid("tool_choice needs tools.")
    if kind == "tool":
        return ToolChoice("tool", fields.required_text("name"))
    return ToolChoice("required" if kind == "any" else "none")


def _output(fields: Fields) -> JsonOutput | None:
    if not fields.rest:
        return None
    if fields.text("type") != "json_schema" or (schema := fields.json("schema")) is None:
        raise invalid(f"{fields.at} must have the type json_schema and a schema.")
    return JsonOutput(schema)


def read_thinking(thinking: Fields, effort: str | None) -> Reasoning | None:
    if not thinking.rest:
        return Reasoning(effort=effort, effort_only=True) if effort else None
    match thinking.required_text("type"):
        case "disabled":
            return Reasoning(enabled=False, effort=effort)
        case "enabled":
            return Reasoning(effort=effort, budget_tokens=thinking.integer("budget_tokens"))
        case "adaptive" | "between_tools" as kind:
            return Reasoning(effort=effort, adaptive=True, between_tools=kind == "between_tools")
    raise invalid("thinking.type must be enabled, disabled, adaptive or between_tools.")

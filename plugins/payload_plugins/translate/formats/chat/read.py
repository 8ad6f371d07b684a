"""OpenAI's chat request, read into the neutral form."""

from collections.abc import Callable
from typing import Any

from payload_plugins.translate.formats.chat.call_forms import CallFormsRequest
from payload_plugins.translate.formats.chat.read_messages import MessageReader
from payload_plugins.translate.formats.custom_tools import custom_schema
from payload_plugins.translate.formats.fields import Fields
from payload_plugins.translate.neutral import (
    ChatRequest,
    GenerationRequest,
    Json,
    JsonOutput,
    Reasoning,
    Tool,
    ToolChoice,
    invalid,
    untranslatable,
)

# Values that ask for what happens anyway. Clients send them all the time, and losing one loses nothing.
_NO_EFFECT = {"store": False, "service_tier": "auto", "modalities": ["text"], "metadata": {}}


class _CustomTool(Tool):
    """The client calls it with raw text."""


def read_chat(body: Json) -> ChatRequest:
    fields, reader = Fields(body), MessageReader()
    has_functions = ("functions" in fields.rest or "function_call" in fields.rest) and _functions_to_tools(fields)
    messages = reader.read_all(fields.items("messages"))
    if not messages:
        raise invalid("messages must be a list with at least one message.")
    if "prompt" in fields.rest:
        raise invalid("A request cannot have both messages and prompt.")
    tools, tool_choice = (
        _tools(fields, reader) if "tools" in fields.rest or "tool_choice" in fields.rest else ([], None)
    )
    custom_tools = [tool.name for tool in tools if type(tool) is _CustomTool] if tools else ()
    request = CallFormsRequest() if has_functions or custom_tools else ChatRequest()
    request.messages, request.tools, request.tool_choice = messages, tools, tool_choice
    request.name_results()
    request.spellings = {
        "output": "response_format",
        "reasoning": "thinking" if "thinking" in body else "reasoning_effort",
    }
    if fields.flag("parallel_tool_calls") is False and tools:
        request.parallel_tool_calls = False
    if "response_format" in fields.rest:
        request.output = _output(fields.child("response_format"))
    request.reasoning, alternatives = _reasoning(fields), fields.integer("top_logprobs")
    if fields.flag("logprobs"):
        request.logprobs = alternatives or 0
    read_generation(fields, request)
    if type(request) is CallFormsRequest:
        request.custom_tools, request.has_functions = frozenset(custom_tools), has_functions
        if has_functions:
            request.spellings |= {"tools": "functions", "tool_choice": "function_call"}
    request.reach.append(reader.function_calls)
    for name in reader.unread:
        request.drop(name)
    return request


def _functions_to_tools(fields: Fields) -> bool:
    """Respells the deprecated fields. True if the client knows only those, and so expects a `function_call`."""
    functions, tools = fields.children("functions"), fields.items("tools")
    for function in functions:
        function.rest["name"] = function.required_text("name")
    fields.rest["tools"] = [*tools, *({"function": function.rest} for function in functions)]
    if isinstance(fields.rest.get("function_call"), dict):
        fields.rest.setdefault(
            "tool_choice", {"function": {"name": fields.child("function_call").required_text("name")}}
        )
    elif mode := fields.text("function_call"):
        if mode not in ("auto", "none"):
            raise invalid("function_call must be auto, none or a function.")
        fields.rest.setdefault("tool_choice", mode)
    if tools or not functions:
        return False
    fields.rest["parallel_tool_calls"] = False
    return True


def above_one(fields: Fields, name: str) -> int | None:
    number = fields.integer(name)
    if number is not None and number < 1:
        raise invalid(f"{name} must be at least 1.")
    return None if number == 1 else number


# The settings that have the same name in the neutral form.
_READERS: dict[str, Callable[[Fields, str], Any]] = {
    "stream": lambda fields, name: fields.any(name) in (True, "true"),
    **dict.fromkeys(("max_tokens", "top_k", "seed"), Fields.integer),
    **dict.fromkeys(("temperature", "top_p"), Fields.number),
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), lambda fields, name: fields.number(name) or None),
    "stop": lambda fields, name: list(filter(None, fields.texts(name))),
    "logit_bias": lambda fields, name: fields.json(name) or None,
    "n": above_one,
    "user": Fields.text,
}


def read_generation(fields: Fields, request: GenerationRequest) -> None:
    """What chat and completions share. It takes the rest as `extra`, so it comes last."""
    fields.any("model")
    fields.any("stream_options")
    newer_limit = fields.integer("max_completion_tokens")
    for name, value in fields.rest.copy().items():
        if read := _READERS.get(name):
            setattr(request, name, read(fields, name))
        elif value != _NO_EFFECT.get(name):
            request.extra[name] = value
    if newer_limit is not None:
        request.max_tokens, request.spellings["max_tokens"] = newer_limit, "max_completion_tokens"


def _tools(fields: Fields, reader: MessageReader) -> tuple[list[Tool], ToolChoice | None]:
    tools = [_tool(tool, reader) for tool in fields.children("tools")]
    if not isinstance(fields.rest.get("tool_choice"), dict):
        choice = _tool_mode(fields.text("tool_choice"))
    elif (given := fields.child("tool_choice")).rest.get("type") == "allowed_tools":
        allowed = given.child("allowed_tools")
        names = {_named(tool) for tool in allowed.children("tools")}
        tools, choice = [tool for tool in tools if tool.name in names], _tool_mode(allowed.text("mode"))
    else:
        choice = ToolChoice("tool", _named(given))
        if all(tool.name != choice.name for tool in tools):
            raise invalid(f'tool_choice names "{choice.name[:100]}", which is not among the tools.')
    if choice and choice.mode == "required" and not tools:
        raise invalid("tool_choice is required, but there are no tools.")
    return tools, choice if tools else None


def _named(choice: Fields) -> str:
    return choice.child("custom" if choice.text("type") == "custom" else "function").required_text("name")


def _tool_mode(mode: str | None) -> ToolChoice | None:
    if mode in (None, "auto"):
        return None
    if mode not in ("none", "required"):
        raise invalid("tool_choice must be auto, none, required or a function.")
    return ToolChoice("none" if mode == "none" else "required")


def _tool(tool: Fields, reader: MessageReader) -> Tool:
    kind = tool.text("type") or "function"
    if kind not in ("function", "custom"):
        raise untranslatable(f'tools of the type "{kind[:100]}"')
    function, is_custom = tool.child(kind), kind == "custom"
    read = (_CustomTool if is_custom else Tool)(
        function.required_text("name"),
        function.text("description") or "",
        custom_schema(function.child("format").child("grammar")) if is_custom else function.json("parameters"),
        bool(function.flag("strict")),
        cache=tool.json("cache_control") or function.json("cache_control"),
    )
    reader.note_rest(tool)
    reader.note_rest(function)
    return read


def _output(format: Fields) -> JsonOutput | None:
    kind = format.text("type") or "text"
    if kind == "text":
        return None
    if kind in ("json_object", "json"):
        return JsonOutput(format.json("value") or format.json("schema"))  # where TGI and llama.cpp take one
    if kind != "json_schema":
        raise untranslatable(f'a response_format of the type "{kind[:100]}"')
    given = format.child("json_schema")
    name, description = given.text("name") or "response", given.text("description") or ""
    return JsonOutput(given.json("schema"), name, description, given.flag("strict"))


def _reasoning(fields: Fields) -> Reasoning | None:
    """`thinking` is Anthropic's field, which OpenAI clients send through `extra_body`."""
    if "reasoning_effort" not in fields.rest and "thinking" not in fields.rest:
        return None
    effort, thinking = fields.text("reasoning_effort"), fields.child("thinking")
    if effort is None and not thinking.rest:
        return None
    kind = thinking.text("type")
    if effort == "none" or kind == "disabled":
        return Reasoning(enabled=False)
    return Reasoning(True, effort, thinking.integer("budget_tokens"), kind == "adaptive")

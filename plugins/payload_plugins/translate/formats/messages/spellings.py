"""Configured settings in a Messages request."""

from typing import Any

from payload_plugins.translate.formats.spellings import EMBEDDING_ONLY, Spellings
from payload_plugins.translate.neutral import ChatRequest, Json, JsonOutput, Reasoning

_ONLY_WHEN_TRANSLATED = frozenset({"seed", "logit_bias", "frequency_penalty", "presence_penalty"})


class MessagesSpellings(Spellings):
    foreign = EMBEDDING_ONLY | _ONLY_WHEN_TRANSLATED | {"n", "logprobs", "store", "stream_options"}

    def rename(self, name: str, value: Any) -> Json:
        match name, value:
            case "stop", _:
                return {"stop_sequences": [value] if isinstance(value, str) else value}
            case "user", _:
                return {"metadata.user_id": value}
            case "reasoning_effort", None | "none":
                return {"output_config.effort": None, "thinking": value and {"type": "disabled"}}
            case "reasoning_effort", _:
                return {"output_config.effort": "low" if value == "minimal" else value}
            case "response_format", {"json_schema": {"schema": schema}}:
                return {"output_config.format": {"type": "json_schema", "schema": schema}}
            case "response_format", _:
                return {"output_config.format": None}
            case "tools", list():
                return {name: [_anthropic_tool(tool) for tool in value]}
            case "tool_choice", str():
                return {"tool_choice.type": "any" if value == "required" else value, "tool_choice.name": None}
            case "tool_choice", {"function": {"name": tool}}:
                return {"tool_choice.type": "tool", "tool_choice.name": tool}
            case "parallel_tool_calls", _:
                return {"tool_choice.disable_parallel_tool_use": True if value is False else None}
        return {name: value}

    def companions(self, name: str) -> tuple[str, ...]:
        return ("thinking",) if name == "reasoning_effort" else ()

    def tidy(self, body: Json, original: Json) -> None:
        choice = body.get("tool_choice")
        if choice is not original.get("tool_choice") and isinstance(choice, dict):
            body["tool_choice"] = {"type": "none"} if choice.get("type") == "none" else {"type": "auto", **choice}

    def complete(self, request: ChatRequest, settings: Json, overrides: Json) -> None:
        for name in _ONLY_WHEN_TRANSLATED & settings.keys():
            setattr(request, name, settings[name] if name == "seed" else settings[name] or None)
        if (effort := overrides.get("reasoning_effort")) not in (None, "none"):  # in place of the client's budget
            request.reasoning = Reasoning(effort=effort)
        elif request.reasoning and settings.get("reasoning_effort") in (request.reasoning.effort or "", "minimal"):
            request.reasoning.effort_only = False  # the default has OpenAI's meaning, which asks for thinking
        if settings.get("response_format") == {"type": "json_object"}:
            request.output = request.output or JsonOutput()


def _anthropic_tool(tool: Any) -> Any:
    match tool:
        case {"function": dict(function)}:
            fields = {name: value for name, value in function.items() if name != "parameters"}
            return {**fields, "input_schema": function.get("parameters") or {"type": "object"}}
    return tool

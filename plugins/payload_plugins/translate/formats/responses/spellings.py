"""Configured settings in a Responses request."""

from typing import Any

from payload_plugins.translate.formats.spellings import EMBEDDING_ONLY, Spellings
from payload_plugins.translate.neutral import ChatRequest, Json

_ONLY_WHEN_TRANSLATED = frozenset({"stop", "seed", "logit_bias", "frequency_penalty", "presence_penalty"})


class ResponsesSpellings(Spellings):
    foreign = EMBEDDING_ONLY | _ONLY_WHEN_TRANSLATED | {"n", "logprobs", "stream_options"}
    limit_field = "max_output_tokens"

    def rename(self, name: str, value: Any) -> Json:
        match name, value:
            case "reasoning_effort", _:
                return {"reasoning.effort": value}
            case "response_format", _:
                return {"text.format": _flat(value, "json_schema")}
            case "tools", list():
                return {name: [_flat(tool, "function") for tool in value]}
            case "tool_choice", _:
                return {name: _flat(value, "function")}
        return {name: value}

    def complete(self, request: ChatRequest, settings: Json, overrides: Json) -> None:
        for name in _ONLY_WHEN_TRANSLATED & settings.keys():
            value = settings[name]
            if name == "stop":
                request.stop = [value] if isinstance(value, str) else list(value or ())
            else:
                setattr(request, name, value if name == "seed" else value or None)


def _flat(value: Any, inner: str) -> Any:
    is_nested = isinstance(value, dict) and isinstance(value.get(inner), dict)
    return {"type": inner, **value[inner]} if is_nested else value

"""Configured settings in a Responses request."""

from typing import Any

from payload_plugins.translate.formats.spellings import EMBEDDING_ONLY, Spellings
from payload_plugins.translate.neutral import Json

_NOT_IN_RESPONSES = {"stop", "seed", "n", "logit_bias", "logprobs", "frequency_penalty", "presence_penalty"}


class ResponsesSpellings(Spellings):
    foreign = EMBEDDING_ONLY | _NOT_IN_RESPONSES | {"stream_options"}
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


def _flat(value: Any, inner: str) -> Any:
    is_nested = isinstance(value, dict) and isinstance(value.get(inner), dict)
    return {"type": inner, **value[inner]} if is_nested else value

"""Every place in which a request can name a model that a backend might obey."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

from payload_processor import InferenceRequest
from payload_processor.internal import plain_path, skim

# Azure, Bedrock, Gemini's actions, and a model's own entry.
_IN_PATH = re.compile(
    r"/(?:deployments|engines)/([^/]+)|/model/(.+)/(?:invoke|converse)|/models/(.+):[a-z]+[A-Z][a-zA-Z]*$"
    r"|/models/(.+?)(?::(?:predict|explain))?$",
)
# In any case, as backends written in Go read it. Routers such as OpenRouter and LiteLLM take `models` and `fallbacks`.
_NAMES_A_MODEL = re.compile(
    r"(?!sec-)(.*[_-])?(models?([_-]?(name|id|deployment))?(-rewrite)?|fallbacks|lora[_-]?(path|name)|adapter_id)",
    re.IGNORECASE,
)
_CONVERSATIONS = frozenset({"messages", "input", "contents"})
# What is under these is the client's own data or a schema of it, where `model` may mean anything.
_DATA_FIELDS = """
    contents systeminstruction
    system prompt instructions documents prediction metadata client_metadata labels headers variables
    chat_template_kwargs response_format format output_format structured_outputs guided_json schema parameters
    input_schema output_schema input_examples examples function functions functiondeclarations function_declarations
    responseschema response_schema responsejsonschema response_json_schema filters
"""
_DATA = frozenset(_DATA_FIELDS.split())


def main_names(request: InferenceRequest) -> list[Any]:
    """Those that say which model answers. One that is not a string is there too."""
    if name := request.dialect.model_in(request.path):
        return [name]
    names = [value for field, value in skim(request).items() if value and field.casefold() == "model"]
    if request.path != request.dialect.path and (found := _IN_PATH.search(plain_path(request.path))):
        names.append(found[found.lastindex or 0])
    return names


def further_names(request: InferenceRequest) -> Iterator[Any]:
    """Those of fallbacks, of tools such as Anthropic's advisor, and in headers and the query, which routers read."""
    is_in_path = bool(request.dialect.model_in(request.path))
    for field, value in skim(request, _adds_tools).items():
        if field.casefold() in _CONVERSATIONS:
            for tools in _tools_added_in(value):
                yield from _names_under("tools", tools)
        elif is_in_path:  # Gemini's bodies repeat it, as `models/NAME`
            yield from (name.removeprefix("models/") for name in _names_under(field, value))
        elif field.casefold() != "model":
            yield from _names_under(field, value)
    headers = request.headers
    for name in headers:
        if _names_a_model(name):
            yield from filter(None, headers.get_all(name))
    if query := headers.get(":path", "").partition("?")[2]:
        yield from (value for name, value in parse_qsl(query) if _names_a_model(name))


def _names_a_model(field: str) -> bool:
    return len(field) <= 64 and _is_such_a_field(field)


@lru_cache(maxsize=1024)
def _is_such_a_field(field: str) -> bool:
    return _NAMES_A_MODEL.fullmatch(field) is not None


def _names_under(field: str, value: Any) -> Iterator[str]:
    if isinstance(value, str):
        if value and _names_a_model(field):
            yield value
    elif field.casefold() in _DATA and not (field == "parameters" and _are_settings(value)):
        return
    elif isinstance(value, list):
        for one in value:
            yield from _names_under(field, one)
    elif isinstance(value, dict):
        for name, inner in value.items():
            # LiteLLM's fallbacks may be lists under the name of the model that failed.
            yield from _names_under(field if isinstance(inner, list) and _names_a_model(field) else name, inner)


def _are_settings(parameters: Any) -> bool:
    """A function's `parameters` are a schema, but a hosted tool's, or those of a request to TGI, are settings."""
    return isinstance(parameters, dict) and not {"type", "properties", "$schema", "$ref"} & parameters.keys()


def _adds_tools(turn: Any) -> bool:
    return any(True for _ in _tools_added_in([turn]))


def _tools_added_in(conversation: Any) -> Iterator[Any]:
    """Responses items and Anthropic's system messages can add tools in the middle of a conversation."""
    for turn in conversation if isinstance(conversation, list) else ():
        if isinstance(turn, dict):
            if "tools" in turn:
                yield turn["tools"]
            elif turn.get("role") == "system" and isinstance(turn.get("content"), list):
                yield turn["content"]

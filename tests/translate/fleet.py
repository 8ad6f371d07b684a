"""A backend for each provider and family, and one conversation in the form of each client API."""

import json
from functools import cache

from payload_plugins.translate.models.table import ModelTable
from payload_processor.dialects.endpoints import dialect_for
from payload_processor.streaming import Limits
from tests.translate.backends import backend_config, translate
from tests.translate.sent import assert_sdk_takes, assert_within, wire_of

PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
# The name that clients use: the provider, the model, and the options.
FLEET = {
    "openai": ("openai", "gpt-5.2", {"apis": ["chat"]}),
    "azure": ("azure", "gpt-5.6-sol", {"apiVersion": "v1", "apis": ["responses"]}),
    "compatible": ("openai", "Qwen/Qwen3.5-32B", {"apis": ["chat"]}),
    "anthropic": ("anthropic", "claude-opus-5-5", {}),
    "anthropic-old": ("anthropic", "claude-haiku-4-5", {}),
    "gemini": ("gemini", "gemini-3.8-flash", {}),
    "vertex": ("vertex", "gemini-2.5-pro", {}),
    "vertex-claude": ("vertex", "claude-opus-4-7@20260416", {}),
    "bedrock": ("bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", {}),
    "bedrock-other": ("bedrock", "openai.gpt-oss-120b-1:0", {}),
    "ollama": ("ollama", "qwen3:8b", {}),
    "cohere": ("cohere", "command-a-reasoning-08-2025", {}),
    "mistral": ("mistral", "mistral-medium-latest", {}),
    "huggingface": ("huggingface", "moonshotai/Kimi-K2-Thinking", {"server": "router"}),
}


def fleet(**parameters):
    backends = (
        backend_config(provider, name=name, models=[name], model=model, options=options)
        for name, (provider, model, options) in FLEET.items()
    )
    return translate(*backends, **parameters)


@cache
def _rules(name, is_translated):
    provider, model, _ = FLEET[name]
    return ModelTable(provider, (), str).rules(model, translated=is_translated)


def passes_through(name, api, request):
    return wire_of(request) == api and FLEET[name][0] not in ("mistral", "huggingface")


def assert_accepted(name, api, request):
    assert_sdk_takes(FLEET[name][0], request)
    assert_within(_rules(name, not passes_through(name, api, request)), request)


def whole(api, result):
    """The reply's body, or the one that its stream stands for."""
    return dialect_for("POST", PATHS[api]).open_stream(result.raw, Limits())[0] if result.is_stream else result.body


def said(api, result):
    """What a client adds to its history, and the id and name of each call."""
    body = whole(api, result)
    if api == "chat":
        turns = [body["choices"][0]["message"]]
    else:
        turns = body["output"] if api == "responses" else [{"role": "assistant", "content": body["content"]}]
    return turns, [(one.id, one.name) for one in result.tool_calls]


def system(text):
    return {"role": "system", "text": text}


def user(text):
    return {"role": "user", "text": text}


def assistant(text):
    return {"role": "assistant", "text": text}


def calling(*ids, name="weather", arguments='{"city": "Oslo"}'):
    return {"role": "assistant", "calls": [(id, name, arguments) for id in ids]}


def answering(id, text="Cold."):
    return {"role": "tool", "id": id, "text": text}


def request_in(api, model, turns, tools=("weather",), **fields):
    """`turns` come from the functions above."""
    body = {"model": model, "input" if api == "responses" else "messages": in_api(api, turns)}
    if api == "messages":
        body["max_tokens"] = 9000
        if turns[0]["role"] == "system":
            body["system"] = body["messages"].pop(0)["content"]
            body["messages"] = body["messages"] or [{"role": "user", "content": ""}]
    definitions = {
        "chat": lambda name: {"type": "function", "function": {"name": name, "parameters": SCHEMA}},
        "messages": lambda name: {"name": name, "input_schema": SCHEMA},
        "responses": lambda name: {"type": "function", "name": name, "parameters": SCHEMA, "strict": False},
    }
    return body | ({"tools": list(map(definitions[api], tools))} if tools else {}) | fields


def in_api(api, turns):
    return [written for turn in turns for written in _written(api, turn)]


def _written(api, turn):
    if turn["role"] == "tool":
        id, text = turn["id"], turn["text"]
        result = {"type": "tool_result", "tool_use_id": id, "content": text}
        return {
            "chat": [{"role": "tool", "tool_call_id": id, "content": text}],
            "messages": [{"role": "user", "content": [result]}],
            "responses": [{"type": "function_call_output", "call_id": id, "output": text}],
        }[api]
    if "calls" not in turn:
        return [{"role": turn["role"], "content": turn["text"]}]
    if api == "responses":
        return [{"type": "function_call", "call_id": i, "name": n, "arguments": a} for i, n, a in turn["calls"]]
    if api == "messages":
        uses = [{"type": "tool_use", "id": i, "name": n, "input": json.loads(a)} for i, n, a in turn["calls"]]
        return [{"role": "assistant", "content": uses}]
    calls = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in turn["calls"]]
    return [{"role": "assistant", "tool_calls": calls}]

"""Replies in the formats of Ollama, Cohere and Mistral, and requests that use what every provider must carry."""

import json

from payload_processor.testing import BackendReply
from tests.translate.backends import chunk, sse

PNG = "iVBORw0KGgo="
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in ("f", "g")]
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
NAMED_CHOICE = {"type": "function", "function": {"name": "g"}}
JSON_SCHEMA = {"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}}
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


def call(id, name="f", arguments="{}", **fields):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}, **fields}


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


def lines(*values):
    return BackendReply("".join(json.dumps(v) + "\n" for v in values), headers={"content-type": "application/x-ndjson"})


def ollama_reply(text="", thinking="", calls=(), *, stream=False):
    """`calls` are (name, arguments), here as below. Each reply counts 9 tokens in and 5 out."""
    made = [{"function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    ending = {"model": "served", "done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 5}
    if not stream:
        return BackendReply({"message": {"content": text, "thinking": thinking, "tool_calls": made}, **ending})
    messages = [{"thinking": thinking}, {"content": text}, *({"tool_calls": [one]} for one in made)]
    return lines(*({"model": "served", "message": message, "done": False} for message in messages), ending)


def cohere_event(type, index=0, **message):
    return {"type": type, "index": index, "delta": {"message": message}}


def cohere_reply(text="", plan="", calls=(), *, stream=False):
    made = [call(f"{name}_{n}", name, json.dumps(arguments)) for n, (name, arguments) in enumerate(calls)]
    usage = {
        "billed_units": {"input_tokens": 1, "output_tokens": 1},
        "tokens": {"input_tokens": 9.0, "output_tokens": 5.0},
    }
    ending = {"finish_reason": "TOOL_CALL" if calls else "COMPLETE", "usage": usage}
    if not stream:
        message = {"content": [{"type": "text", "text": text}], "tool_plan": plan, "tool_calls": made}
        return BackendReply({"id": "r", "message": message, **ending})
    events = [
        {"type": "message-start", "id": "r"},
        cohere_event("tool-plan-delta", tool_plan=plan),
        cohere_event("content-delta", content={"text": text}),
        {"type": "content-end", "index": 0},
    ]
    for index, one in enumerate(made):
        events += [
            cohere_event("tool-call-start", index, tool_calls=call(one["id"], one["function"]["name"], "")),
            cohere_event(
                "tool-call-delta", index, tool_calls={"function": {"arguments": one["function"]["arguments"]}}
            ),
            {"type": "tool-call-end", "index": index},
        ]
    return BackendReply(sse(*events, {"type": "message-end", "delta": ending}))


def mistral_reply(text="", thinking="", calls=(), *, stream=False, signature="c2ln"):
    made = [call(f"abcdefgh{n}", name, arguments) for n, (name, arguments) in enumerate(calls)]
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": thinking}], "signature": signature}
    thoughts = [thought] if thinking else []
    reason, usage = "tool_calls" if calls else "stop", {"prompt_tokens": 9, "completion_tokens": 5}
    if not stream:
        message = {"content": [*thoughts, {"type": "text", "text": text}], "tool_calls": made}
        return BackendReply({"choices": [{"message": message, "finish_reason": reason}], "usage": usage})
    last = chunk({"tool_calls": made}, reason, usage=usage)
    return BackendReply(sse(chunk({"content": thoughts}), chunk({"content": text}), last, "[DONE]"))

"""Between an OpenAI stream and the non-streamed reply that it stands for. Unknown fields survive both ways."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from payload_processor.api.content.frames import Frame
from payload_processor.decoding.errors import StreamError
from payload_processor.decoding.framing import is_done
from payload_processor.dialects.chat.shapes import DONE, ChatShape, TextShape, merge_logprobs

# Strings that backends repeat whole. Any other string in a delta is a fragment.
_REPEATED = ("role", "type", "id", "name", "format")
_MAX_REPEATED_CHARS = 1024
_COPY = "\0copy"


class _Fragments(list[str]):
    """Joined at the end, since adding to a string each time takes quadratic time."""


def assemble(shape: TextShape, frames: Iterable[Frame]) -> dict[str, Any]:
    reply: dict[str, Any] = {}
    choices: dict[int, dict[str, Any]] = {}
    for frame in frames:
        chunk = _json_object(frame)
        for name, value in chunk.items():
            if name != "obfuscation" and (not reply.get(name) or (name == "usage" and value)):
                reply[name] = value
        for choice in chunk.get("choices") or ():
            _merge_choice(choices.setdefault(choice.get("index") or 0, {}), choice)
    reply["object"] = shape.reply_object
    reply["choices"] = [_whole_choice(shape, index, choices[index]) for index in sorted(choices)]
    return reply


def _json_object(frame: Frame) -> dict[str, Any]:
    try:
        chunk = frame.json if frame.payload and not is_done(frame) else {}
    except ValueError:
        return {}
    return chunk if isinstance(chunk, dict) else {}


def _merge_choice(into: dict[str, Any], choice: dict[str, Any]) -> None:
    for name, value in choice.items():
        if name == "message" and choice.get("delta") and value:
            into[_COPY] = value  # the whole message so far, as Perplexity sends it
        elif name in ("delta", "message"):
            _merge(into.setdefault("message", {}), value or {})
        elif name == "text":
            _merge(into, {name: value})
        elif name == "logprobs" and isinstance(value, dict):
            into[name] = merge_logprobs(into.get(name), value)
        elif value or name not in into:
            into[name] = value


def _merge(into: dict[str, Any], delta: dict[str, Any]) -> None:
    for name, value in delta.items():
        known = into.get(name)
        if name == "tool_calls" and value:
            calls = into[name] = known or {}
            for call in value:
                starts = call.get("id") or not calls
                _merge(calls.setdefault(call.get("index", len(calls) - (not starts)), {}), call)
        elif isinstance(value, dict):
            into[name] = known if isinstance(known, dict) else {}
            _merge(into[name], value)
        elif name in _REPEATED or not isinstance(value, str | list):
            into[name] = known or value if name in _REPEATED or value is None else value
        elif isinstance(value, str) and type(known) is not list:
            into[name] = known if isinstance(known, _Fragments) else _Fragments()
            into[name].append(value)
        elif value or known is None:
            # Mistral switches between a string and a list of parts within one stream.
            into[name] = _parts(known)
            into[name] += _parts(_Fragments([value]) if isinstance(value, str) else value)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, _Fragments):
        return [{"type": "text", "text": "".join(value)}] if any(value) else []
    return value if isinstance(value, list) else []


def _joined(value: Any) -> Any:
    if isinstance(value, _Fragments):
        return "".join(value)
    return {name: _joined(item) for name, item in value.items()} if isinstance(value, dict) else value


def _whole_choice(shape: TextShape, index: int, merged: dict[str, Any]) -> dict[str, Any]:
    copy = merged.pop(_COPY, None)
    choice = {"index": index, **_joined(merged)}
    choice["finish_reason"] = choice.get("finish_reason") or None
    if isinstance(shape, ChatShape):
        message = choice["message"] = {"role": "assistant", "content": None, **choice.get("message", {})}
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [
                {name: value for name, value in call.items() if name != "index"} for call in calls.values()
            ]
        if isinstance(copy, dict) and any(value and value != message.get(name) for name, value in copy.items()):
            # It says more than the deltas did. Whichever is not the message stays where `reply_texts` finds it.
            is_said = message["content"] or calls
            choice["message"], choice["delta"] = (message, deepcopy(copy)) if is_said else (deepcopy(copy), message)
    return choice


def restream(shape: TextShape, reply: dict[str, Any], *, include_usage: bool) -> list[Frame]:
    if reply.get("error"):
        raise StreamError.from_provider(reply)
    choices = reply.get("choices")
    if not isinstance(choices, list) or not all(isinstance(choice, dict) for choice in choices):
        raise StreamError.protocol("it has no list of choices")
    envelope = {name: value for name, value in reply.items() if name != "usage"}
    envelope["object"] = shape.chunk_object
    frames = []
    for position, choice in enumerate(choices):
        index = choice.get("index", position)
        content = dict(choice)
        if isinstance(shape, ChatShape):
            message = content.pop("message", None)
            content["delta"] = _as_delta(message or content.get("delta", message))
        finish = {**shape.choice(index), "finish_reason": choice.get("finish_reason")}
        for part in ({**content, "index": index, "finish_reason": None}, finish):
            frames.append(Frame.of({**envelope, "choices": [part]}))
            envelope = {name: value for name, value in envelope.items() if not _is_bulky(value)}
    if include_usage and reply.get("usage"):
        frames.append(Frame.of({**envelope, "choices": [], "usage": reply["usage"]}))
    return [*frames, DONE]


def _is_bulky(value: Any) -> bool:
    """Such a field goes into the first chunk only, or a reply would grow with each of its choices."""
    return isinstance(value, dict | list) or (isinstance(value, str) and len(value) > _MAX_REPEATED_CHARS)


def _as_delta(message: Any) -> dict[str, Any]:
    try:
        calls = [{**call, "index": index} for index, call in enumerate(message.get("tool_calls") or ())]
    except (AttributeError, TypeError):
        raise StreamError.protocol("a choice has no usable message") from None
    return {**message, "tool_calls": calls} if calls else dict(message)

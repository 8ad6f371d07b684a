"""Between an Anthropic stream and the message that it stands for. Unknown fields and blocks survive both ways."""

from collections import defaultdict
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from payload_processor.api.content.events import ReasoningDelta, Signature, TextDelta, ToolCallDelta
from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.jsoncodec import dump_json, load_json
from payload_processor.decoding.errors import StreamError
from payload_processor.dialects.common.named_events import event_of, frame_of
from payload_processor.dialects.messages import shapes
from payload_processor.dialects.messages.normaliser import block_kind

_ENDING_FIELDS = ("stop_reason", "stop_sequence", "stop_details")


def assemble(frames: Iterable[Frame], *, keep_broken_input: bool = False) -> dict[str, Any]:
    """With `keep_broken_input`, a call's input that is not a JSON object stays as its text."""
    message: dict[str, Any] = {}
    blocks: dict[int, dict[str, Any]] = {}
    fragments: dict[tuple[int, str], list[str]] = defaultdict(list)
    for frame in frames:
        event = event_of(frame)
        match event.get("type"):
            case "message_start":
                message = deepcopy(event["message"])
                blocks = dict(enumerate(message.get("content") or ()))
            case "content_block_start":
                blocks[event["index"]] = deepcopy(event["content_block"])
            case "content_block_delta":
                _add_delta(blocks[event["index"]], event["index"], event["delta"], fragments)
            case "message_delta":
                _add_ending(message, event)
    for (index, name), pieces in fragments.items():
        block, text = blocks[index], "".join(pieces)
        if name != "partial_json":
            block[name] = block[name] + text if isinstance(block.get(name), str) else text
        elif text.strip():
            block["input"] = _input(text, message, keep_broken_input)
    message["content"] = list(blocks.values())
    return message


def _add_delta(
    block: dict[str, Any], index: int, delta: dict[str, Any], fragments: dict[tuple[int, str], list[str]]
) -> None:
    for name, value in delta.items():
        if name == "citation":
            if not isinstance(block.get("citations"), list):
                block["citations"] = []
            block["citations"].append(deepcopy(value))
        elif name == "type" or (value is None and name in block):
            continue
        elif isinstance(value, str) and name != "signature":
            fragments[index, name].append(value)
        elif delta["type"] not in ("text_delta", "thinking_delta", "input_json_delta"):
            block[name] = deepcopy(value)


def _add_ending(message: dict[str, Any], event: dict[str, Any]) -> None:
    beside = {name: value for name, value in event.items() if name not in ("type", "delta", "usage")}
    _update(message, {**event["delta"], **beside})
    if event.get("usage"):
        message["usage"] = _update(message.get("usage") or {}, event["usage"])


def _update(fields: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    fields.update({name: value for name, value in later.items() if value is not None or name not in fields})
    return fields


def _input(text: str, message: dict[str, Any], keep_broken: bool) -> Any:
    try:
        if isinstance(value := load_json(text), dict):
            return value
    except ValueError:
        pass
    if keep_broken:
        return text
    if message.get("stop_reason") == "tool_use":  # the client would run the call
        raise StreamError.protocol("a tool call's arguments are not a JSON object")
    return {}


def restream(message: dict[str, Any]) -> list[Frame]:
    if message.get("error"):
        raise StreamError.from_provider(message)
    content = message.get("content")
    if not isinstance(content, list) or not all(isinstance(block, dict) for block in content):
        raise StreamError.protocol("it has no list of content blocks")
    usage = message.get("usage") or shapes.NO_USAGE
    ending = {name: message[name] for name in _ENDING_FIELDS if name in message}
    opening = {**message, "content": [], **dict.fromkeys(ending), "usage": usage}
    frames = [frame_of({"type": "message_start", "message": opening})]
    for index, block in enumerate(content):
        start, deltas = _split(block)
        frames.append(shapes.block_start(index, start))
        frames += [shapes.block_delta(index, delta) for delta in deltas]
        frames.append(shapes.block_stop(index))
    return [*frames, frame_of({"type": "message_delta", "delta": ending, "usage": usage}), shapes.MESSAGE_STOP]


def _split(block: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A block as it starts, and the deltas that complete it."""
    start, kind = dict(block), block_kind(block)
    deltas: list[dict[str, Any]] = []
    if kind is TextDelta:
        if isinstance(citations := block.get("citations"), list):
            start["citations"] = []
            deltas += [{"type": "citations_delta", "citation": citation} for citation in citations]
        if text := block.get("text"):
            start["text"] = ""
            deltas.append(shapes.delta_of(TextDelta(text)))
    elif kind is ToolCallDelta:
        if (arguments := block.get("input")) or arguments == {}:
            start["input"] = {}
            text = arguments if isinstance(arguments, str) else dump_json(arguments).decode()
            deltas.append(shapes.delta_of(ToolCallDelta(text)))
    elif block.get("type") == "thinking":
        for name, event in (("thinking", ReasoningDelta), ("signature", Signature)):
            if block.get(name) or (event is Signature and block.get(name) == ""):
                start[name] = ""
                deltas.append(shapes.delta_of(event(block[name])))
    return start, deltas

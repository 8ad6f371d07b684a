"""The neutral request as a Messages body."""

import base64
from collections import Counter

from payload_plugins.translate.neutral import (
    ChatRequest,
    Json,
    MediaPart,
    Part,
    ReasoningPart,
    TextPart,
    Tool,
    ToolCallPart,
    invalid,
    untranslatable,
)
from payload_plugins.translate.turns import GEMINI_MARK, no_messages, turns_of
from payload_processor.streaming import pack_call_id


def messages_body(request: ChatRequest) -> Json:
    """Everything but thinking, sampling and stop sequences, whose form depends on the model."""
    body: Json = {"model": request.model, "max_tokens": request.take("max_tokens"), **_conversation(request)}
    if request.tools:
        body |= _tool_choice(request)
    if request.output and request.output.schema is not None:
        body["output_config"] = {"format": {"type": "json_schema", "schema": request.take("output").schema}}
    if user := request.take("user"):
        body["metadata"] = {"user_id": user}
    if "cache_control" in request.extra:
        body["cache_control"] = request.extra.pop("cache_control")
    if request.stream:
        body["stream"] = True
    return body


def _tool_choice(request: ChatRequest) -> Json:
    choice, serial = request.take("tool_choice"), request.take("parallel_tool_calls") is False
    if choice is None and not serial:
        return {}
    fields: Json = {"type": "auto" if choice is None else "any" if choice.mode == "required" else choice.mode}
    if fields["type"] == "tool":
        fields["name"] = choice.name
    if serial and fields["type"] != "none":
        fields["disable_parallel_tool_use"] = True
    return {"tool_choice": fields}


def _conversation(request: ChatRequest) -> Json:
    for detail in ("cache_markers", "tool_errors", "strict_tools"):
        request.take(detail)
    if all(map(_is_signed, request.past_reasoning)):
        request.take("past_reasoning")
    writer = _BlockWriter()
    messages: list[Json] = []
    for turn in turns_of(request):
        blocks = writer.blocks(turn.parts)
        if blocks and messages and messages[-1]["role"] == turn.role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": turn.role, "content": blocks})
    if not messages:
        raise no_messages()
    if messages[-1]["role"] == "assistant" and (last := messages[-1]["content"][-1])["type"] == "text":
        last["text"] = last["text"].rstrip()  # a prefill must not end in white space
    body: Json = {"messages": messages}
    if system := writer.blocks([*request.system()]):
        body["system"] = system
    if tools := request.take("tools"):
        body["tools"] = [_tool(tool) for tool in tools]
    return body


class _BlockWriter:
    """Serves one request. Other providers number calls anew in each turn, and Anthropic wants no id twice."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def blocks(self, parts: list[Part]) -> list[Json]:
        blocks: list[Json] = []
        for part in parts:
            if block := self._block(part):
                blocks.append(block)
            if part.cache and blocks and "thinking" not in blocks[-1]["type"]:
                blocks[-1]["cache_control"] = part.cache
        return blocks

    def _block(self, part: Part) -> Json | None:
        if isinstance(part, TextPart):
            return {"type": "text", "text": part.text} if part.text.strip() else None
        if isinstance(part, MediaPart):
            return _media(part)
        if isinstance(part, ReasoningPart):
            if not _is_signed(part):
                return None
            if part.redacted:
                return {"type": "redacted_thinking", "data": part.signature}
            return {"type": "thinking", "thinking": part.text, "signature": part.signature}
        if isinstance(part, ToolCallPart):
            self._uses[part.id] += 1
            return {"type": "tool_use", "id": self._id(part.id), "name": part.name, "input": part.parsed_arguments()}
        result = {"type": "tool_result", "tool_use_id": self._id(part.call_id), "content": self.blocks([*part.content])}
        return {**result, "is_error": True} if part.is_error else result

    def _id(self, id: str) -> str:
        uses = self._uses[id]
        return pack_call_id(id) + (f"__{uses}" if uses > 1 else "")


def _is_signed(part: ReasoningPart) -> bool:
    """Reasoning that Claude did not sign is refused, so it is left out."""
    return bool(part.signature) and not part.signature.startswith(GEMINI_MARK)


def _media(part: MediaPart) -> Json:
    if part.kind == "audio":
        raise untranslatable("audio")
    if part.url:
        source = {"type": "url", "url": part.url}
    elif part.kind == "image" or part.media_type == "application/pdf":
        source = {"type": "base64", "media_type": part.media_type, "data": part.data}
    elif part.media_type.startswith("text/"):
        try:
            source = {"type": "text", "media_type": "text/plain", "data": base64.b64decode(part.data).decode()}
        except ValueError:
            raise invalid("A text file must be UTF-8, in base64.") from None
    else:
        raise untranslatable(f'files of the type "{part.media_type[:100]}"; send PDF or text')
    return {"type": part.kind, "source": source} | ({"title": part.name} if part.name else {})


def _tool(tool: Tool) -> Json:
    optional = {"description": tool.description, "strict": tool.strict, "cache_control": tool.cache}
    given = {name: value for name, value in optional.items() if value}
    return {"name": tool.name, "input_schema": {"type": "object", **tool.schema}, **given}

"""Where a delta lives in a streamed choice, for chat and for text completions."""

from typing import Any

from payload_processor.api.events import Delta, ReasoningDelta, TextDelta, ToolCallDelta, Usage
from payload_processor.api.frames import Frame
from payload_processor.dialects.chat.normaliser import LEGACY_FUNCTION_PART, REFUSAL_PART
from payload_processor.dialects.common.texts import objects

DONE = Frame(b"data: [DONE]\n\n", b"[DONE]")
_REASONING_FIELDS = ("reasoning_content", "reasoning")


class TextShape:
    chunk_object = reply_object = "text_completion"
    id_prefix = "cmpl-"

    def choice(self, index: int) -> dict[str, Any]:
        return {"index": index, "text": "", "logprobs": None, "finish_reason": None}

    def with_text(self, choice: dict[str, Any], text: str) -> dict[str, Any] | None:
        """A copy with other text, or None if the choice holds more than that text."""
        return None if choice.get("token_ids") else {**choice, "text": text}

    def blank(self, choice: dict[str, Any]) -> None:
        """Takes out everything that events stand for."""
        choice["text"] = ""

    def put(self, choice: dict[str, Any], delta: Delta, call_index: int = 0) -> None:
        if isinstance(delta, TextDelta):
            choice["text"] = (choice.get("text") or "") + delta.text

    def tidy(self, choice: dict[str, Any]) -> None:
        """Removes what `blank` left for a `put` that never came."""


class ChatShape(TextShape):
    """Remembers which of the reasoning fields its stream uses."""

    chunk_object = "chat.completion.chunk"
    reply_object = "chat.completion"
    id_prefix = "chatcmpl-"
    _reasoning_fields: tuple[str, ...] = _REASONING_FIELDS[:1]

    def choice(self, index: int) -> dict[str, Any]:
        return {"index": index, "delta": {}, "logprobs": None, "finish_reason": None}

    def with_text(self, choice: dict[str, Any], text: str) -> dict[str, Any] | None:
        delta = choice.get("delta") or {}
        if len(delta) != 1 or "content" not in delta or choice.get("token_ids"):
            return None
        return {**choice, "delta": {"content": text}}

    def blank(self, choice: dict[str, Any]) -> None:
        if not choice.get("delta") and choice.get("message"):
            choice["delta"] = choice.pop("message")
        delta = choice.get("delta") or {}
        if used := tuple(name for name in _REASONING_FIELDS if delta.get(name)):
            self._reasoning_fields = used
            delta.pop("reasoning_details", None)  # repeats the text, as do other gateways' thinking blocks
            if blocks := objects(delta.get("thinking_blocks")):
                delta["thinking_blocks"] = [
                    {**block, "thinking": ""} if block.get("thinking") else block for block in blocks
                ]
        for name in ("content", "refusal", *_REASONING_FIELDS):
            if delta.get(name):
                delta[name] = ""
        delta.pop("function_call", None)
        if calls := delta.get("tool_calls"):
            # Set aside, so that `put` can give their unknown fields to the calls that hooks kept.
            delta["tool_calls"] = []
            choice[_SET_ASIDE] = {call.get("index", position): call for position, call in enumerate(calls)}

    def put(self, choice: dict[str, Any], delta: Delta, call_index: int = 0) -> None:
        fields = choice["delta"] = choice.get("delta") or {}
        if isinstance(delta, ToolCallDelta):
            self._put_call(choice, delta, call_index)
            return
        names = ("refusal",) if delta.part == REFUSAL_PART else ("content",)
        for name in self._reasoning_fields if isinstance(delta, ReasoningDelta) else names:
            fields[name] = (fields.get(name) or "") + delta.text

    def _put_call(self, choice: dict[str, Any], delta: ToolCallDelta, call_index: int) -> None:
        fields = choice["delta"]
        if delta.part == LEGACY_FUNCTION_PART:
            function, text_field = fields.setdefault("function_call", {}), "arguments"
        else:
            call = self._call(choice, delta, call_index)
            holder, text_field = ("custom", "input") if "custom" in call else ("function", "arguments")
            if delta.id:
                call["id"] = delta.id
            if delta.id or delta.name:
                call["type"] = call.get("type") or holder
            function = call[holder] = call.get(holder) or {}
        if delta.name:
            function["name"] = delta.name
        function[text_field] = (function.get(text_field) or "") + delta.text

    def _call(self, choice: dict[str, Any], delta: ToolCallDelta, call_index: int) -> dict[str, Any]:
        calls: list[dict[str, Any]] = choice["delta"].get("tool_calls") or []
        choice["delta"]["tool_calls"] = calls
        if calls and calls[-1].get("index") == call_index:
            return calls[-1]
        call: dict[str, Any] = choice.get(_SET_ASIDE, {}).pop(delta.part, {})
        call["index"] = call_index
        if not delta.id:
            call.pop("id", None)
        for holder, text_field in (("function", "arguments"), ("custom", "input")):
            if function := call.get(holder):
                function[text_field] = ""
                if not delta.name:
                    function.pop("name", None)
        calls.append(call)
        return call

    def tidy(self, choice: dict[str, Any]) -> None:
        if choice.pop(_SET_ASIDE, None) is not None and not choice["delta"]["tool_calls"]:
            del choice["delta"]["tool_calls"]


_SET_ASIDE = "\0calls"


def usage_body(usage: Usage) -> dict[str, Any]:
    """A count that the backend did not give is left out, rather than claimed to be zero."""
    body: dict[str, Any] = _given(prompt_tokens=usage.input_tokens, completion_tokens=usage.output_tokens)
    body["total_tokens"] = usage.total_tokens
    if details := _given(cached_tokens=usage.cached_tokens, cache_write_tokens=usage.cache_write_tokens):
        body["prompt_tokens_details"] = details
    if details := _given(reasoning_tokens=usage.reasoning_tokens):
        body["completion_tokens_details"] = details
    return body


def _given(**counts: int | None) -> dict[str, int]:
    return {name: count for name, count in counts.items() if count is not None}


def merge_logprobs(into: dict[str, Any] | None, more: dict[str, Any]) -> dict[str, Any]:
    """Both APIs keep log probabilities as an object of lists that grow with the text."""
    merged = {} if into is None else into
    for name, value in more.items():
        if isinstance(value, list):
            if not isinstance(merged.get(name), list):
                merged[name] = []
            merged[name].extend(value)
        else:
            merged.setdefault(name, value)
    return merged

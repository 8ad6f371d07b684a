"""Where a delta lives in a streamed choice, for chat and for text completions."""

from collections.abc import Iterator
from typing import Any

from payload_processor.api.content.events import Delta, ReasoningDelta, TextDelta, ToolCallDelta, Usage
from payload_processor.api.content.frames import Frame
from payload_processor.dialects.chat.normaliser import LEGACY_FUNCTION_PART, REFUSAL_PART
from payload_processor.dialects.common.texts import objects

DONE = Frame(b"data: [DONE]\n\n", b"[DONE]")
_REASONING_FIELDS = ("reasoning_content", "reasoning")


class TextShape:
    chunk_object = reply_object = "text_completion"
    id_prefix = "cmpl-"
    thinks_in_content = False  # its stream has reasoning in a list of content parts

    def choice(self, index: int) -> dict[str, Any]:
        return {"index": index, "text": "", "logprobs": None, "finish_reason": None}

    def blank(self, choice: dict[str, Any], *, keep_copies: bool) -> None:
        """Takes out everything that events stand for, and unless `keep_copies`, the fields that repeat it."""
        choice["text"] = ""

    def put(self, choice: dict[str, Any], delta: Delta, call_index: int = 0) -> None:
        if isinstance(delta, TextDelta):
            choice["text"] = (choice.get("text") or "") + delta.text

    def tidy(self, choice: dict[str, Any]) -> None:
        """Removes what `blank` left for a `put` that never came."""


class ChatShape(TextShape):
    """Remembers which of the reasoning fields its stream uses, and which of its calls are of custom tools."""

    chunk_object = "chat.completion.chunk"
    reply_object = "chat.completion"
    id_prefix = "chatcmpl-"
    _reasoning_fields: tuple[str, ...] = _REASONING_FIELDS[:1]
    _custom_calls: set[tuple[int, int]] | None = None  # by choice and part

    def choice(self, index: int) -> dict[str, Any]:
        return {"index": index, "delta": {}, "logprobs": None, "finish_reason": None}

    def blank(self, choice: dict[str, Any], *, keep_copies: bool) -> None:
        if not choice.get("delta") and choice.get("message"):
            choice["delta"] = choice.pop("message")
        delta = choice.get("delta") or {}
        if not keep_copies:
            _drop_copies(choice, delta)
        if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
            same = (name for name in _REASONING_FIELDS if delta.get(name) == reasoning or not keep_copies)
            self._reasoning_fields = tuple(name for name in same if delta.get(name))
            delta.update(dict.fromkeys(self._reasoning_fields, ""))
        for holder, name, is_thought in _content_slots(delta.get("content")):
            holder[name] = ""
            self.thinks_in_content = self.thinks_in_content or (is_thought and not reasoning)
        for name in ("content", "refusal"):
            if delta.get(name) and not isinstance(delta[name], list):
                delta[name] = ""
        legacy = delta.pop("function_call", None) or {}
        if others := {name: value for name, value in legacy.items() if name not in ("name", "arguments")}:
            delta["function_call"] = others
        if calls := delta.get("tool_calls"):
            # Set aside, so that `put` can give their unknown fields to the calls that hooks kept.
            delta["tool_calls"] = []
            choice[_SET_ASIDE] = {call.get("index", position): call for position, call in enumerate(calls)}
            for part, call in choice[_SET_ASIDE].items():
                self._note_custom(call, choice.get("index") or 0, part)

    def put(self, choice: dict[str, Any], delta: Delta, call_index: int = 0) -> None:
        fields = choice["delta"] = choice.get("delta") or {}
        if isinstance(delta, ToolCallDelta):
            self._put_call(choice, delta, call_index)
            return
        names: tuple[str, ...] = ("refusal",) if delta.part == REFUSAL_PART else ("content",)
        is_thought = isinstance(delta, ReasoningDelta)
        names = self._reasoning_fields if is_thought else names
        if self.thinks_in_content if is_thought else names == ("content",) and isinstance(fields.get("content"), list):
            _put_in_parts(fields, delta.text, is_thought)
            return
        for name in names:
            fields[name] = (fields.get(name) or "") + delta.text

    def _put_call(self, choice: dict[str, Any], delta: ToolCallDelta, call_index: int) -> None:
        fields = choice["delta"]
        if delta.part == LEGACY_FUNCTION_PART:
            function, text_field = fields.setdefault("function_call", {}), "arguments"
        else:
            call = self._call(choice, delta, call_index)
            self._note_custom(call, delta.choice, delta.part)
            is_custom = (delta.choice, delta.part) in (self._custom_calls or ())
            holder, text_field = ("custom", "input") if is_custom else ("function", "arguments")
            if delta.id:
                call["id"] = delta.id
            if delta.id or delta.name:
                call["type"] = call.get("type") or holder
            function = call[holder] = call.get(holder) or {}
        if delta.name:
            function["name"] = delta.name
        function[text_field] = (function.get(text_field) or "") + delta.text

    def _note_custom(self, call: dict[str, Any], choice: int, part: int) -> None:
        """Text that a hook held back leaves in a chunk of our own, which has no call to go by."""
        if call.get("custom") and not call.get("function"):
            self._custom_calls = self._custom_calls or set()
            self._custom_calls.add((choice, part))

    def _call(self, choice: dict[str, Any], delta: ToolCallDelta, call_index: int) -> dict[str, Any]:
        calls: list[dict[str, Any]] = choice["delta"].get("tool_calls") or []
        choice["delta"]["tool_calls"] = calls
        if calls and calls[-1].get("index") == call_index:
            return calls[-1]
        aside = choice.get(_SET_ASIDE, {})
        # A call without an index is known by its id.
        place = next(
            (at for at, one in aside.items() if delta.id and one.get("id") == delta.id and "index" not in one),
            delta.part,
        )
        call: dict[str, Any] = aside.pop(place, {})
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


def has_other_fields(call: dict[str, Any]) -> bool:
    """Whether a call's delta holds more than its events stand for."""
    function = call.get("function") or call.get("custom") or {}
    return bool(
        call.keys() - {"index", "id", "type", "function", "custom"} or function.keys() - {"name", "arguments", "input"}
    )


def _drop_copies(choice: dict[str, Any], delta: dict[str, Any]) -> None:
    choice.pop("message", None)
    if any(delta.get(name) for name in _REASONING_FIELDS):
        delta.pop("reasoning_details", None)  # repeats the text, as do other gateways' thinking blocks
        for block in objects(delta.get("thinking_blocks")):
            if block.get("thinking"):
                block["thinking"] = ""


def _content_slots(content: Any) -> Iterator[tuple[dict[str, Any], str, bool]]:
    """Where a list of content parts, as Mistral sends, has text, and whether that is reasoning."""
    for item in objects(content):
        if isinstance(item.get("thinking"), str):
            yield item, "thinking", True
        yield from ((one, "text", True) for one in objects(item.get("thinking")) if isinstance(one.get("text"), str))
        if isinstance(item.get("text"), str):
            yield item, "text", False


def _put_in_parts(fields: dict[str, Any], text: str, is_thought: bool) -> None:
    content = fields.get("content")
    if not isinstance(content, list):
        content = fields["content"] = [{"type": "text", "text": content}] if content else []
    for holder, name, holds_thought in _content_slots(content):
        if holds_thought == is_thought:
            holder[name] += text
            return
    part = {"type": "text", "text": text}
    content.append({"type": "thinking", "thinking": [part]} if is_thought else part)


def usage_body(usage: Usage) -> dict[str, Any]:
    """A count that the backend did not give is left out, rather than claimed to be zero."""
    body: dict[str, Any] = {}
    if usage.input_tokens is not None:
        body["prompt_tokens"] = usage.input_tokens
    if usage.output_tokens is not None:
        body["completion_tokens"] = usage.output_tokens
    body["total_tokens"] = usage.total_tokens
    if usage.cached_tokens is not None:
        body["prompt_tokens_details"] = {"cached_tokens": usage.cached_tokens}
    if usage.cache_write_tokens is not None:
        body.setdefault("prompt_tokens_details", {})["cache_write_tokens"] = usage.cache_write_tokens
    if usage.reasoning_tokens is not None:
        body["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning_tokens}
    return body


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

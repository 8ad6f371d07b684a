"""The outline of a Responses request. Any item but a user's or system message is one part."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import ClassVar

from payload_plugins.translate.fitting.outline import Outline, changed, is_plain_dialogue
from payload_plugins.translate.formats.responses.gateway_items import remove_gateway_state
from payload_plugins.translate.models.signatures import OPENAI, tagged
from payload_plugins.translate.neutral import (
    Json,
    MediaPart,
    Message,
    Part,
    ReasoningPart,
    ToolCallPart,
    ToolResultPart,
)

_INSTRUCTIONS = "instructions"  # the source of the message that stands for that field
_CALLS = ("function_call", "custom_tool_call")
_STORED = ("previous_response_id", "conversation")
_PATHS = {
    "max_tokens": ("max_output_tokens",),
    **{one: (one,) for one in ("temperature", "top_p", "user")},
}


class _Item(MediaPart):
    """An item that the fitting leaves alone."""

    __slots__ = ()


class ResponsesOutline(Outline):
    schema_fields = ("tools", "text")
    spellings: ClassVar = {
        "output": "text.format",
        "reasoning": "reasoning.effort",
        "past_reasoning": "input.reasoning",
    }
    text_type = "input_text"
    _had_gateway_state = False

    @staticmethod
    def is_plain(body: Json) -> bool:
        return is_plain_dialogue(body.get("input"), ("user",))

    def setting_paths(self) -> Mapping[str, tuple[str, ...]]:
        return _PATHS

    def choice_and_output(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return ("tool_choice",), ("text", "format")

    def read_tool(self, tool: Json) -> tuple[Json, str] | None:
        return (tool, "parameters") if tool.get("type") in ("function", "custom") else None

    def tighten_other_functions(self) -> None:
        for tool in self.request.tools:
            if tool.source.get("type") == "namespace":
                tool.source = changed(tool.source, tools=self.with_tight_schemas(tool.source["tools"]))

    def fit_reasoning(self) -> None:
        self.fit_effort_at("reasoning", "effort", on_chat_api=False)

    def read_conversation(self) -> list[Message]:
        given = self.body["input"]
        for name in remove_gateway_state(self.body):
            self.request.drop(name)
        items = self.body["input"]
        self._had_gateway_state = items is not given
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        kinds = [_kind(item) for item in items]
        self._called, self._answered = list[str](), list[str]()
        messages = [self._message(item, kind) for item, kind in zip(items, kinds, strict=True)]
        if instructions := self.body.get("instructions"):
            messages.insert(0, Message("system", self.read_content(instructions), source=_INSTRUCTIONS))
        # This API pairs by id wherever the items stand, and the other half of a pair may be stored.
        called, answered = self._called, self._answered
        is_paired = called == answered or Counter(called) == Counter(answered)
        if not is_paired:  # a function's output may answer a call of another kind, as it does a local shell's
            others = (item for item in items if _kind(item).endswith("_call") and _kind(item) not in _CALLS)
            is_paired = Counter(called) == Counter(answered) - Counter(item.get("call_id") for item in others)
        is_stored = any(map(self.body.get, _STORED)) or "item_reference" in kinds
        self.request.reach.append(is_stored)
        rules = self.request.rules
        update: Json = {"unpaired_calls": rules.unpaired_calls or is_stored or is_paired}
        update["call_ids"] = None if is_stored else rules.call_ids_in_responses or rules.call_ids
        self.request.rules = rules.model_copy(update=update)
        return messages

    def _message(self, item: Json, kind: str) -> Message:
        if kind == "message" and item["role"] != "assistant":
            return Message(
                "user" if item["role"] == "user" else "system", self.read_content(item["content"]), source=item
            )
        if kind in _CALLS:
            call = self.read_call(item["call_id"], item["name"], item.get("arguments"), item)
            self._called.append(call.id)
            return Message("assistant", [call])
        if kind in ("function_call_output", "custom_tool_call_output"):
            result = self.read_result(item, "call_id", "output")
            self._answered.append(result.call_id)
            return Message("user", [result])
        if kind == "reasoning":  # only compatible servers write it as plain content
            is_plain = item.get("content") and not item.get("encrypted_content")
            return Message("assistant", [ReasoningPart("", "" if is_plain else tagged(OPENAI, "item"), source=item)])
        is_models = kind == "message" or kind.endswith("_call")
        if kind != "message":  # a compaction, say, has encrypted content too
            self.request.had_reasoning = True
        part = _Item("image")
        part.source = item
        return Message("assistant" if is_models else "user", [part])

    def needs_writing(self, messages: list[Message]) -> bool:
        return self._had_gateway_state

    def write_conversation(self, messages: list[Message]) -> None:
        if messages and messages[0].role == "system" and messages[0].source in (_INSTRUCTIONS, None):  # None if merged
            self.put(("instructions",), self.content_json(messages[0].parts))
            messages = messages[1:]
        elif self.body.get("instructions"):
            self.put(("instructions",), None)
        custom = {
            part.id
            for message in messages
            for part in message.parts
            if isinstance(part, ToolCallPart) and part.source["type"] == "custom_tool_call"
        }
        items = [item for message in messages for item in self._items(message, custom)]
        self.put(("input",), items if self.signers else list(map(_without_id, items)))

    def _items(self, message: Message, custom_calls: set[str]) -> Iterator[Json]:
        for are_items, run in groupby(message.parts, _is_item):
            if not are_items:
                yield changed(message.source or {"role": message.role}, content=self.content_json(list(run)))
                continue
            for part in run:
                if isinstance(part, ToolCallPart):
                    arguments = {"arguments": part.arguments} if part.arguments else {}
                    yield changed(part.source, call_id=part.id, name=part.name, **arguments)
                elif isinstance(part, ToolResultPart):
                    kind = "custom_tool_call_output" if part.call_id in custom_calls else "function_call_output"
                    yield self.result_json(part, {"type": kind}, "call_id", "output")
                else:
                    yield part.source
        if not message.parts and message.source:
            yield message.source


def _kind(item: Json) -> str:
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    return kind if type(kind) is str else str(kind)


def _without_id(item: Json) -> Json:
    """OpenAI refuses the id of a message or a call whose reasoning is gone: "provided without its required" item."""
    return (
        {name: value for name, value in item.items() if name != "id"} if _kind(item) in ("message", *_CALLS) else item
    )


def _is_item(part: Part) -> bool:
    return isinstance(part, _Item | ReasoningPart | ToolCallPart | ToolResultPart)

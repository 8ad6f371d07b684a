"""The outline of a Messages request."""

from collections.abc import Mapping
from typing import Any, ClassVar

from payload_plugins.translate.fitting.calls import as_object
from payload_plugins.translate.fitting.outline import Outline, changed, is_plain_dialogue, is_plain_text, without
from payload_plugins.translate.fitting.thinking import fit_thinking
from payload_plugins.translate.formats.fields import Fields
from payload_plugins.translate.formats.messages.read import is_gateway_citation, read_thinking
from payload_plugins.translate.models.substitutes import fitted
from payload_plugins.translate.neutral import Json, Message, Part, ReasoningPart, TextPart, ToolCallPart, ToolResultPart
from payload_processor import dump_json, load_json

_TOP_LEVEL = "system"  # the source of the message that stands for that field
_NO_OUTPUT = "(no output)"  # for the error "content cannot be empty if `is_error` is true"
_THINKING_ON = {"enabled", "adaptive"}
_KNOWN_FORMS = (None, "enabled", "disabled", "adaptive", "between_tools")
_PATHS = {
    **{name: (name,) for name in ("max_tokens", "temperature", "top_p", "top_k")},
    "stop": ("stop_sequences",),
    "user": ("metadata", "user_id"),
}


class MessagesOutline(Outline):
    schema_fields = ("tools", "output_config", "output_format")
    spellings: ClassVar = {"output": "output_config.format", "reasoning": "thinking", "effort": "output_config.effort"}

    @staticmethod
    def is_plain(body: Json) -> bool:
        messages = body.get("messages")
        if "system" in body and not (is_plain_text(body["system"]) and messages != []):
            return False
        # Whether thinking can be on depends on who speaks last.
        return is_plain_dialogue(messages, ("user",)) and not ("thinking" in body and _ends_with_prefill(messages))

    def setting_paths(self) -> Mapping[str, tuple[str, ...]]:
        return _PATHS

    def choice_and_output(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return ("tool_choice",), ("output_format",) if "output_format" in self.body else ("output_config", "format")

    def free_choice(self) -> Any:
        return {**without(self.body["tool_choice"], ("name",)), "type": "auto"}

    def read_tool(self, tool: Json) -> tuple[Json, str] | None:
        return (tool, "input_schema") if "input_schema" in tool else None

    def fit_reasoning(self) -> None:
        request, given = self.request, self.body.get("thinking") or {}
        if request.rules.thinking is None or given.get("type") not in _KNOWN_FORMS:
            return
        request.reasoning = read_thinking(Fields(given), self.get("output_config", "effort"))
        setting, effort = fit_thinking(request)
        if setting and (setting["type"] == given.get("type") or {setting["type"], given.get("type")} == _THINKING_ON):
            setting = {**without(given, ("budget_tokens",)), **setting}  # keeps `display` and the like
        if setting != (given or None):
            request.drop("reasoning")
            self.put(("thinking",), setting)
            if not setting or setting["type"] not in _THINKING_ON:
                self._stop_clearing_thoughts()
        self.put(("output_config", "effort"), effort)

    def _stop_clearing_thoughts(self) -> None:
        """Anthropic refuses that edit unless thinking is on. Claude Code always asks for it."""
        edits = self.get("context_management", "edits") or []
        kept = [edit for edit in edits if not edit["type"].startswith("clear_thinking")]
        if kept != edits:
            self.put(("context_management", "edits"), kept or None)
            self.request.drop("context_management")

    def read_conversation(self) -> list[Message]:
        messages = []
        for one in self.body["messages"]:
            messages.append(message := Message(one["role"], self.read_content(one["content"])))
            message.source = one
        if system := self.body.get("system"):
            messages.insert(0, Message("system", self.read_content(system), source=_TOP_LEVEL))
        return messages

    def read_block(self, block: Json) -> Part:
        match block.get("type"):
            case "text":
                if "citations" in block and any(map(is_gateway_citation, block["citations"] or ())):
                    self.request.drop("messages.citations")
                    block = without(block, ("citations",))
                text = TextPart(block["text"])
                text.source = block
                return text
            case "tool_use":
                if type(block.get("input")) is not dict:
                    block = self._with_object_as_input(block)
                return self.read_call(block["id"], block["name"], None, block)
            case "tool_result":
                if (type(block.get("content")) is list or "is_error" in block) and not self.request.rules.empty_turns:
                    block = self._without_blanks(block)
                return self.read_result(block, "tool_use_id", "content")
            case "thinking":
                return ReasoningPart(block["thinking"], block.get("signature") or "", source=block)
            case "redacted_thinking":
                return ReasoningPart("", block["data"], redacted=True, source=block)
        return super().read_block(block)

    def _with_object_as_input(self, call: Json) -> Json:
        given = call.get("input") or {}
        self.request.drop("messages.malformed_arguments")
        return {**call, "input": load_json(as_object(given if isinstance(given, str) else dump_json(given).decode()))}

    def _without_blanks(self, result: Json) -> Json:
        """Anthropic refuses a blank text block, and a failure that says nothing."""
        kept = content = result.get("content")
        if isinstance(content, list):
            kept = [block for block in content if block.get("type") != "text" or block["text"].strip()]
        if result.get("is_error") and not kept:
            kept = _NO_OUTPUT
        if kept == content:
            return result
        self.request.drop("messages.empty")
        return {**result, "content": kept}

    def block_json(self, part: Part) -> Json:
        if isinstance(part, ToolCallPart):
            return changed(part.source, id=part.id, name=part.name)
        if isinstance(part, ToolResultPart):
            return self.result_json(part, {"type": "tool_result"}, "tool_use_id", "content")
        block = super().block_json(part)
        if block.get("type") == "tool_reference":
            sent = fitted(block["tool_name"], self.request.rules.tool_names)
            return changed(block, tool_name=sent) if sent in self.request.client_names else block
        return block

    def needs_writing(self, messages: list[Message]) -> bool:
        return any(message.role == "system" and message.source != _TOP_LEVEL for message in messages[:2])

    def write_conversation(self, messages: list[Message]) -> None:
        count = next((at for at, one in enumerate(messages) if one.role != "system" or not one.parts), len(messages))
        system = [part for message in messages[:count] for part in message.parts]
        if system or self.body.get("system"):
            self.put(("system",), self.content_json(system) or None)
        if any(message.source not in (_TOP_LEVEL, None) for message in messages[:count]):
            self.request.drop("messages.system")
        self.put(("messages",), [self._message_json(message) for message in messages[count:]])

    def _message_json(self, message: Message) -> Json:
        return changed(message.source or {"role": message.role}, content=self.content_json(message.parts))


def _ends_with_prefill(messages: Any) -> bool:
    return isinstance(messages, list) and bool(messages) and messages[-1]["role"] == "assistant"

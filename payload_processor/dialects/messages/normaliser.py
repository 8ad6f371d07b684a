"""The normaliser for Anthropic's Messages API. A part's number is its block's index."""

from collections.abc import Iterator
from typing import Any

from payload_processor.api.content.dialect import Text
from payload_processor.api.content.events import Delta, ReasoningDelta, TextDelta, ToolCallDelta, Usage
from payload_processor.api.content.frames import Frame
from payload_processor.api.limits import DEFAULT_LIMITS, Limits
from payload_processor.decoding.errors import StreamError
from payload_processor.decoding.normaliser import token_count
from payload_processor.dialects.common.named_events import checked_event, is_last_event
from payload_processor.dialects.common.side_texts import SideTextNormaliser
from payload_processor.dialects.common.texts import texts_in
from payload_processor.dialects.messages.billing import BILLED_APART, bill_block, bill_usage

FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "pause_turn": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}
_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_KINDS: dict[str, type[Delta]] = {"text": TextDelta, "thinking": ReasoningDelta, "redacted_thinking": ReasoningDelta}
_BARE_TEXT = frozenset({"type", "text"})
_OWN_FIELD = {TextDelta: "text", ReasoningDelta: "thinking", ToolCallDelta: "input"}
# The deltas that continue a block of a kind, with the field that does so.
DELTA_FIELDS: dict[tuple[str, type[Delta] | None], str] = {
    ("text_delta", TextDelta): "text",
    ("input_json_delta", ToolCallDelta): "partial_json",
    ("thinking_delta", ReasoningDelta): "thinking",
    ("signature_delta", ReasoningDelta): "signature",
}


def block_kind(block: dict[str, Any]) -> type[Delta] | None:
    """The deltas that a content block is made of. None for one that only has side texts."""
    name = str(block.get("type"))
    return ToolCallDelta if name.endswith("tool_use") else _KINDS.get(name)


def _side_texts(block: dict[str, Any], kind: type[Delta] | None) -> Iterator[Text]:
    own_field = _OWN_FIELD[kind] if kind else None
    return (text for text in texts_in([block], 0, "assistant") if not (text.holder is block and text.key == own_field))


class MessagesNormaliser(SideTextNormaliser):
    """`usage` is known from `message_start` on, so that an aborted stream can be counted."""

    def __init__(self, model: str = "", limits: Limits = DEFAULT_LIMITS) -> None:
        super().__init__(model, limits)
        self._blocks: dict[int, type[Delta] | None] = {}
        self._counts: dict[str, int] = {}
        self._apart: dict[str, int] = {}

    def on_frame(self, frame: Frame) -> None:
        event = checked_event(frame)
        match event.get("type"):
            case "content_block_delta":
                self._on_delta(event["index"], event["delta"])
            case "content_block_start":
                self._on_block(event["index"], event["content_block"])
            case "content_block_stop":
                self.end_part(self._known(event["index"]))
            case "message_start":
                self._on_message(event["message"])
            case "message_delta":
                self._on_ending(event["delta"], event.get("usage"))
            case "message_stop":
                self.complete()
            case _ if frame.payload:
                self.opaque()

    def on_reply(self, body: Any) -> None:
        if body.get("error"):
            raise StreamError.from_provider(body)
        if not isinstance(body.get("content"), list):
            raise StreamError.protocol("it has no list of content blocks")
        self._on_message(body)

    def bill_lists(self, body: Any) -> None:
        for block in body["content"]:
            bill_block(self.billing, block)

    def delta_field(self, frame: Frame, delta: Delta) -> str | None:
        match frame.json:
            case {"type": "content_block_delta", "delta": fields} as event if len(event) == 3 and len(fields) == 2:
                return DELTA_FIELDS.get((fields["type"], type(delta)))
        return None

    def is_end_marker(self, frame: Frame) -> bool:
        return is_last_event(frame, ("message_stop",))

    def finish_reason(self, reason: str) -> str:
        """A stop reason in OpenAI's words. Override to raise for one that is an error."""
        return FINISH_REASONS.get(reason, "stop")

    def is_reported_call(self, block: dict[str, Any]) -> bool:
        """Hooks see every call. Override to leave out those of the provider's own tools."""
        return True

    def _on_message(self, message: dict[str, Any]) -> None:
        if self.started:
            raise StreamError.protocol("a message starts twice")
        self.start(message.get("model"), message.get("id"))
        # A stream can begin with whole blocks too, when the provider's own code calls the client's tools.
        for index, block in enumerate(message.get("content") or ()):
            self._on_block(index, block)
            if self._frame is None and self._blocks[index] is ToolCallDelta and not block.get("input"):
                self.tool_call("{}", index)  # in a whole reply this is the input, not a stand-in for its deltas
            self.end_part(index)
        self._on_ending(message, message.get("usage"))

    def _on_block(self, index: int, block: dict[str, Any]) -> None:
        if type(index) is not int or index < 0 or index in self._blocks:
            raise StreamError.protocol("a block's index is not usable")
        self.start()
        bill_block(self.billing, block)
        kind = block_kind(block)
        kind = self._blocks[index] = None if kind is ToolCallDelta and not self.is_reported_call(block) else kind
        if kind is ToolCallDelta:
            self.tool_call(block.get("input") or None, index, id=block["id"], name=block["name"])
            self.mark_call(is_hosted=block["type"] != "tool_use")
        elif kind is TextDelta:
            self._open_part((TextDelta, index, 0))
            self.text(block.get("text"), index)
        elif kind is ReasoningDelta:
            self._open_part((ReasoningDelta, index, 0))
            self.reasoning(block.get("thinking"), index)
            redacted = block["type"] == "redacted_thinking"
            self.signature(block.get("data" if redacted else "signature"), index, redacted=redacted)
        else:
            self.count_item()
            self.opaque()
        if not (kind is TextDelta and block.keys() == _BARE_TEXT):
            self.side_texts(_side_texts(block, kind))

    def _known(self, index: Any) -> int:
        if type(index) is not int or index not in self._blocks:
            raise StreamError.protocol("an event names a block that has not started")
        return index

    def _on_delta(self, index: int, delta: dict[str, Any]) -> None:
        kind, name = self._blocks[self._known(index)], delta["type"]
        if name == "text_delta" and kind is TextDelta:
            self.text(delta["text"], index)
        elif name == "input_json_delta" and kind is ToolCallDelta:
            self.tool_call(delta["partial_json"], index)
        elif name == "thinking_delta" and kind is ReasoningDelta:
            self.reasoning(delta["thinking"], index)
        elif name == "signature_delta" and kind is ReasoningDelta:
            self.signature(delta["signature"], index)
        else:
            self.opaque()
            self.side_texts(_side_texts(delta, None), swept=name != "citations_delta")

    def _on_ending(self, fields: dict[str, Any], usage: dict[str, Any] | None) -> None:
        if usage:
            self._on_usage(usage)
        if reason := fields.get("stop_reason"):
            self.stop_sequence = fields.get("stop_sequence")
            self.finish(self.finish_reason(reason), 0, reason)

    def _on_usage(self, usage: dict[str, Any]) -> None:
        """Counts are cumulative: each replaces the last, and one that is left out stands."""
        bill_usage(self.billing, usage)
        counts = self._counts
        for name in _COUNTS:
            if name in usage and (number := token_count(usage[name])) is not None:
                counts[name] = number
        details = usage.get("output_tokens_details")
        if details and (number := token_count(details.get("thinking_tokens"))) is not None:
            counts["thinking_tokens"] = number
        if iterations := usage.get("iterations"):
            apart = [iteration for iteration in iterations if iteration.get("type") in BILLED_APART]
            self._apart = {name: sum(token_count(one.get(name)) or 0 for one in apart) for name in _COUNTS}
        if self._apart:
            counts = counts | {name: counts.get(name, 0) + more for name, more in self._apart.items() if more}
        # The format demands numbers, so zeros are how a translated stream says that it has none yet.
        if any(counts.values()):
            cached, stored = counts.get("cache_read_input_tokens"), counts.get("cache_creation_input_tokens")
            read = counts.get("input_tokens", 0) + (cached or 0) + (stored or 0)
            self.usage = Usage(read or None, counts.get("output_tokens"), cached, stored, counts.get("thinking_tokens"))

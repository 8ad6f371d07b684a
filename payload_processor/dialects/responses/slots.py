"""Where the Responses API keeps each streamed text: in its deltas, and again in up to four closing events."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from payload_processor.api.content.events import Delta, PartKey, ReasoningDelta, TextDelta, ToolCallDelta
from payload_processor.dialects.common.side_texts import SideTextDelta

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_MAX_INDEX = 2**20


@dataclass(frozen=True, slots=True, eq=False)
class Channel:
    """The events `<stem>.delta` and `<stem>.done`. `field` names the text in the latter, and in a part or item."""

    stem: str
    kind: type[Delta]
    field: str
    index_field: str = ""
    lane: int = 0  # keeps its part numbers apart from those of another channel of its kind

    def key(self, output_index: int, position: int) -> PartKey:
        """An item's first text has the item's own number."""
        if not (0 <= output_index < _MAX_INDEX and 0 <= position < _MAX_INDEX):
            raise ValueError("an index is out of range")
        return self.kind, output_index + _MAX_INDEX * (2 * position + self.lane), 0

    def position(self, event: dict[str, Any]) -> int:
        return event.get(self.index_field) or 0


OF_PART = {
    "output_text": Channel("response.output_text", TextDelta, "text", "content_index"),
    "refusal": Channel("response.refusal", TextDelta, "refusal", "content_index"),
    "summary_text": Channel("response.reasoning_summary_text", ReasoningDelta, "text", "summary_index"),
    "reasoning_text": Channel("response.reasoning_text", ReasoningDelta, "text", "content_index", 1),
}
OF_ITEM = {
    "function_call": Channel("response.function_call_arguments", ToolCallDelta, "arguments"),
    "custom_tool_call": Channel("response.custom_tool_call_input", ToolCallDelta, "input"),
    "mcp_call": Channel("response.mcp_call_arguments", ToolCallDelta, "arguments"),
    "code_interpreter_call": Channel("response.code_interpreter_call_code", SideTextDelta, "code", "", 1),
}
SHELL = Channel("response.shell_call_command", SideTextDelta, "command", "command_index", 1)
_CHANNELS = (*OF_PART.values(), *OF_ITEM.values(), SHELL)
OF_DELTA = {channel.stem + ".delta": channel for channel in _CHANNELS}
OF_DONE = {channel.stem + ".done": channel for channel in _CHANNELS}
# An item's lists of parts, with the events that open and close one, and the field that numbers it.
PART_LISTS = {
    "summary": ("response.reasoning_summary_part", "summary_index"),
    "content": ("response.content_part", "content_index"),
}
CLIENT_CALLS = ("function_call", "custom_tool_call")


class Slot(NamedTuple):
    """`holder[name]` is the whole text of a channel at one position of an item."""

    channel: Channel
    position: int
    holder: Any
    name: str | int


def is_call(item: dict[str, Any]) -> bool:
    channel = OF_ITEM.get(item.get("type", ""))
    return channel is not None and channel.kind is ToolCallDelta


def identity(item: dict[str, Any]) -> tuple[Any, Any]:
    """What an item must share with the one streamed at its place. Some servers give it a new `id` at the end."""
    return item.get("type"), item.get("call_id")


def part_slots(part: Any, position: int) -> Iterator[Slot]:
    channel = OF_PART.get(part.get("type", "")) if isinstance(part, dict) else None
    if channel and isinstance(part.get(channel.field), str):
        yield Slot(channel, position, part, channel.field)


def item_slots(item: dict[str, Any]) -> Iterator[Slot]:
    kind = item.get("type", "")
    if channel := OF_ITEM.get(kind):
        if isinstance(item.get(channel.field), str):
            yield Slot(channel, 0, item, channel.field)
    elif kind == "shell_call":
        commands = (item.get("action") or {}).get("commands") or []
        yield from (Slot(SHELL, at, commands, at) for at, command in enumerate(commands) if isinstance(command, str))
    elif kind in ("message", "reasoning"):
        for name in PART_LISTS:
            for position, part in enumerate(item.get(name) or ()):
                yield from part_slots(part, position)


def event_slots(event: dict[str, Any]) -> Iterator[Slot]:
    """The slots of an event about one item."""
    if channel := OF_DONE.get(event["type"]):
        if isinstance(event.get(channel.field), str):
            yield Slot(channel, channel.position(event), event, channel.field)
    elif event.get("item"):
        yield from item_slots(event["item"])
    else:
        yield from part_slots(event.get("part"), event.get("content_index") or event.get("summary_index") or 0)

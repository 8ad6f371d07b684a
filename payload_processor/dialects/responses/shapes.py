"""The events of a Responses stream, made from whole items. None has a sequence number yet."""

import re
import secrets
import time
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from payload_processor.api.content.events import Completed, Delta, ReasoningDelta, Started, ToolCallDelta, Usage
from payload_processor.dialects.responses import slots

Json = dict[str, Any]
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ID_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "tool_search_call": "tsc",
}
_OWN_ID = re.compile(r"[a-z]+_gw[0-9a-f]{24}")


def _address(item: Json, index: int) -> Json:
    return {"item_id": item.get("id"), "output_index": index}


def text_event(suffix: str, slot: slots.Slot, item: Json, index: int) -> Json:
    """The `.delta` or `.done` event that holds the whole of this text."""
    channel = slot.channel
    event = {"type": channel.stem + suffix, **_address(item, index)}
    if channel.index_field:
        event[channel.index_field] = slot.position
    event["delta" if suffix == ".delta" else channel.field] = slot.holder[slot.name]
    if channel is slots.OF_PART["output_text"]:
        event["logprobs"] = slot.holder.get("logprobs") or []
    return event


def _emptied(holder: Json, names: tuple[str, ...]) -> Json:
    return {**holder, **{name: [] for name in names if holder.get(name)}}


def added_event(item: Json, index: int) -> Json:
    """The item as it starts, with none of its streamed text."""
    opening = deepcopy(_emptied(item, tuple(slots.PART_LISTS)) if _has_parts(item) else item)
    for slot in slots.item_slots(opening):
        slot.holder[slot.name] = ""
    if "status" in item:
        opening["status"] = "in_progress"
    return {"type": "response.output_item.added", "output_index": index, "item": opening}


def _has_parts(item: Json) -> bool:
    return item.get("type") in ("message", "reasoning")


def item_events(item: Json, index: int) -> Iterator[Json]:
    """All events of a whole item, in order."""
    yield added_event(item, index)
    for name, (stem, index_field) in slots.PART_LISTS.items() if _has_parts(item) else ():
        for position, part in enumerate(item.get(name) or ()):
            where = {**_address(item, index), index_field: position}
            own = list(slots.part_slots(part, position))
            opening = {**_emptied(part, ("annotations", "logprobs")), **{str(slot.name): "" for slot in own}}
            yield {"type": stem + ".added", **where, "part": opening}
            yield from _text_events(own, item, index)
            yield {"type": stem + ".done", **where, "part": part}
    if not _has_parts(item):
        yield from _text_events(list(slots.item_slots(item)), item, index)
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def _text_events(own: list[slots.Slot], item: Json, index: int) -> Iterator[Json]:
    for slot in own:
        if slot.holder[slot.name]:
            yield text_event(".delta", slot, item, index)
        yield text_event(".done", slot, item, index)


def new_item_id(kind: str) -> str:
    return f"{_ID_PREFIXES[kind]}_gw{secrets.token_hex(12)}"


def is_gateway_item_id(id: object) -> bool:
    """Whether the gateway made up this id of a Responses item, so that no backend has stored anything under it."""
    return isinstance(id, str) and _OWN_ID.fullmatch(id) is not None


def new_item(delta: Delta) -> Json:
    """An item for this delta's part, with one text, still empty."""
    if isinstance(delta, ToolCallDelta):
        kind = "function_call"
        call = {"call_id": delta.id or "call_" + secrets.token_hex(12), "name": delta.name, "arguments": ""}
        fields: Json = {"status": "in_progress", **call}
    elif isinstance(delta, ReasoningDelta):
        kind, fields = "reasoning", {"summary": [{"type": "summary_text", "text": ""}]}
    else:
        part = {"type": "output_text", "text": "", "annotations": []}
        kind, fields = "message", {"status": "in_progress", "role": "assistant", "content": [part]}
    return {"id": new_item_id(kind), "type": kind, **fields}


def new_response(start: Started) -> Json:
    return {
        "id": start.id or "resp_" + secrets.token_hex(12),
        "object": "response",
        "created_at": int(time.time()),
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "model": start.model,
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def ending(end: Completed) -> Json:
    """The fields of a response that say how it ended."""
    reason = _INCOMPLETE_REASONS.get(end.finish_reason or "")
    return {"status": "incomplete" if reason else "completed", "incomplete_details": reason and {"reason": reason}}


def last_event(response: Json) -> Json:
    name = "response.incomplete" if response.get("status") == "incomplete" else "response.completed"
    return {"type": name, "response": response}


def usage_body(usage: Usage | None) -> Json | None:
    if usage is None:
        return None
    details = {"cached_tokens": usage.cached_tokens or 0, "cache_write_tokens": usage.cache_write_tokens or 0}
    return {
        "input_tokens": usage.input_tokens or 0,
        "input_tokens_details": details,
        "output_tokens": usage.output_tokens or 0,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": usage.total_tokens,
    }

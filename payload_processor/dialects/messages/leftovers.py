"""The leftovers of Messages. Content blocks have none: the normaliser shows all of their text."""

from collections.abc import Iterator
from typing import Any

from payload_processor.api.content.events import Delta
from payload_processor.dialects.common.keys import names
from payload_processor.dialects.common.leftovers import Leftover, fields_but, fragments_in, prose_in
from payload_processor.dialects.messages.normaliser import DELTA_FIELDS, block_kind

_MESSAGE = names("id model stop_reason content")


class MessagesLeftovers:
    def __init__(self) -> None:
        self._kinds: dict[int, type[Delta] | None] = {}

    def is_plain(self, frame: dict[str, Any]) -> bool:
        if len(frame) != 3 or frame.get("type") != "content_block_delta" or type(frame.get("delta")) is not dict:
            return False
        return len(frame["delta"]) == 2 and self._field_read(frame) in frame["delta"]

    def in_frame(self, frame: dict[str, Any]) -> Iterator[Leftover]:
        match frame:
            case {"type": "message_start", "message": dict(message)}:
                yield from fields_but(frame, ("message",))
                yield from self.in_reply(message)
            case {"type": "content_block_start", "index": int(index), "content_block": dict(block)}:
                self._kinds[index] = block_kind(block)
                yield from fields_but(frame, ("content_block",))
            case {"type": "content_block_delta", "delta": {"type": "citations_delta"}}:
                yield from fields_but(frame, ("delta",))
            case {"type": "content_block_delta", "delta": dict(delta)}:
                yield from fields_but(frame, ("delta",))
                yield from fragments_in(delta, prose_in(delta, {self._field_read(frame)}), str(frame.get("index")))
            case {"type": "message_delta", "delta": dict(delta)}:
                yield from fields_but(frame, ("delta",))
                yield from fields_but(delta, ("stop_reason",))
            case _:
                yield from fields_but(frame, ("delta",))
                yield from fragments_in(frame, prose_in(frame, frame.keys() - {"delta"}), str(frame.get("type")))

    def in_reply(self, reply: dict[str, Any]) -> Iterator[Leftover]:
        return fields_but(reply, _MESSAGE)

    def _field_read(self, event: dict[str, Any]) -> str | None:
        """The field of this event's delta that the normaliser reads as part of its block."""
        index, name = event.get("index"), event["delta"].get("type")
        if type(index) is not int or type(name) is not str:
            return None
        return DELTA_FIELDS.get((name, self._kinds.get(index)))

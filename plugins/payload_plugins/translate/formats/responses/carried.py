"""Letting Vercel's AI SDK refer to earlier output, although nothing is stored.

Unless told `store: false`, it sends back only the id of each message, and refuses a message without one
(@ai-sdk/openai 3.0, convertToOpenAIResponsesInput). A stream names that id before the text is known. So an empty
reasoning item follows, whose id is the message in encrypted form, and the SDK sends that id back as well.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from payload_plugins.common.askers import asker_of
from payload_plugins.common.siv import Siv
from payload_plugins.translate.neutral import Json
from payload_processor import CycleState, PluginContext, dump_json, load_json
from payload_processor.internal import ResponsesWriter, skim
from payload_processor.streaming import Limits

_MARK = "rs_gwc1_"  # with the version of the format
_SENT_BY_ID = ("message", "custom_tool_call", "tool_search_call")


class ItemCarrier:
    """Serves one request. Guards do not see into an id, so only the client that got it can use it, and unchanged."""

    def __init__(self, cipher: Siv, asker: str) -> None:
        self._cipher = cipher
        self._bound_to = [asker.encode(errors="replace")]

    def id_for(self, item: Json) -> str:
        if item["type"] == "message":
            parts = [{"type": "output_text", "text": part["text"]} for part in item["content"]]
            item = {**item, "content": parts}
        return _MARK + urlsafe_b64encode(self._cipher.encrypt(dump_json(item), self._bound_to)).decode().rstrip("=")

    def resolved(self, items: list[Any]) -> list[Any]:
        """Without the carriers, and with what they carry in the place of each reference to it."""
        known = {item["id"]: item for item in map(self._item_in, filter(_is_carrier, items)) if item}
        return [known.get(_referred_to(item), item) for item in items if not _is_carrier(item)]

    def _item_in(self, carrier: Json) -> Any:
        with suppress(ValueError):
            sealed = urlsafe_b64decode(carrier["id"].removeprefix(_MARK) + "==")
            return load_json(self._cipher.decrypt(sealed, self._bound_to))
        return None


class ItemCarriers:
    """Serves all requests."""

    def __init__(self, context: PluginContext) -> None:
        self._context = context

    @cached_property
    def _cipher(self) -> Siv | None:
        """Without a secret, a reference gets the 400 that says what to do."""
        with suppress(ValueError):
            return Siv(self._context.derive_key("carried responses items"))
        return None

    def open(self, state: CycleState) -> None:
        """Resolves a Responses request's references, and leaves `state[ItemCarrier]` if its reply needs carriers."""
        request = state.request
        if "ai-sdk/" not in request.headers.get("user-agent", "") or self._cipher is None:
            return
        carrier, body = ItemCarrier(self._cipher, asker_of(state)), skim(request, _is_carrier)
        if body.get("store") is not False:
            state[ItemCarrier] = carrier
        if type(items := body.get("input")) is list and any(map(_is_carrier, items)):
            request.body["input"] = carrier.resolved(request.body["input"])


class CarryingWriter(ResponsesWriter):
    def __init__(
        self, limits: Limits, fields: Json, calls: Mapping[str, Mapping[str, str]], carrier: ItemCarrier
    ) -> None:
        super().__init__(limits, fields=fields, calls=calls)
        self._carrier = carrier

    def _end_item(self, status: str) -> None:
        item = self._item
        super()._end_item(status)
        if item.get("type") in _SENT_BY_ID:
            self._item = {"id": self._carrier.id_for(item), "type": "reasoning", "summary": []}
            self._budget.add(len(self._item["id"]))
            self._send_item_events(".added")
            super()._end_item(status)


def _is_carrier(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(id := item.get("id"), str) and id.startswith(_MARK)


def _referred_to(item: Any) -> str | None:
    match item:
        case {"type": "item_reference", "id": str(id)}:
            return id
    return None

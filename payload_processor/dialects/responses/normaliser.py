"""The normaliser for OpenAI's Responses API.

A text in a closing event either repeats its deltas, and gives no event; or goes on from them, and gives a last
delta; or says something else, and is a side text. So every character that the stream holds is in some event.
"""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import islice
from typing import Any

from payload_processor.api.content.dialect import Text
from payload_processor.api.content.events import Delta, PartKey, TextDelta, ToolCallDelta
from payload_processor.api.content.frames import Frame
from payload_processor.api.limits import DEFAULT_LIMITS, Limits
from payload_processor.decoding.errors import StreamError
from payload_processor.dialects.common.named_events import checked_event, is_last_event
from payload_processor.dialects.common.side_texts import SideTextNormaliser
from payload_processor.dialects.common.texts import texts_in
from payload_processor.dialects.common.usage import read_usage
from payload_processor.dialects.responses import slots
from payload_processor.dialects.responses.billing import bill_item, bill_response
from payload_processor.dialects.responses.offered_tools import CLIENT_RUN_TOOLS, UnreadCall

OPENING_EVENTS = ("response.created", "response.queued", "response.in_progress")
_MAX_STRAYS = 8  # each is compared with every text of a closing event
_Place = tuple[int, str | int]  # a holder's id(), and a key in it


def output_texts(response: dict[str, Any]) -> Iterator[Text]:
    """`output_text` is the SDKs' convenience, which some servers send too."""
    for name in ("output", "output_text"):
        yield from texts_in(response, name, "assistant")


def _is_cut_call(item: dict[str, Any]) -> bool:
    return item.get("status") == "incomplete" and item.get("type") in slots.CLIENT_CALLS


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


class _Streamed:
    """Recognises the text of one part's deltas, without keeping it."""

    __slots__ = ("digest", "ended", "length")

    def __init__(self) -> None:
        self.digest = sha256()
        self.length = 0
        self.ended = False

    def add(self, text: str) -> None:
        self.digest.update(_encoded(text))
        self.length += len(text)

    def rest_of(self, text: str) -> str | None:
        """What `text` adds. None if it differs, or adds to a part that hooks have been told is over."""
        if len(text) < self.length or (self.ended and 0 < self.length < len(text)):
            return None
        return text[self.length :] if sha256(_encoded(text[: self.length])).digest() == self.digest.digest() else None


class ResponsesNormaliser(SideTextNormaliser):
    def __init__(self, model: str = "", limits: Limits = DEFAULT_LIMITS) -> None:
        super().__init__(model, limits)
        self._streamed: dict[PartKey, _Streamed] = {}
        self._identities: dict[int, int] = {}  # hashed, as are the ids: the backend decides how long they are
        self._ids: set[int] = set()
        self._has_calls = False
        self._unreported: set[int] = set()  # the parts of calls
        self._parts_of: dict[int, list[PartKey]] = {}  # the parts that each item's deltas have named

    def on_frame(self, frame: Frame) -> None:
        event = checked_event(frame)
        name = event.get("type") or ""
        if channel := slots.OF_DELTA.get(name):
            key = channel.key(event["output_index"], channel.position(event))
            is_new = key not in self._streamed
            self._add_text(key, event["delta"], event.get("logprobs"))
            if is_new and key in self._streamed:
                self._parts_of.setdefault(event["output_index"], []).append(key)
        elif name in slots.LAST_EVENTS:
            self._on_last(event["response"], name)
        elif name in OPENING_EVENTS:
            self.start(event["response"].get("model"), event["response"].get("id"))
            self.side_texts(output_texts(event["response"]))
        elif name.startswith("response."):
            self._on_item_event(event, name)
        elif frame.payload:
            self.opaque()

    def on_reply(self, body: Any) -> None:
        if not body.get("error") and not isinstance(body.get("output"), list):
            raise StreamError.protocol("it has no list of output items")
        self._on_last(body, "")

    def bill_lists(self, body: Any) -> None:
        bill_response(self.billing, body)

    def delta_field(self, frame: Frame, delta: Delta) -> str | None:
        return "delta" if frame.json["type"] in slots.OF_DELTA and not frame.json.get("logprobs") else None

    def on_skipped(self, delta: Delta) -> None:
        self._streamed[delta.key].add(delta.text)

    def is_end_marker(self, frame: Frame) -> bool:
        return is_last_event(frame, slots.LAST_EVENTS)

    def is_reported_call(self, item: dict[str, Any]) -> bool:
        """Hooks see every call. Override to leave out those that the provider has made itself."""
        return True

    def _on_item_event(self, event: dict[str, Any], name: str) -> None:
        index = event.get("output_index")
        if index is not None and type(index) is not int:
            raise StreamError.protocol("an index is not an integer")
        repeats: set[_Place] = set()
        if index is not None and event.get("item"):
            self._on_item(index, event["item"])
            if name.endswith(".done"):
                bill_item(self.billing, event["item"])
        if index is not None and name.endswith(".done"):
            repeats = self._close(index, slots.event_slots(event))
        elif index is not None:
            for slot in slots.event_slots(event):
                slot.channel.key(index, slot.position)  # raises for an index that is none
        if not (event.get("item") or event.get("part") or name in slots.OF_DONE):
            self.opaque()
        self._show_others(texts_in([event], 0, "assistant"), repeats, swept=name.endswith(".delta"))

    def _on_item(self, index: int, item: dict[str, Any]) -> None:
        if index in self._identities:
            return
        self.count_item()
        self._identities[index] = hash(slots.identity(item))
        self._ids.add(hash(item.get("call_id") or item.get("id")))
        if slots.is_call(item):
            self._has_calls = self._has_calls or item["type"] in slots.CLIENT_CALLS
            _, part, _ = slots.OF_ITEM[item["type"]].key(index, 0)
            if self.is_reported_call(item):
                self.tool_call("", part, id=item.get("call_id") or item.get("id"), name=item.get("name"))
                self.mark_call(namespace=item.get("namespace"), is_hosted=item["type"] not in slots.CLIENT_CALLS)
            else:
                self._unreported.add(part)
        elif tools := CLIENT_RUN_TOOLS.get(item.get("type", "")):
            self._events.append(UnreadCall(tools=tools))

    def _add_text(self, key: PartKey, text: Any, logprobs: Any = None) -> None:
        kind, part, _ = key
        if not text or (kind is ToolCallDelta and part in self._unreported):
            return
        if kind is TextDelta:
            self.text(text, part, 0, {"content": logprobs} if logprobs else None)
        elif kind is ToolCallDelta:
            self.tool_call(text, part)
        else:
            self._add(kind(text, part, frame=self._frame))
        streamed = self._streamed.get(key)
        if streamed is None:
            streamed = self._streamed[key] = _Streamed()
        streamed.add(text)

    def _close(self, index: int, closing: Iterable[slots.Slot]) -> set[_Place]:
        """Ends these texts' parts, and returns the places of those that the deltas account for."""
        repeats = set()
        texts = [(channel.key(index, position), holder, name) for channel, position, holder, name in closing]
        strays = self._strays(index, {key: holder[name] for key, holder, name in texts})
        for key, holder, name in texts:
            _, part, _ = key
            if key not in self._streamed and self._was_streamed(key, holder[name], strays):
                continue
            rest = self._streamed[key].rest_of(holder[name]) if key in self._streamed else holder[name]
            if rest is not None:
                self._add_text(key, rest)
                repeats.add((id(holder), name))
            if key in self._streamed:
                self._streamed[key].ended = True
            if key in self._open:
                self.end_part(part)
        return repeats

    def _strays(self, index: int, closing: dict[PartKey, str]) -> list[PartKey]:
        """Streamed texts that this event may show in another place, as some servers number them twice over."""
        if closing.keys() <= self._streamed.keys():
            return []
        unannounced = (other for other in islice(self._parts_of, _MAX_STRAYS) if other not in self._identities)
        keys = (key for item in dict.fromkeys((index, *unannounced)) for key in self._parts_of.get(item, ()))
        return [
            key
            for key in islice(keys, _MAX_STRAYS)
            if key not in closing or self._streamed[key].rest_of(closing[key]) is None
        ]

    def _was_streamed(self, key: PartKey, text: str, strays: list[PartKey]) -> bool:
        """If so, what it adds goes to that part, and hooks see the whole as a side text."""
        for stray in strays:
            if stray[0] is key[0] and (rest := self._streamed[stray].rest_of(text)) is not None:
                strays.remove(stray)
                self._add_text(stray, rest)
                return True
        return False

    def _show_others(self, texts: Iterable[Text], repeats: set[_Place], *, swept: bool = False) -> None:
        self.side_texts((text for text in texts if (id(text.holder), text.key) not in repeats), swept=swept)

    def _on_last(self, response: dict[str, Any], name: str) -> None:
        if usage := response.get("usage"):
            self.usage = read_usage(usage)
        bill_response(self.billing, response)
        if response.get("error") or name == "response.failed":
            raise StreamError.from_provider({"error": response.get("error")})
        self.start(response.get("model"), response.get("id"))
        repeats: set[_Place] = set()
        for index, item in enumerate(response.get("output") or ()):
            item_id = item.get("call_id") or item.get("id")
            if index not in self._identities and not (item_id and hash(item_id) in self._ids):
                self._on_item(index, item)
            if self._identities.get(index) == hash(slots.identity(item)):
                repeats |= self._close(index, slots.item_slots(item))
        self._show_others(output_texts(response), repeats)
        status = response.get("status") or name.removeprefix("response.")
        if status == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason")
            self.finish("content_filter" if reason == "content_filter" else "length", 0, reason)
        elif any(map(_is_cut_call, response.get("output") or ())):
            self.finish("length", 0, status)
        elif status == "completed":
            self.finish("tool_calls" if self._has_calls else "stop", 0, status)
        self.complete()

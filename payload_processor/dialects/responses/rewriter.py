"""Hooks' edits, carried back into the events of a Responses stream."""

from typing import NamedTuple

from payload_processor.api.content.events import (
    Completed,
    Delta,
    Event,
    Opaque,
    PartEnded,
    PartKey,
    Started,
    TextDelta,
    ToolCallDelta,
)
from payload_processor.api.content.frames import Frame
from payload_processor.api.limits import Limits
from payload_processor.decoding.accumulator import StateBudget
from payload_processor.decoding.delta_frame import DeltaFrame
from payload_processor.dialects.common.edits import (
    DeltaRewriter,
    Draft,
    is_dropped,
    is_whole_side_text,
    says_something,
    side_edits,
)
from payload_processor.dialects.common.held_text import HeldText
from payload_processor.dialects.common.leftovers import Copies, chosen_tokens
from payload_processor.dialects.common.named_events import event_of, frame_of
from payload_processor.dialects.responses import shapes, slots
from payload_processor.dialects.responses.items import Edits, Item, Part
from payload_processor.dialects.responses.normaliser import OPENING_EVENTS
from payload_processor.dialects.responses.shapes import Json

_CLOSING_BYTES = 200  # what remembering one closing event costs


class _Closing(NamedTuple):
    """A closing event, or with no frame, all that the item still lacks. Its text is filled in as it leaves."""

    item: Item
    frame: Frame | None = None
    side: Edits | None = None


class ItemRewriter(DeltaRewriter):
    """Keeps the text that hooks let through, and makes every event that repeats it show just that.

    Closing events wait for the next event of another kind, so that text released at `Completed` precedes them.
    Once a hook seems to hold back the end of a text, they all wait for the reply's end.
    """

    def __init__(self, limits: Limits, copies: Copies) -> None:
        self._copies = copies
        self._text = HeldText()
        self._budget = StateBudget(limits)
        self._frames: list[Frame] = []
        self._response: Json | None = None
        self._model: Json = {}  # set if a hook renamed it
        self._by_source: dict[int, Item] = {}
        self._items: list[Item] = []
        self._parts: dict[tuple[type[Delta], int], Part] = {}
        self._held: list[_Closing] = []
        self._next_index = self._next_number = 0
        self._hooks_edit = self._awaits_end = False
        self._renumbers_items = False  # items no longer have the backend's indexes
        self._renumbers_events = False  # events no longer have the backend's sequence numbers
        self._run: Part | None = None  # of the last delta event
        self._last_edited: DeltaFrame | None = None  # by `follow`, and owed to that part as its template

    def follow(self, frame: DeltaFrame, key: PartKey, text: str | None, may_write: bool) -> list[Frame] | None:
        part, number = self._run, frame.number
        if part is None or part.logprobs or part.item.index != part.item.source or number is None:
            return None
        is_written = text is not None or (self._renumbers_events and number != self._next_number)
        if (self._held and not self._awaits_end) or (is_written and not may_write):
            return None
        if text is not None:
            self._hooks_edit = self._renumbers_events = True
            self._last_edited = frame
        if text is not None or self._text.owed:
            self._text.pass_on(key, frame.text, frame.text if text is None else text)
        text, number = frame.text if text is None else text, self._next_number if is_written else number
        self._keep(part, text)
        self._next_number = number + 1
        return [frame.with_text(text, number) if is_written else frame]

    def rewrite(self, frame: Frame | None, read: list[Event], kept: list[Event]) -> list[Frame]:
        if self._run and self._last_edited:
            self._run.template, self._last_edited = _template(self._last_edited.json), None
        frames = self._frames = []
        event = event_of(frame)
        name = event.get("type") or ""
        if kept is not read:
            self._hooks_edit = True
            self._note_start(read, kept)
        if kept is not read or self._text.owed:
            self._text.note(read, kept)
        if frame is None:
            self._write_all(kept, None)
        elif channel := slots.OF_DELTA.get(name):
            self._on_delta(frame, channel, read, kept)
        elif name in slots.LAST_EVENTS:
            for index, body in enumerate(event["response"].get("output") or ()):
                if index not in self._by_source and self._find(body, index) is None:
                    self._item(index).body = body
                if (item := self._find(body, index)) and item.source == index:
                    self._expect_arguments(item)
                    for slot in slots.item_slots(body):
                        self._part(item, slot.channel, slot.position)
            self._write_all(kept, frame, silently=kept is read)
        else:
            self._on_event(frame, name, read, kept)
        if kept and isinstance(end := kept[-1], Completed):
            original = read[-1] if read and isinstance(read[-1], Completed) else None
            self._complete(end, original, event if original else None, frame, side_edits(read, kept))
        return frames

    def release(self) -> list[Frame]:
        frames = self._frames = []
        self._release(at_end=True)
        return frames

    def _note_start(self, read: list[Event], kept: list[Event]) -> None:
        for start in kept:
            if isinstance(start, Started) and start not in read:
                self._model = {"model": start.model}

    def _on_delta(self, frame: Frame, channel: slots.Channel, read: list[Event], kept: list[Event]) -> None:
        event = frame.json
        self._release()
        item = self._item(event["output_index"])
        part = self._part(item, channel, channel.position(event))
        if part.template is None or kept is not read or part.logprobs:
            part.template = _template(event)
        self._run = part if part.key and self._parts.get((_base(channel.kind), part.key[1])) is part else None
        if item.index is None and not slots.is_call(item.body):
            self._open(item)
        logprobs = event.get("logprobs")
        # They may run ahead of their text, to what hooks have not seen yet.
        is_known = not logprobs or self._copies.are_guarded or "".join(chosen_tokens(logprobs)) == event["delta"]
        if item.index is None or kept is not read or part.logprobs:
            if logprobs and is_known and isinstance(logprobs, list):
                self._budget.add(len(frame.raw))
                part.logprobs += logprobs
            before = len(self._frames)
            self._write_all(kept, frame)
            if len(self._frames) == before and item.index is not None:
                self._send_delta(part, "")  # keeps the sequence numbers, and so the bytes, of later events
            self._renumbers_events = self._renumbers_events or len(self._frames) == before
            return
        self._keep(part, event["delta"] or "")
        if not is_known:
            event = {**event, "logprobs": []}
        self._send(event, frame, item)

    def _on_event(self, frame: Frame, name: str, read: list[Event], kept: list[Event]) -> None:
        event, side = event_of(frame), side_edits(read, kept)
        source = event.get("output_index") if name.startswith("response.") else None
        item = None if source is None else self._item(source)
        if is_dropped(frame, read, kept):
            self._renumbers_events = True
        elif item is None:
            self._release()
            event = _edited(event, side)
            if name in OPENING_EVENTS:
                self._response = {**event["response"], **self._model}
                event = {**event, "response": self._response}
            self._send(event, frame)
        else:
            self._on_item_event(frame, item, side, kept, silently=kept is read)
            return
        self._write_all(kept, frame, silently=kept is read)

    def _on_item_event(self, frame: Frame, item: Item, side: Edits, kept: list[Event], *, silently: bool) -> None:
        event = _edited(frame.json, side)
        closes = event["type"].endswith(".done")
        if event.get("item") or event.get("part"):
            self._budget.add(len(frame.raw))
            item.body = event.get("item") or item.body
            self._expect_arguments(item)
        if item.index is None and not slots.is_call(item.body):
            self._open(item)
        for slot in slots.event_slots(event):
            part = self._part(item, slot.channel, slot.position)
            if not closes and (item.announced or event.get("item")):
                part.template = shapes.text_event(".delta", slot, item.body, 0)
        if not closes:
            self._release()
            if event.get("part"):
                item.add_part(event)
            if item.index is not None:
                item.announced = item.announced or bool(event.get("item"))
                self._send(event, frame, item)
            elif event.get("item"):
                item.added = (event, frame)
        self._write_all(kept, frame, silently=silently)
        if item.index is None:
            self._renumbers_items = self._renumbers_events = True
        elif closes:
            self._budget.add(len(frame.raw), 1)
            self._held.append(_Closing(item, frame, side))
            if self._hooks_edit and item.is_owed_text(slots.event_slots(event)):
                self._awaits_end = True

    def _item(self, source: int) -> Item:
        item = self._by_source.get(source)
        if item is None:
            self._budget.add(items=1)
            item = self._by_source[source] = Item(source)
            self._items.append(item)
        return item

    def _find(self, body: Json, source: int) -> Item | None:
        """The item that the last event has at this place."""
        item = self._by_source.get(source)
        if item and (not item.body or slots.identity(item.body) == slots.identity(body)):
            return item
        name = "call_id" if body.get("call_id") else "id"
        return next((one for one in self._items if body.get(name) and one.body.get(name) == body[name]), None)

    def _part(self, item: Item, channel: slots.Channel, position: int) -> Part:
        part = item.parts.get((channel, position))
        if part is None:
            self._budget.add(items=bool(item.parts))
            part = item.parts[channel, position] = Part(item)
            kind, number, _ = part.key = channel.key(item.source or 0, position)
            self._parts[_base(kind), number] = part
        return part

    def _expect_arguments(self, item: Item) -> None:
        """A call may open without them, and must not then be taken for one that a hook inserted."""
        if slots.is_call(item.body):
            self._part(item, slots.OF_ITEM[item.body["type"]], 0)

    def _open(self, item: Item) -> None:
        item.index = self._next_index if self._renumbers_items or item.source is None else item.source
        self._next_index = max(self._next_index, item.index + 1)
        if item.added:
            (event, frame), item.added, item.announced = item.added, None, True
            self._release()
            self._send({**event, "item": {**event["item"], **item.renamed}}, frame, item)

    def _write_all(self, events: list[Event], frame: Frame | None, *, silently: bool = False) -> None:
        """`silently` only notes the text: the frame that it came in shows it."""
        for event in events:
            if isinstance(event, Delta):
                if says_something(event) and not is_whole_side_text(event):
                    self._write_delta(event, silently)
            elif isinstance(event, PartEnded):
                part = self._parts.get((_base(event.kind), event.part))
                if part and part.item.inserted:
                    self._budget.add(items=1)
                    self._held.append(_Closing(part.item))
            elif isinstance(event, Opaque) and event.frame and event.frame is not frame:
                self._renumbers_events = True
                self._send(event_of(event.frame), event.frame)

    def _write_delta(self, delta: Delta, silently: bool) -> None:
        part = self._parts.get((_base(type(delta)), delta.part)) or self._insert(delta)
        item = part.item
        if item.index is None:
            if isinstance(delta, ToolCallDelta):
                given = {"call_id": delta.id, "name": delta.name}
                item.renamed = {name: new for name, new in given.items() if new and item.body.get(name, new) != new}
            self._open(item)
        self._keep(part, delta.text)
        if delta.text and not silently:
            self._send_delta(part, delta.text)

    def _insert(self, delta: Delta) -> Part:
        self._budget.add(items=1)
        self._renumbers_items = True
        self._release()
        item = Item(None, shapes.new_item(delta), announced=True)
        self._items.append(item)
        self._open(item)
        [slot] = slots.item_slots(item.body)
        part = Part(item, template=shapes.text_event(".delta", slot, item.body, 0))
        item.parts[slot.channel, 0] = self._parts[_base(type(delta)), delta.part] = part
        for event in shapes.item_events(item.body, item.index or 0):
            if event["type"].endswith(".added"):
                self._send_new(event)
        return part

    def _keep(self, part: Part, text: str) -> None:
        data = text.encode("utf-8", "surrogatepass")
        self._budget.add(len(data))
        part.text += data

    def _send_delta(self, part: Part, text: str) -> None:
        if part.template is not None:
            event = {**part.template, "output_index": part.item.index, "delta": text}
            if part.logprobs and part.key and self._text.is_whole(part.key):
                event["logprobs"], part.logprobs = part.logprobs, []
            elif event.get("logprobs"):
                event["logprobs"] = []
            self._send_new(event)

    def _release(self, *, at_end: bool = False) -> None:
        if not self._held or (self._awaits_end and not at_end):
            return
        held, self._held = self._held, []
        for item, frame, side in held:
            self._budget.add(-len(frame.raw) if frame else 0, -1)
            if frame is None or side is None:
                self._close(item, "completed")
                continue
            event = _edited(frame.json, side + item.edits(slots.event_slots(frame.json), side))
            if item.renamed and event.get("item"):
                event = {**event, "item": {**event["item"], **item.renamed}}
            elif "name" in item.renamed and "name" in event:
                event = {**event, "name": item.renamed["name"]}
            self._budget.add(_CLOSING_BYTES * item.note_closing(event))
            self._send(event, frame, item)

    def _close(self, item: Item, status: str) -> None:
        if item.inserted and slots.is_call(item.body):
            for part in item.parts.values():
                if not part.text:
                    self._keep(part, "{}")
                    self._send_delta(part, "{}")
        for event in item.missing_closings(status):
            self._send_new(event)

    def _send(self, event: Json, frame: Frame | None, item: Item | None = None) -> None:
        """Sends `frame` itself, if `event` is what it holds and its numbers still fit."""
        if item is not None and event["output_index"] != item.index:
            event = {**event, "output_index": item.index}
        if type(number := event.get("sequence_number")) is int:
            if number != self._next_number and self._renumbers_events:
                event = {**event, "sequence_number": self._next_number}
            self._next_number = event["sequence_number"] + 1
        is_same = frame is not None and (event is event_of(frame) or event == event_of(frame))
        self._frames.append(frame if frame is not None and is_same else frame_of(event))

    def _send_new(self, event: Json) -> None:
        self._renumbers_events = True
        self._send({**event, "sequence_number": self._next_number}, None)

    def _complete(
        self, end: Completed, original: Completed | None, last: Json | None, frame: Frame | None, side: Edits
    ) -> None:
        self._release(at_end=True)
        ending = shapes.ending(end)
        for item in self._items:
            if last is None or item.inserted or (self._renumbers_items and slots.is_call(item.body)):
                self._close(item, ending["status"])
        changes = dict(self._model)
        if original is None or ending != shapes.ending(original):
            changes |= ending
        if end.usage != (original.usage if original else None):
            changes["usage"] = shapes.usage_body(end.usage)
        shown = sorted((item for item in self._items if item.index is not None and item.body), key=_index)
        if last is None:
            response = self._response or shapes.new_response(Started("unknown"))
            output = [item.whole(ending["status"]) for item in shown]
            self._send_new(shapes.last_event({**response, **changes, "output": output}))
            return
        last = self._with_output(last, side, shown)
        response = {**last["response"], **changes}
        self._send({**last, **(shapes.last_event(response) if "status" in changes else {"response": response})}, frame)

    def _with_output(self, last: Json, side: Edits, shown: list[Item]) -> Json:
        bodies = last["response"].get("output") or []
        items = [self._find(body, source) for source, body in enumerate(bodies)]
        edits = list(side)
        for source, (item, body) in enumerate(zip(items, bodies, strict=True)):
            if item and item.source == source:
                edits += item.edits(slots.item_slots(body), side)
        last = _edited(last, edits)
        output = [
            {**body, **item.renamed} if item else body
            for item, body in zip(items, last["response"].get("output") or (), strict=True)
            if item is None or item.index is not None or not slots.is_call(body)
        ]
        for item in shown if any(one.inserted for one in shown) else ():
            if item.inserted or not bodies:
                output.insert(_index(item), item.whole("completed"))
        return {**last, "response": {**last["response"], "output": output}} if output or bodies else last


def _template(event: Json) -> Json:
    return {**event, "delta": "", "logprobs": []} if "logprobs" in event else {**event, "delta": ""}


def _index(item: Item) -> int:
    return item.index or 0


def _base(kind: type[Delta]) -> type[Delta]:
    return TextDelta if issubclass(kind, TextDelta) else kind


def _edited(event: Json, edits: Edits) -> Json:
    """Log probabilities repeat a text, so they go when it changes."""
    changed = [(text, value) for text, value in edits if text.value != value]
    if not changed:
        return event
    draft = Draft(event, changed)
    for text, _ in changed:
        holder = draft.of(text.holder)
        if isinstance(holder, dict) and holder.get("logprobs"):
            holder["logprobs"] = []
    return draft.body

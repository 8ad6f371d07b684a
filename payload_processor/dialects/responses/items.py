"""One output item of a stream, as the client has been shown it."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from payload_processor.api.content.dialect import Text
from payload_processor.api.content.events import PartKey
from payload_processor.api.content.frames import Frame
from payload_processor.dialects.responses import shapes, slots
from payload_processor.dialects.responses.shapes import Json

Edits = list[tuple[Text, str]]


@dataclass(slots=True, eq=False)
class Part:
    """`template` is a delta event for this text, once the client knows of a place to put one."""

    item: "Item"
    text: bytearray = field(default_factory=bytearray)  # what hooks let through
    template: Json | None = None
    key: PartKey | None = None
    logprobs: list[Any] = field(default_factory=list)  # these wait until all of the text so far has left unchanged


@dataclass(slots=True, eq=False)
class Item:
    source: int | None  # the backend's index, unless a hook inserted it
    body: Json = field(default_factory=dict)  # the latest that an event showed, with texts that may be stale
    index: int | None = None  # the client's. A call has none until hooks let some of it through.
    added: tuple[Json, Frame | None] | None = None  # the event that waits for that
    announced: bool = False
    renamed: Json = field(default_factory=dict)
    parts: dict[tuple[slots.Channel, int], Part] = field(default_factory=dict)
    closed: set[int] = field(default_factory=set)  # hashes: the backend decides how long a type is
    is_done: bool = False

    def edits(self, repeats: Iterable[slots.Slot], side: Edits) -> Edits:
        """What makes these slots show the text that hooks let through. A side text has been through them itself."""
        shown = {(id(text.holder), text.key) for text, _ in side}
        return [
            (Text(holder, name, "assistant"), part.text.decode("utf-8", "surrogatepass"))
            for channel, position, holder, name in repeats
            if (id(holder), name) not in shown and (part := self.parts.get((channel, position)))
        ]

    def is_owed_text(self, repeats: Iterable[slots.Slot]) -> bool:
        """Whether hooks have let through only the start of one of these texts, and so may yet release the rest."""
        for channel, position, holder, name in repeats:
            part, whole = self.parts.get((channel, position)), holder[name].encode("utf-8", "surrogatepass")
            if part and 0 < len(part.text) < len(whole) and whole.startswith(part.text):
                return True
        return False

    def add_part(self, event: Json) -> None:
        for name, (stem, _) in slots.PART_LISTS.items():
            if event["type"] == stem + ".added":
                self.body = {**self.body, name: [*(self.body.get(name) or ()), event["part"]]}

    def note_closing(self, event: Json) -> bool:
        """False if the client has had this closing event."""
        which = hash((event["type"], *(str(event.get(f"{name}_index")) for name in ("content", "summary", "command"))))
        self.is_done = self.is_done or event["type"] == "response.output_item.done"
        is_new = which not in self.closed
        self.closed.add(which)
        return is_new

    def whole(self, status: str) -> Json:
        body = deepcopy({**self.body, **self.renamed})
        for slot in slots.item_slots(body):
            if part := self.parts.get((slot.channel, slot.position)):
                text = part.text.decode("utf-8", "surrogatepass")
                if text != slot.holder[slot.name] and isinstance(slot.holder, dict) and slot.holder.get("logprobs"):
                    slot.holder["logprobs"] = []
                slot.holder[slot.name] = text
        if body.get("status") == "in_progress":
            body["status"] = status
        return body

    def missing_closings(self, status: str) -> Iterator[Json]:
        if self.announced and self.index is not None and not self.is_done:
            for event in shapes.item_events(self.whole(status), self.index):
                if event["type"].endswith(".done") and self.note_closing(event):
                    yield event

    @property
    def inserted(self) -> bool:
        return self.source is None

"""What the rewriters of named-event streams share."""

from abc import ABC, abstractmethod
from collections import defaultdict
from copy import deepcopy
from typing import Any

from payload_processor.api.content.dialect import Text
from payload_processor.api.content.events import Delta, Event, Opaque, PartKey, TextDelta, ToolCallDelta
from payload_processor.api.content.frames import Frame
from payload_processor.decoding.delta_frame import DeltaFrame
from payload_processor.dialects.common.side_texts import SideTextDelta


class DeltaRewriter(ABC):
    """A rewriter with a short way for a frame that continues the last one's delta."""

    @abstractmethod
    def follow(self, frame: DeltaFrame, key: PartKey, text: str | None, may_write: bool) -> list[Frame] | None:
        """What `rewrite` would give, or None to leave the frame to that.

        `text` is what hooks made of the frame's text, or None if they kept it. `may_write` comes with any `text`,
        and says that `rewrite` is known to write such a frame as its `with_text` does.
        """


class PassThrough:
    """The rewriter for a stream that hooks only watch."""

    def rewrite(self, frame: Frame | None, read: list[Event], kept: list[Event]) -> list[Frame]:
        return [] if frame is None else [frame]

    def release(self) -> list[Frame]:
        return []


def is_whole_side_text(delta: Delta) -> bool:
    return delta.part < 0 and isinstance(delta, TextDelta)


def says_something(delta: Delta) -> bool:
    return bool(delta.text or (isinstance(delta, ToolCallDelta) and (delta.id or delta.name)))


def is_dropped(frame: Frame | None, read: list[Event], kept: list[Event]) -> bool:
    """Whether hooks dropped the `Opaque` that stands for this frame."""

    def has_opaque(events: list[Event]) -> bool:
        return any(isinstance(event, Opaque) and event.frame is frame for event in events)

    return kept is not read and has_opaque(read) and not has_opaque(kept)


def side_edits(read: list[Event], kept: list[Event]) -> list[tuple[Text, str]]:
    """Each whole side text of a frame, with what hooks let through of it by its `PartEnded`."""
    sources = {event.part: event.source for event in read if isinstance(event, SideTextDelta) and event.source}
    texts: dict[int, str] = defaultdict(str)
    for event in kept if sources else ():
        if isinstance(event, TextDelta):
            texts[event.part] += event.text
    return [(source, texts[part]) for part, source in sources.items()]


class Draft:
    """An editable copy of a frame's JSON, which is shared. `of` finds the copy of any list or object in it."""

    def __init__(self, original: dict[str, Any], edits: list[tuple[Text, str]]) -> None:
        self._copies: dict[int, Any] = {}
        self.body = deepcopy(original, self._copies)
        for source, value in edits:
            holder = self.of(source.holder)
            try:
                Text(holder, source.key, source.role).value = value
            except ValueError:
                holder[source.key] = {}  # a hook left no JSON of it

    def of(self, original: Any) -> Any:
        return self._copies[id(original)]

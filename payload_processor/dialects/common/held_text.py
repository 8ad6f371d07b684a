"""Telling a hook that only delays text from one that changes it."""

from collections import defaultdict
from collections.abc import Iterable

from payload_processor.api.content.events import Delta, Event, PartEnded, PartKey, ToolCallDelta
from payload_processor.dialects.common.edits import is_whole_side_text

MAX_HELD_CHARS = 1 << 16  # a hook that owes more than this counts as having dropped it


class HeldText:
    """Serves one stream. It must be told of each frame that hooks edited, and of every frame while text is `owed`."""

    __slots__ = ("_changed", "owed")

    def __init__(self) -> None:
        self.owed: dict[PartKey, str] = {}
        self._changed: set[PartKey] = set()

    def note(self, read: list[Event], kept: list[Event]) -> None:
        for event in read:
            if isinstance(event, Delta) and not is_whole_side_text(event):
                self.pass_on(event.key, event.text, "")
        for event in kept:
            if isinstance(event, Delta) and not is_whole_side_text(event):
                self.pass_on(event.key, "", event.text)

    def pass_on(self, key: PartKey, read: str, kept: str) -> None:
        if key not in self._changed:
            earlier = self.owed.pop(key, "")
            owed = earlier + read
            if not owed.startswith(kept) or (read and len(earlier) > MAX_HELD_CHARS):
                self._changed.add(key)
            elif len(owed) > len(kept):
                self.owed[key] = owed[len(kept) :]

    def is_whole(self, key: PartKey) -> bool:
        """Whether all of this part so far has left unchanged."""
        return key not in self.owed and key not in self._changed

    def is_choice_whole(self, choice: int) -> bool:
        return all(owner != choice for _, _, owner in (*self.owed, *self._changed))


def say_the_same(read: Iterable[Event], kept: Iterable[Event]) -> bool:
    """Whether two runs of events differ only in where their texts are cut."""
    return _joined(read) == _joined(kept)


def _joined(events: Iterable[Event]) -> tuple[dict[object, str], list[tuple[Event, int]]]:
    texts: dict[object, list[str]] = defaultdict(list)
    others = []
    for event in events:
        if isinstance(event, Delta):
            if isinstance(event, ToolCallDelta) and (event.id or event.name):
                texts[event.key, event.id, event.name].append("")
            if event.text:
                texts[event.key].append(event.text)
        elif not isinstance(event, PartEnded):
            others.append((event, id(event.frame)))
    return {key: "".join(pieces) for key, pieces in texts.items()}, others

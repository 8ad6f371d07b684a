"""A reply that was not streamed is written anew only if it turns out that hooks have changed it."""

from payload_processor.api.content.events import Event
from payload_processor.api.content.frames import Frame
from payload_processor.dialects.common.base import Rewriter
from payload_processor.dialects.common.held_text import say_the_same
from payload_processor.dialects.common.leftovers import Copies


class UnwrittenReply:
    """Stands in for a rewriter, and keeps what that would have been given."""

    def __init__(self, rewriter: Rewriter, copies: Copies) -> None:
        self._rewriter = rewriter
        self._copies = copies
        self._calls: list[tuple[Frame | None, list[Event], list[Event], bool]] = []

    def rewrite(self, frame: Frame | None, read: list[Event], kept: list[Event]) -> list[Frame]:
        self._calls.append((frame, read, kept, self._copies.are_guarded))
        return []

    def release(self) -> list[Frame]:
        return []

    def if_changed(self) -> list[Frame] | None:
        all_read = [event for _, read, _, _ in self._calls for event in read]
        all_kept = [event for _, _, kept, _ in self._calls for event in kept]
        if say_the_same(all_read, all_kept):
            return None
        frames: list[Frame] = []
        for frame, read, kept, are_guarded in self._calls:
            self._copies.are_guarded = are_guarded
            frames += self._rewriter.rewrite(frame, read, kept)
        return frames

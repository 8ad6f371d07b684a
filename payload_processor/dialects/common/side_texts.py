"""Text beside the model's answer: citations, results of the provider's own tools, and blocks that we do not know."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from payload_processor.api.content.dialect import Text
from payload_processor.api.content.events import PartEnded, TextDelta
from payload_processor.decoding.errors import Phase, StreamError
from payload_processor.decoding.normaliser import Normaliser


@dataclass(frozen=True, slots=True)
class SideTextDelta(TextDelta):
    """Text to every hook, but no part of the answer: accumulators and writers leave it out.

    With a negative `part` it is one whole string of its frame, `source`, and its `PartEnded` follows at once.
    """

    source: Text | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class SweptTextDelta(SideTextDelta):
    """A side text that is also a leftover. Plugins that read leftovers have had it, and are not shown it again."""


class SideTextNormaliser(Normaliser):
    """For APIs whose frames can hold any amount of such text."""

    _side_parts = 0

    def side_texts(self, texts: Iterable[Text], *, swept: bool = False) -> None:
        kind = SweptTextDelta if swept else SideTextDelta
        for text in texts:
            self.start()
            self._side_parts += 1
            part = -self._side_parts
            self._events.append(kind(text.value, part, source=text, frame=self._frame))
            self._events.append(PartEnded(kind, part, frame=self._frame))
            if len(self._events) > 2 * (limit := self.limits.max_stream_items):
                raise StreamError.limit(Phase.NORMALISING, "The number of texts in a frame", "max-stream-items", limit)

    def _check_event_count(self) -> None:
        # One page of search results rightly has more strings than a frame may have deltas.
        events = self._events
        self._events = [event for event in events if not isinstance(event, SideTextDelta)]
        super()._check_event_count()
        self._events = events

"""Frames to neutral events. The base class keeps the invariants, so that a provider only maps its fields."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from payload_processor.api.content.billing import Billing
from payload_processor.api.content.events import (
    Completed,
    Delta,
    Event,
    Opaque,
    PartEnded,
    PartKey,
    ReasoningDelta,
    Signature,
    Started,
    TextDelta,
    ToolCallDelta,
    Usage,
)
from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.jsoncodec import JsonError, dump_json
from payload_processor.api.limits import DEFAULT_LIMITS, Limits
from payload_processor.decoding.citations import Citation
from payload_processor.decoding.errors import Phase, StreamError, Violation

MAX_NAME_CHARS = 4096
# What reading a field of the wrong type raises. It spares every provider a check per field.
WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)
_NUMBERS = (int, float)


def token_count(value: Any) -> int | None:
    """A token count as backends give it: an int, a whole float, or nothing usable."""
    return int(value) if type(value) in _NUMBERS and 0 <= value < 2**53 else None


class Normaliser(ABC):
    """Serves one reply. `model` is the name to fall back on if the backend gives none.

    A subclass implements `on_frame`, and reports what it finds through `start`, `text`, `reasoning`,
    `tool_call`, `signature`, `end_part`, `finish`, `complete`, `opaque`, by setting `usage` and by filling in
    `billing`. Parts keep the provider's own numbers: a dialect's writer renumbers them.
    """

    def __init__(self, model: str = "", limits: Limits = DEFAULT_LIMITS) -> None:
        self.model = model
        self.limits = limits
        self.usage: Usage | None = None
        self.billing = Billing()
        self.stop_sequence: str | None = None
        self.started = False
        self.completed = False
        self._frame: Frame | None = None
        self._events: list[Event] = []
        self._open: dict[PartKey, None] = {}
        self._calls: dict[PartKey, tuple[str, str]] = {}
        self._finish_reasons: dict[int, str] = {}
        self._provider_reason: str | None = None
        self._items = 0

    def open_parts(self) -> list[PartKey]:
        """The parts that have begun and not ended."""
        return list(self._open)

    def read(self, frame: Frame) -> list[Event]:
        """The events of one frame. Whatever follows completion gives none."""
        if self.completed:
            return []
        self._frame = frame
        events: list[Event] = []
        self._events = events
        try:
            self.on_frame(frame)
            if len(events) > self.limits.max_events_per_frame:
                self._check_event_count()
        except StreamError as error:
            raise error.at(frame) from None
        except WRONG_SHAPE as error:
            raise _malformed(error).at(frame) from None
        return events

    def read_reply(self, body: Any) -> list[Event]:
        """The events of a whole, non-streamed reply."""

        def read() -> None:
            self.on_reply(body)
            self.complete()

        return self._run(read)

    def end(self) -> list[Event]:
        """Ends the input. Raises unless the reply is complete."""
        events = [] if self.completed else self._run(self.on_end)
        if not self.completed:
            message = "The backend's stream ended before the reply was complete."
            raise StreamError(Violation.ENDED_BEFORE_COMPLETION, Phase.NORMALISING, message)
        return events

    @abstractmethod
    def on_frame(self, frame: Frame) -> None: ...

    def delta_field(self, frame: Frame, delta: Delta) -> str | None:
        """The name of the JSON field with the text of a frame just read, if `on_frame` only reported this `delta`.

        Next frames that differ only in that string may then skip `on_frame`. A subclass may read more of a frame, so
        this is asked only of a class that defines it itself.
        """
        return None

    def on_skipped(self, delta: Delta) -> None:  # noqa: B027
        """Frames have skipped `on_frame`, and `delta` has all their text."""

    def on_reply(self, body: Any) -> None:
        """Reads a non-streamed reply. By default it is taken to look like one frame."""
        self.on_frame(Frame.of(body))

    def bill_lists(self, body: Any) -> None:  # noqa: B027
        """Adds to `billing` what the lists of a whole reply say, after the reply was read without them."""

    def on_end(self) -> None:  # noqa: B027
        """For a provider without an end marker: call `complete` if the reply is whole."""

    def is_end_marker(self, frame: Frame) -> bool:
        """Whether a last frame that lacks its terminator may be read all the same."""
        return False

    def start(self, model: Any = None, id: Any = None) -> None:
        if self.started:
            return
        if model and isinstance(model, str):
            self.model = model
        if not self.model:
            message = "Neither the request nor the backend's reply names a model."
            raise StreamError(Violation.NO_MODEL, Phase.NORMALISING, message)
        self.started = True
        self._events.append(Started(self.model, id if isinstance(id, str) else "", frame=self._frame))

    def text(self, text: Any, part: int = 0, choice: int = 0, logprobs: Any = None) -> None:
        if not text:
            return
        delta = TextDelta(text, part, choice, logprobs, frame=self._frame)
        if type(text) is str and (TextDelta, part, choice) in self._open:
            self._events.append(delta)
        else:
            self._add(delta)

    def reasoning(self, text: Any, part: int = 0, choice: int = 0) -> None:
        if text:
            self._add(ReasoningDelta(text, part, choice, frame=self._frame))

    def tool_call(self, arguments: Any, part: int = 0, choice: int = 0, *, id: Any = None, name: Any = None) -> None:
        """`arguments` is a fragment or a whole object. A repeated id or name is reported once."""
        id, name = str(id or ""), name or ""
        if not isinstance(name, str) or len(id) + len(name) > MAX_NAME_CHARS:
            raise StreamError.protocol("a tool call has an unusable id or name")
        key = (ToolCallDelta, part, choice)
        known_id, known_name = self._calls.get(key, ("", ""))
        if key not in self._calls:
            self.count_item()
        self._calls[key] = (known_id or id, known_name or name)
        id, name = "" if known_id else id, "" if name == known_name else name
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else dump_json(arguments).decode()
        if arguments or id or name:
            self._add(ToolCallDelta(arguments, part, choice, id, name, frame=self._frame))

    def mark_call(self, *, namespace: Any = None, is_hosted: bool = False) -> None:
        """Says more of the call that `tool_call` has just begun."""
        if (namespace or is_hosted) and self._events and type(first := self._events[-1]) is ToolCallDelta:
            self._events[-1] = replace(first, namespace=str(namespace or "")[:MAX_NAME_CHARS], is_hosted=is_hosted)

    def signature(
        self,
        value: Any,
        part: int = 0,
        choice: int = 0,
        *,
        kind: type[Delta] = ReasoningDelta,
        redacted: bool = False,
    ) -> None:
        if value:
            if not isinstance(value, str):
                raise StreamError.protocol("a signature is not a string")
            self._open_part((kind, part, choice))
            self._events.append(Signature(value, kind, part, choice, redacted, frame=self._frame))

    def cite(self, citation: Citation) -> None:
        """Call after the text that it covers. One that names neither an address nor a document is skipped."""
        if citation.url or citation.location:
            self.start()
            self.count_item()
            self._events.append(citation)

    def end_part(self, part: int | None = None, choice: int | None = None) -> None:
        """Ends the open parts with this number and choice. None stands for any."""
        for key in [*self._open]:
            _, its_part, its_choice = key
            if part in (None, its_part) and choice in (None, its_choice):
                del self._open[key]
                self._events.append(PartEnded(*key, frame=self._frame))

    def finish(self, reason: str, choice: int = 0, provider_reason: str | None = None) -> None:
        """A choice has ended, for `reason` in OpenAI's words. The reply goes on until `complete`."""
        if type(reason) is not str or type(choice) is not int or len(reason) > MAX_NAME_CHARS:
            raise StreamError.protocol("a finish reason has the wrong type")
        if not (was_finished := choice in self._finish_reasons):
            self.count_item()
        self._finish_reasons[choice] = reason
        if choice == 0:
            self._provider_reason = provider_reason or reason
        if not self._may_go_on(choice, was_finished):
            self.end_part(choice=choice)

    def _may_go_on(self, choice: int, was_finished: bool) -> bool:
        """Whether a choice that finishes in this frame keeps its parts open, in case more of their text follows."""
        return False

    @property
    def finished(self) -> bool:
        """Whether any choice has a finish reason."""
        return bool(self._finish_reasons)

    def complete(self) -> None:
        if not self.completed:
            self.start()
            self.end_part()
            self.completed = True
            self._events.append(
                Completed(
                    self._finish_reasons,
                    self.usage,
                    self._provider_reason,
                    self.stop_sequence,
                    frame=self._frame,
                )
            )

    def opaque(self) -> None:
        self._events.append(Opaque(frame=self._frame))

    def count_item(self) -> None:
        """Call for each entry of any table that the backend can grow."""
        self._items += 1
        if self._items > self.limits.max_stream_items:
            what = "The number of choices, blocks and calls in a stream"
            raise StreamError.limit(Phase.NORMALISING, what, "max-stream-items", self.limits.max_stream_items)

    def _add(self, delta: Delta) -> None:
        if type(delta.text) is not str:
            raise StreamError.protocol("a delta's text is not a string")
        key = (type(delta), delta.part, delta.choice)
        if key not in self._open:
            self._open_part(key)
        self._events.append(delta)

    def _open_part(self, key: PartKey) -> None:
        _, part, choice = key
        if type(part) is not int or type(choice) is not int:
            raise StreamError.protocol("an index is not an integer")
        self.start()
        if key not in self._open and key not in self._calls:
            self.count_item()
        self._open[key] = None

    def _check_event_count(self) -> None:
        # A closing frame rightly ends every open part, and the item limit bounds those.
        limit = self.limits.max_events_per_frame
        if sum(not isinstance(event, PartEnded | Citation) for event in self._events) > limit:
            what = "The number of events in one frame"
            raise StreamError.limit(Phase.NORMALISING, what, "max-events-per-frame", limit)

    def _run(self, action: Callable[[], object]) -> list[Event]:
        self._frame = None
        events: list[Event] = []
        self._events = events
        try:
            action()
        except WRONG_SHAPE as error:
            raise _malformed(error) from None
        return events


def _malformed(error: Exception) -> StreamError:
    if isinstance(error, JsonError):
        return StreamError.protocol(f"invalid JSON: {error}")
    return StreamError.protocol("a field is missing or has the wrong type")

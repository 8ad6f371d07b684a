"""Neutral events: what a model's reply says, whichever API carried it.

A reply is `Started`, then deltas, a `PartEnded` after the last delta of each part, and exactly one of
`Completed` and `Failed`. Events are immutable: a hook returns new ones.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from payload_processor.api.content.frames import Frame


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts, None where the backend gave none. Input includes cached, and output reasoning."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None

    @property
    def total_tokens(self) -> int:
        return (self.input_tokens or 0) + (self.output_tokens or 0)


@dataclass(frozen=True, slots=True)
class Event:
    frame: Frame | None = field(default=None, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class Started(Event):
    model: str
    id: str = ""


@dataclass(frozen=True, slots=True, init=False)
class Delta(Event):
    """More of one part. Deltas with the same `key` join into one string of the whole reply."""

    text: str
    part: int = 0
    choice: int = 0

    def __init__(self, text: str, part: int = 0, choice: int = 0, *, frame: Frame | None = None):
        # One is made for every token, and a frozen dataclass's own constructor takes twice as long.
        _set_text(self, text)
        _set_part(self, part)
        _set_choice(self, choice)
        _set_frame(self, frame)

    @property
    def key(self) -> "PartKey":
        return type(self), self.part, self.choice

    def with_text(self, text: str) -> Self:
        return type(self)(text, self.part, self.choice, frame=self.frame)


PartKey = tuple[type[Delta], int, int]


@dataclass(frozen=True, slots=True, init=False)
class TextDelta(Delta):
    """`logprobs`, in OpenAI's form, describe exactly this text: `with_text` leaves them behind."""

    logprobs: Any = field(default=None, repr=False)

    def __init__(self, text: str, part: int = 0, choice: int = 0, logprobs: Any = None, *, frame: Frame | None = None):
        _set_text(self, text)
        _set_part(self, part)
        _set_choice(self, choice)
        _set_logprobs(self, logprobs)
        _set_frame(self, frame)


@dataclass(frozen=True, slots=True, init=False)
class ReasoningDelta(Delta):
    pass


@dataclass(frozen=True, slots=True, init=False)
class ToolCallDelta(Delta):
    """`text` is a fragment of the call's JSON arguments. `id` and `name` come once, with its first delta.

    So do `namespace`, in which the Responses API groups tools, and `is_hosted`, for a tool that the provider runs.
    """

    id: str = ""
    name: str = ""
    namespace: str = field(default="", compare=False, repr=False, kw_only=True)
    is_hosted: bool = field(default=False, compare=False, repr=False, kw_only=True)

    def __init__(
        self,
        text: str,
        part: int = 0,
        choice: int = 0,
        id: str = "",
        name: str = "",
        *,
        frame: Frame | None = None,
        namespace: str = "",
        is_hosted: bool = False,
    ):
        _set_text(self, text)
        _set_part(self, part)
        _set_choice(self, choice)
        _set_id(self, id)
        _set_name(self, name)
        _set_frame(self, frame)
        _set_namespace(self, namespace)
        _set_is_hosted(self, is_hosted)

    def with_text(self, text: str) -> Self:
        if self.id or self.name or self.namespace or self.is_hosted or type(self) is not ToolCallDelta:
            return replace(self, text=text)
        return type(self)(text, self.part, self.choice, frame=self.frame)


_set_logprobs = vars(TextDelta)["logprobs"].__set__
_set_text, _set_part, _set_choice, _set_frame, _set_id, _set_name, _set_namespace, _set_is_hosted = (
    getattr(ToolCallDelta, name).__set__
    for name in ("text", "part", "choice", "frame", "id", "name", "namespace", "is_hosted")
)


@dataclass(frozen=True, slots=True)
class Signature(Event):
    """Provider state that the client must send back with the part that `kind` and `part` name.

    If `redacted`, it is the whole of a reasoning part whose text the provider withholds.
    """

    value: str
    kind: type[Delta] = ReasoningDelta
    part: int = 0
    choice: int = 0
    redacted: bool = False


@dataclass(frozen=True, slots=True)
class PartEnded(Event):
    """No more deltas come for this part: the moment to release what was held back from it."""

    kind: type[Delta]
    part: int = 0
    choice: int = 0

    @property
    def key(self) -> PartKey:
        return self.kind, self.part, self.choice

    def delta(self, text: str) -> Delta:
        """A last delta for this part, to return ahead of this event."""
        return self.kind(text, self.part, self.choice)


@dataclass(frozen=True, slots=True)
class Completed(Event):
    """`finish_reasons` maps each choice to stop, length, tool_calls or content_filter, if one was given."""

    finish_reasons: Mapping[int, str] = field(default_factory=dict)
    usage: Usage | None = None
    provider_reason: str | None = None  # the first choice's reason, in the provider's own word
    stop_sequence: str | None = None

    @property
    def finish_reason(self) -> str | None:
        return self.finish_reasons.get(0)


@dataclass(frozen=True, slots=True)
class Failed(Event):
    """The reply ended with an error. What a hook returns for this event is discarded."""

    status: int
    message: str


@dataclass(frozen=True, slots=True)
class Opaque(Event):
    """A frame that means nothing to us. It reaches the client unless a hook drops it."""

"""A model's whole reply, whichever API carried it."""

from dataclasses import dataclass

from payload_processor.api.content.events import Usage


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Choice:
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: str | None = None


@dataclass(frozen=True, slots=True)
class Reply(Choice):
    """The first choice's fields stand at the top. `choices` has them all, in order."""

    model: str = ""
    usage: Usage | None = None
    choices: tuple[Choice, ...] = ()

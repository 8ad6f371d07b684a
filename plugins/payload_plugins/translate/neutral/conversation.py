"""Messages, their parts, and the tools that they call."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal

from payload_plugins.translate.neutral.errors import invalid
from payload_processor import load_json

Json = dict[str, Any]
GAP = "\ufdd0gap\ufdd0"  # the text of two turns that stand for rounds which are remembered: see `recall`
_MAX_ARGUMENT_DEPTH = 200  # with the request around them, they must stay within what orjson can write
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|([{}[\]])', re.DOTALL)


def refuse_deep_arguments(source: str) -> None:
    """Arguments come inside a string, where the limit on a body's depth does not reach."""
    if len(source) > _MAX_ARGUMENT_DEPTH and source.count("{") + source.count("[") > _MAX_ARGUMENT_DEPTH:
        depths = [0, *accumulate(1 if mark in "{[" else -1 for mark in _STRING_OR_BRACKET.findall(source) if mark)]
        if max(depths) > _MAX_ARGUMENT_DEPTH and depths[-1] == 0:  # brackets that never close are only text
            raise invalid(f"The arguments of a tool call are nested more than {_MAX_ARGUMENT_DEPTH} levels deep.")


@dataclass(slots=True)
class Cacheable:
    cache: Json | None = field(default=None, kw_only=True)  # Anthropic's cache_control: cache up to here
    source: Any = field(default=None, kw_only=True, compare=False, repr=False)  # its JSON, if the body passes through


@dataclass(slots=True)
class TextPart(Cacheable):
    text: str


@dataclass(slots=True)
class MediaPart(Cacheable):
    """Has either `data`, in base64 and with its `media_type`, or `url`."""

    kind: Literal["image", "audio", "document"]
    media_type: str = ""
    data: str = ""
    url: str = ""
    name: str = ""
    detail: str | None = None
    cited: bool = False  # the client asks for citations of this document

    @property
    def as_url(self) -> str:
        return self.url or f"data:{self.media_type};base64,{self.data}"


@dataclass(slots=True)
class ReasoningPart(Cacheable):
    """Reasoning from an earlier turn. If `redacted`, `signature` is the opaque data and there is no text."""

    text: str = ""
    signature: str = ""
    redacted: bool = False


@dataclass(slots=True)
class ToolCallPart(Cacheable):
    """`id` is the provider's own again, and `signature` the state that it attached to this call."""

    id: str
    name: str
    arguments: str = "{}"  # JSON source
    signature: str = ""

    def parsed_arguments(self) -> Json:
        refuse_deep_arguments(self.arguments)
        try:
            value = load_json(self.arguments.strip() or "{}")
        except ValueError:
            value = None
        if not isinstance(value, dict):
            raise invalid(f'The arguments of the tool call "{self.id[:100]}" must be a JSON object.')
        return value


@dataclass(slots=True)
class ToolResultPart(Cacheable):
    """Stands in a user message. `name` is that of the call with this id, if the conversation has one."""

    call_id: str
    content: list[TextPart | MediaPart] = field(default_factory=list)
    is_error: bool = False
    name: str = ""

    @property
    def text(self) -> str:
        return text_of(self.content)

    @property
    def text_with_status(self) -> str:
        """For an API that has no flag for a failed call."""
        text = self.text
        return f"Error: {text}".rstrip() if self.is_error and "error" not in text[:100].lower() else text


Part = TextPart | MediaPart | ReasoningPart | ToolCallPart | ToolResultPart


def text_of(parts: Sequence[Part], separator: str = "\n") -> str:
    return separator.join([part.text for part in parts if isinstance(part, TextPart)])


@dataclass(slots=True)
class Message:
    role: Literal["system", "user", "assistant"]
    parts: list[Part]
    name: str | None = None
    source: Any = field(default=None, kw_only=True, compare=False, repr=False)


@dataclass(slots=True)
class Tool(Cacheable):
    name: str
    description: str = ""
    parameters: Json | None = None  # a JSON schema
    strict: bool = False

    @property
    def schema(self) -> Json:
        """For backends that insist on one."""
        return self.parameters or {"type": "object", "properties": {}}


def merged_turns(messages: Iterable[Message]) -> list[Message]:
    """Neighbours of one role become one turn, without empty texts. A turn may be one of `messages`: only read it."""
    turns: list[Message] = []
    role, is_own = "", False  # of the last turn
    for message in messages:
        parts = message.parts
        says_something = has_empty_text = False
        for part in parts:
            if type(part) is not TextPart or (part.text and not part.text.isspace()):
                says_something = True
            elif not part.text:
                has_empty_text = True
        if not says_something:
            continue
        if has_empty_text:
            parts = [part for part in parts if type(part) is not TextPart or part.text]
        if message.role != role:
            role, is_own = message.role, parts is message.parts
            turns.append(message if is_own else Message(message.role, parts))
        elif is_own:
            turns[-1], is_own = Message(message.role, turns[-1].parts + parts), False
        else:
            turns[-1].parts += parts
    return turns

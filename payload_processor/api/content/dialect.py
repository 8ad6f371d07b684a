"""The client's API, as plugins see it. Each one is implemented under `payload_processor.dialects`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Protocol

from payload_processor.api.content.events import Event
from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.jsoncodec import dump_json, load_json
from payload_processor.api.errors import Reject
from payload_processor.api.limits import DEFAULT_LIMITS, Limits

TextKind = Literal["text", "reasoning", "arguments", "definition"]
# Is given a tool's name, and whether its calls come as `ToolCallDelta`. Those of a provider's own tools may not.
KeepsTool = Callable[[str, bool], bool]


class Text:
    """One text in a body. Assign to `value` to edit the body.

    If `is_json`, the value is JSON source (tool arguments, a schema), and an edit must keep it valid.
    `holder[key]` is where the text stands in the body.
    """

    __slots__ = ("_on_edit", "holder", "is_json", "key", "kind", "role")

    def __init__(
        self,
        holder: Any,
        key: str | int,
        role: str,
        kind: TextKind = "text",
        on_edit: Callable[[], None] | None = None,
    ) -> None:
        self.holder = holder
        self.key = key
        self._on_edit = on_edit
        self.role = role
        self.kind = kind
        self.is_json = kind == "arguments" or not isinstance(holder[key], str)

    @property
    def value(self) -> str:
        stored = self.holder[self.key]
        return stored if isinstance(stored, str) else dump_json(stored).decode()

    @value.setter
    def value(self, text: str) -> None:
        if text != self.value:
            self.holder[self.key] = text if isinstance(self.holder[self.key], str) else load_json(text)
            if self._on_edit:
                self._on_edit()

    def __repr__(self) -> str:
        return f"Text({self.role}, {self.kind})"


class Asked(NamedTuple):
    """What a request would be billed for, beside its text, under the names that prices use.

    `units` count unless the reply gives its own. `tokens` are a guess, for a reply that reports none.
    """

    units: Mapping[str, float] = MappingProxyType({})
    tokens: Mapping[str, float] = MappingProxyType({})


class Writer(Protocol):
    """Turns the events of one reply into frames that the client's SDK accepts."""

    def write(self, events: Sequence[Event]) -> list[Frame]: ...

    def more(self, text: str) -> Frame | None:
        """A quick `write` for more text of the delta that was the last event. None leaves it to `write`."""
        return None


class Dialect(ABC):
    """One instance serves all requests.

    `name` is one of those in docs/reference/endpoints.md, or other.
    """

    name: str
    generates: bool
    """Whether a model writes the reply, so that it has events, output tokens and a streamed form."""
    is_known: bool = True
    """Whether the gateway knows what its bodies hold. Only the dialect named other is not known."""
    vendor: str = "openai"
    """Whose SDKs its clients use, and so whose response headers they read: openai, anthropic or google."""
    endpoint: str = "other"
    """Its key in `ENDPOINTS`. This is `name`, except that it tells apart endpoints that share a dialect."""
    path: str = ""
    """The endpoint's path at its vendor, or "" if the endpoint is not known."""
    operation: str = "other"
    """OpenTelemetry's `gen_ai.operation.name`."""
    billable: bool = True
    """Whether a POST to it can use up tokens. Counting them is free."""
    billed_by: str = ""
    """In a word, what it is counted in besides tokens, as `asked_units` gives it."""
    is_free_unless_priced: bool = False
    reply_is_media: bool = False
    """Whether a reply is sound or pictures, which need not be JSON and should not be held up."""
    output_limit_fields: tuple[str, ...] = ()
    """The API's own fields that limit a reply's tokens. The first is the usual one."""
    output_limit_overrides: tuple[str, ...] = ()
    """Fields that some servers obey in place of those, and that others refuse. A dot leads into an object."""
    batch_field: str = ""
    """The field that may hold a list of prompts, each of which is answered by itself."""
    known_fields: frozenset[str] = frozenset()
    """The top-level fields of a request, including those that compatible servers add."""
    model_field: str = "model"
    """The field in which a request names its model, or "" if that is in its path or it has none."""
    stream_field: str = "stream"
    """The field in which a request asks for a stream, or "" if `always_streams` decides."""
    always_streams: bool = False
    stream_type: str = "text/event-stream"
    """The content type of its streams. Hooks see any of them as server-sent events."""
    mcp_server: str = ""
    """In the dialect named mcp, the server that the request is for."""

    @property
    def reply_has_text(self) -> bool:
        """Whether a reply holds text for guards to read, whoever wrote it."""
        return self.generates

    def model_in(self, path: str) -> str:
        """The model that a path names, in an API without a `model_field`."""
        return ""

    def with_model(self, path: str, model: str) -> str:
        """The same path and query for another model, in an API without a `model_field`."""
        raise ValueError(f"a request to the {self.name} API names no model")

    def place_of(self, body: dict[str, Any], field: str) -> str:
        """The path at which this request has a field, or would have it. A dot leads into an object.

        An API that nests its settings, or that takes several spellings, also finds a setting by OpenAI's name.
        """
        return field

    def check_keys(self, body: dict[str, Any]) -> None:  # noqa: B027
        """Raises `Reject` if a request spells a known field in another letter case."""

    def unreadable_reply(self, body: dict[str, Any]) -> str | None:
        """Why hooks would miss some of what a model writes for this request."""
        return None

    def asked_units(self, body: dict[str, Any], files: Callable[[], list[bytes]]) -> Asked:
        return Asked()

    def is_repeatable(self, body: dict[str, Any]) -> bool:
        """Whether an earlier reply to the same request can stand in for a new one."""
        return False

    def last_user_text(self, body: dict[str, Any]) -> str:
        return ""

    def add_instructions(self, body: dict[str, Any], text: str) -> bool:
        return False

    def add_context(self, body: dict[str, Any], text: str) -> bool:
        return False

    def keep_tools(self, body: dict[str, Any], keeps: KeepsTool) -> None:  # noqa: B027
        """Takes the other tools out of a request. Raises `Reject` if it forces the model to call one of those."""

    def ends_stream(self, frame: Frame) -> bool:
        """Whether this is the last frame of a whole stream, after which a client may leave."""
        return False

    @abstractmethod
    def request_texts(self, body: dict[str, Any]) -> list[Text]: ...

    @abstractmethod
    def unreadable(self, body: dict[str, Any]) -> str | None:
        """Why `request_texts` would miss something that the model reads."""

    @abstractmethod
    def reply_texts(self, body: dict[str, Any]) -> list[Text]: ...

    @abstractmethod
    def error_body(self, error: Reject) -> dict[str, Any]: ...

    @abstractmethod
    def writer(self, *, include_usage: bool = True, limits: Limits = DEFAULT_LIMITS) -> Writer:
        """A writer for one reply. Only the dialects that can be translated to have one."""

    @abstractmethod
    def assemble(self, frames: Iterable[Frame]) -> dict[str, Any]:
        """The non-streamed reply that a whole stream stands for."""

    def text_reply(self, events: Sequence[Event]) -> dict[str, Any] | None:
        """What `assemble` makes of a writer's frames for all the events of a reply, if it is only text. Else None."""
        return None

    @abstractmethod
    def restream(self, reply: dict[str, Any], *, include_usage: bool = True) -> list[Frame]:
        """The stream that `assemble` would turn back into this reply."""

    @abstractmethod
    def open_stream(self, raw: bytes, limits: Limits) -> tuple[dict[str, Any], int]:
        """Checks and assembles a buffered stream. Also returns how many of its bytes belong to the reply."""

    def __eq__(self, other: object) -> bool:
        return other is self or other == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name

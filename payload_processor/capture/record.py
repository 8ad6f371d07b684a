"""One saved exchange. These classes are a stored format: a change to them needs a new version in `files.py`.

`at` and the other times within an exchange are seconds since its request arrived.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from payload_processor.api.messages.headers import Headers

# `recovered` is a success after an attempt that failed. `failed` includes a backend's refusal.
Ending = Literal["ok", "recovered", "refused", "failed", "aborted"]


@dataclass(slots=True)
class Summary:
    """What a list of exchanges shows. It is stored apart from the rest, so that listing reads no body."""

    id: str
    time: float  # of the request's arrival, in seconds since 1970
    seconds: float
    method: str
    path: str
    api: str
    outcome: Ending
    status: int | None = None
    code: str | None = None
    refused_by: str | None = None
    client: str | None = None
    user: str | None = None
    key_name: str | None = None
    model: str = ""
    profile: str | None = None
    backend: str | None = None
    attempts: int = 0
    cached: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    reply_id: str = ""  # the backend's id for the request, which its SDK shows to the client
    prompt: str = ""  # the start of the user's last message, or the MCP method and tool
    error: str = ""  # the start of each error, the backends' too

    @property
    def ids(self) -> tuple[str, ...]:
        return (self.id, self.reply_id) if self.reply_id else (self.id,)


@dataclass
class Message:
    """`body` is not compressed, whatever it was on the wire."""

    pairs: list[tuple[str, str]] = field(default_factory=list)
    body: bytes = b""

    @property
    def headers(self) -> Headers:
        return Headers(self.pairs)

    @property
    def status(self) -> int | None:
        return next((int(value) for name, value in self.pairs if name == ":status"), None)


@dataclass
class Refusal:
    status: int
    code: str | None
    message: str


@dataclass
class Stage:
    """One hook of one plugin. A hook for events or chunks is one stage, whose bodies are the text in and out.

    `before` and `after` are None if the body stayed as it was. `digest` stands for the plugin's parameters.
    """

    plugin: str
    type: str
    hook: str
    digest: str
    at: float
    seconds: float = 0
    headers: list[tuple[str, str | None, str | None]] = field(default_factory=list)  # name, old value, new value
    before: bytes | None = None
    after: bytes | None = None
    note: str = ""
    refusal: Refusal | None = None
    recalled: Message | None = None  # the reply that a cache had


@dataclass
class Call:
    """A request that left the gateway: an attempt, or a call that `plugin` made.

    `ending` is `open` if the gateway or its client stopped listening before the reply's end. `details` are Envoy's
    `response.code_details`, and `cuts` the offsets at which the reply's body was cut on its way.
    """

    sent: Message
    at: float
    plugin: str | None = None
    backend: str | None = None
    url: str = ""
    model: str = ""
    result: str = ""
    error: str = ""
    reply: Message | None = None
    details: str | None = None
    cuts: list[int] = field(default_factory=list)
    ending: Literal["whole", "dropped", "open"] = "open"
    answered_at: float | None = None
    ended_at: float = 0


@dataclass
class SideAnswer:
    """What `context.call` gave a plugin, in the API that it called. With no `reply`, it raised."""

    plugin: str
    backend: str
    asked: bytes
    reply: Message | None = None
    text: str = ""
    timed_out: bool = False


@dataclass
class Captured:
    """`response` is None if the client got none. `is_cut` says that the exchange was too large to keep whole."""

    summary: Summary
    request: Message
    response: Message | None
    stages: list[Stage]
    calls: list[Call]
    side_answers: list[SideAnswer]
    seed: int | None
    conditions: list[tuple[str, Any]]
    is_cut: bool = False

    @property
    def attempts(self) -> list[Call]:
        return [call for call in self.calls if call.plugin is None]

    @property
    def refusing(self) -> Stage | None:
        return next((stage for stage in self.stages if stage.refusal), None)

"""What the stand-in backend of a test answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from payload_processor.api.content.events import Completed, Event, PartEnded, Started, TextDelta, ToolCallDelta, Usage
from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.api.limits import DEFAULT_LIMITS
from payload_processor.api.messages.response import EVENT_STREAM
from payload_processor.dialects import dialect_for
from payload_processor.dialects.common.base import join


@dataclass(frozen=True)
class BackendReply:
    """A dict is sent as JSON. Text or bytes that start like server-sent events get that content type.

    With a `fault` there is no reply: the backend refuses the connection, or is silent until a timeout ends the wait.
    """

    body: dict[str, Any] | list[Any] | str | bytes = b""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    fault: Literal["unreachable", "silent"] | None = None

    @classmethod
    def saying(
        cls,
        *deltas: str | Event,
        stream: bool = True,
        path: str = "/v1/chat/completions",
        model: str = "test-model",
        usage: Usage | None = None,
    ) -> "BackendReply":
        """A model's reply in the API of `path`: one event per delta, or the same reply in one piece."""
        dialect = dialect_for("POST", path)
        events = [TextDelta(delta) if isinstance(delta, str) else delta for delta in deltas]
        keys = dict.fromkeys(event.key for event in events if hasattr(event, "text") and hasattr(event, "key"))
        reason = "tool_calls" if any(isinstance(event, ToolCallDelta) for event in events) else "stop"
        ending = Completed(dict.fromkeys([0, *(choice for _, _, choice in keys)], reason), usage)
        frames = dialect.writer().write([Started(model, "test-reply"), *events, *(PartEnded(*k) for k in keys), ending])
        if stream and (form := dialect.stream_form(DEFAULT_LIMITS)):
            return cls(form.from_events(join(frames), True))
        return cls(join(frames) if stream else dialect.assemble(frames))

    @property
    def raw(self) -> bytes:
        return as_bytes(self.body)

    @property
    def header_pairs(self) -> list[tuple[str, str]]:
        is_sse = self.raw.lstrip(b"\xef\xbb\xbf\r\n").startswith((b"data:", b"event:", b"id:", b":"))
        guessed = {"content-type": EVENT_STREAM if is_sse else "application/json"} if self.raw else {}
        given = {name.lower(): value for name, value in self.headers.items()}
        return list({":status": str(self.status), **guessed, **given}.items())


def as_bytes(body: Any) -> bytes:
    return body if isinstance(body, bytes) else body.encode() if isinstance(body, str) else dump_json(body)

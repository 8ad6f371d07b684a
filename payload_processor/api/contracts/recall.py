"""How a plugin answers from replies that it has kept. `response-cache` is built on this."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Protocol

from payload_processor.api.messages.headers import Headers
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.api.state import CycleState


@dataclass(frozen=True, slots=True)
class RecordedReply:
    """A whole reply with status 200, in the client's dialect, uncompressed, and as it was before response hooks."""

    headers: Headers
    raw: bytes


@dataclass(slots=True)
class Lookup:
    """What `recall_reply` is told beyond the request.

    `received_headers` are the headers as they came, before any plugin changed them. `destination` stands for the
    backend or group that `translate` will choose and for its settings, and is None if Envoy's routes choose.
    """

    received_headers: Headers
    destination: str | None
    max_recorded_bytes: int = 0

    def record(self, max_bytes: int) -> None:
        """Has the backend's reply given to `remember_reply`, if it turns out whole and no larger than this."""
        self.max_recorded_bytes = max(self.max_recorded_bytes, max_bytes)


class ReplyCache(Protocol):
    def recall_reply(
        self, state: CycleState, request: InferenceRequest, lookup: Lookup
    ) -> Awaitable[RecordedReply | None] | RecordedReply | None:
        """Runs after all request hooks. A reply that it returns passes the response hooks in place of a backend's."""

    def remember_reply(self, state: CycleState, reply: RecordedReply) -> Awaitable[None] | None:
        """Runs once the client has been sent the reply."""

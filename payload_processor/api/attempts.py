"""How the core and `translate` share the work when a backend fails. Of these names, only `Attempt` is public.

The plugin knows the backends, and decides which to try. The core knows Envoy, and judges and delivers replies.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

from payload_processor.api.errors import Reject
from payload_processor.api.headers import Headers

if TYPE_CHECKING:
    from payload_processor.api.response import InferenceResponse

# No backend can have this name, so Envoy refuses it, and the reply is written over that refusal.
CARRIER = "_processor"
# Who made a response: the backend, Envoy for lack of an answer or a route, or another of Envoy's filters.
Origin = Literal["backend", "unreachable", "timeout", "idle", "no_route", "filter"]


@dataclass(slots=True)
class Attempt:
    """One request to a backend. `status` is the backend's, and None if it gave none.

    `result` is empty while the attempt runs, and then as in `payload_processor_backend_attempts_total`.
    """

    backend: str
    model: str
    result: str = ""
    status: int | None = None
    grouped: bool = False  # a group chose the backend and the model
    is_fallback: bool = False  # the backend is one of a group's `fallbacks`


class Incoming(Protocol):
    """A reply whose body is still arriving."""

    headers: Headers

    async def read(self) -> bytes:
        """The next bytes, or none at the end. Raises ConnectionError."""

    def close(self) -> None: ...


class Route(Protocol):
    """What a `Translation` may have besides, to account for its backend. If `contested`, it is a `Contest`."""

    contested: bool

    def decode_error(self, response: "InferenceResponse", origin: Origin, details: str) -> None:
        """Takes the place of `decode_body` for a status outside 2xx. `details` are for the log."""

    def decode_stream_error(self, error: Reject) -> None:
        """Edits the error with which the backend's stream broke, before the client is sent it."""

    def close(self, error: Reject | None, *, aborted: bool) -> None:
        """The request has ended, because of `error` if there is one."""


class Contest(Route, Protocol):
    """A route with several backends. Its `Translation` members are those of the current attempt.

    If `carried`, the request that goes to Envoy is only there to be refused, and the core makes every attempt.
    """

    carried: bool
    headers: Headers
    body: bytes | None

    def fail(self, error: Reject, origin: Origin) -> None:
        """The current attempt failed in a way that neither `decode_error` nor `decode_body` has seen."""

    def won(self) -> None:
        """The current attempt has given content, so its reply is the client's."""

    async def advance(self) -> bool:
        """After a failure, prepares the next attempt. False if there is none to make."""

    def seconds_left(self) -> float:
        """How long an attempt that starts now has to give content."""

    async def send(self) -> Incoming:
        """Makes the current attempt. Raises ConnectionError."""

    def give_up(self) -> "InferenceResponse":
        """The most useful failure, whole and in the client's dialect."""

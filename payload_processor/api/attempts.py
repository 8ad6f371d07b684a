"""How the core and `translate` share the work when a backend fails. Of these names, only `Attempt` is public.

The plugin knows the backends, and decides which to try. The core knows Envoy, and judges and delivers replies.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

from payload_processor.api.errors import Reject
from payload_processor.api.messages.headers import Headers
from payload_processor.api.network.http import Incoming

if TYPE_CHECKING:
    from payload_processor.api.messages.request import InferenceRequest
    from payload_processor.api.messages.response import InferenceResponse

# No backend can have this name, so Envoy refuses it, and the reply is written over that refusal.
NO_BACKEND = "_processor"
# Who made a response: the backend, Envoy for lack of an answer or a route, or another of Envoy's filters.
Origin = Literal["backend", "unreachable", "timeout", "idle", "no_route", "filter"]
# Tells that from a response, whose body it may need. It also gives Envoy's own word for the cause, for the log.
FindOrigin = Callable[["InferenceResponse"], tuple[Origin, str]]


def from_backend(_: "InferenceResponse") -> tuple[Origin, str]:
    """The `FindOrigin` for a response that did not come through Envoy."""
    return "backend", ""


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
    sender: Literal["envoy", "processor"] = "envoy"
    error: str = ""  # why the backend failed, in its own words: bounded, and without keys or quotes of the request
    started_at: float = field(default_factory=perf_counter, compare=False)
    ended_at: float | None = field(default=None, compare=False)  # by `perf_counter` too


class Route(ABC):
    """A `Translation` that accounts for its backend."""

    headers: Headers
    body: bytes | None

    @abstractmethod
    def decode_error(self, response: "InferenceResponse", origin: Origin, details: str) -> None:
        """Takes the place of `decode_body` for a status outside 2xx. `details` are for the log."""

    @abstractmethod
    def decode_stream_error(self, error: Reject) -> None:
        """Edits the error with which the backend's stream broke, before the client is sent it."""

    @abstractmethod
    def close(self, error: Reject | None, *, aborted: bool) -> None:
        """The request has ended, because of `error` if there is one."""


class FallbackRoute(Route):
    """A route that may make several attempts. Its `Translation` members are those of the current one.

    If `processor_sends_first`, the request that goes to Envoy is only there to be refused.
    """

    processor_sends_first: bool
    judges_success = True  # otherwise a reply with a 2xx status is the client's at once
    needs_attempts = True  # otherwise, where Envoy lets no reply be replaced, it serves as a plain route

    @abstractmethod
    def fail(self, error: Reject, origin: Origin) -> None:
        """The current attempt failed in a way that neither `decode_error` nor `decode_body` has seen."""

    @abstractmethod
    def won(self) -> None:
        """The current attempt has given content, so its reply is the client's."""

    @abstractmethod
    async def advance(self) -> bool:
        """After a failure, prepares the next attempt. False if there is none to make."""

    @abstractmethod
    def seconds_left(self) -> float:
        """How long an attempt that starts now has to give content."""

    @abstractmethod
    async def send(self) -> Incoming:
        """Makes the current attempt. Raises ConnectionError."""

    @abstractmethod
    def give_up(self) -> "InferenceResponse":
        """The most useful failure, whole and in the client's dialect."""


@runtime_checkable
class NamesDestination(Protocol):
    """A `Translator` whose backends a cache can tell apart."""

    def destination(self, request: "InferenceRequest") -> str | None:
        """Gives `Lookup.destination`, and has no side effect."""


@runtime_checkable
class DescribesRoutes(Protocol):
    """A `Translator` that `check` can explain."""

    def describe_routes(self, called: Collection[str]) -> tuple[list[tuple[str, str]], list[str]]:
        """The order of backends for each model, and warnings. `called` are the backends that side calls use."""

"""What hooks share during one request."""

from collections.abc import Container, Hashable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Literal

from payload_processor.api.attempts import Attempt
from payload_processor.api.content.events import Usage
from payload_processor.api.content.reply import Reply
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.api.messages.response import InferenceResponse


@dataclass(frozen=True, slots=True)
class Member:
    """A plugin where the config lists it. `weight` is the reference's, if it has one."""

    name: str
    type: str
    plugin: Any
    weight: float | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    """A named chain. `request` and `response` are its plugins in the order that they run."""

    name: str
    request: tuple[Member, ...] = field(default=(), repr=False)
    response: tuple[Member, ...] = field(default=(), repr=False)


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a request ended. `status` is None if it ended before the client was sent one.

    completed: the reply ran to its end. rejected: a plugin or a limit refused. failed: a plugin crashed, or
    the backend gave a 5xx or a broken stream. aborted: the client or the backend went away.

    `reply` is what the client was sent of a model's reply, if a plugin of the profile declares `wants_reply`.
    `was_sent` says whether the request passed all request hooks and left for a backend.
    """

    kind: Literal["completed", "rejected", "failed", "aborted"]
    status: int | None = None
    usage: Usage | None = None
    code: str | None = None
    reply: Reply | None = field(default=None, repr=False)
    was_sent: bool = False


class CycleState(dict[Hashable, Any]):
    """A dict for plugins' per-request data. Use `self` as the key for what no other plugin needs.

    `metadata` goes to Envoy as dynamic metadata in the namespace `payload_processor`. `started_at` is the
    `time.perf_counter()` of the request's arrival. `backend` names the backend that `translate` chose, and
    `backend_model` the model that it was asked for if that is not the client's. With a group, both are the answering
    backend's from the response hooks on. `attempts` are the requests that were sent to backends, in order.
    """

    __slots__ = (
        "_wants_usage",
        "allowed_models",
        "attempts",
        "backend",
        "backend_model",
        "cached",
        "client",
        "key_name",
        "metadata",
        "profile",
        "request",
        "response",
        "started_at",
        "user",
    )

    def __init__(self, request: InferenceRequest) -> None:
        self.request = request
        self.response: InferenceResponse | None = None
        self.profile: Profile | None = None
        self.backend: str | None = None
        self.backend_model: str | None = None
        self.attempts: tuple[Attempt, ...] = ()
        self.metadata: dict[str, Any] = {}
        self.started_at = perf_counter()
        self.client: str | None = None  # who sent the request, once a plugin has authenticated it
        self.user: str | None = None  # the person or service within that client, if the key or the identity names one
        self.key_name: str | None = None  # which key was used: its `name`, or else the start of its digest
        self.allowed_models: Container[str] | None = None  # what that client may use; None is everything
        self.cached = False  # the reply is a stored one, so no model worked on it
        self._wants_usage = False

    @property
    def request_id(self) -> str:
        return str(self.request.headers.get("x-request-id", ""))

    def ask_for_usage(self) -> None:
        """From a request hook: have token counts in `response.usage` and `outcome.usage`, also on a stream.

        The backend is asked for them, and a client that did not ask does not see them.
        """
        self._wants_usage = True

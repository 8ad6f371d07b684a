"""How a plugin stands between the client's dialect and a backend's own. `translate` is built on this."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from payload_processor.api.content.frames import Frame
from payload_processor.api.messages.headers import Headers
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.api.messages.response import InferenceResponse
from payload_processor.api.state import CycleState

BACKEND_HEADER = "x-gateway-backend"
Skim = Callable[[bytes], Frame | list[Frame] | None]


class FrameSource(Protocol):
    """Turns one response's bytes into frames in the client's dialect, raising `Reject` after the last good one."""

    completed: bool  # the frame that ends the reply has been yielded

    def feed(self, data: bytes) -> Iterator[Frame]: ...

    def end(self) -> Iterator[Frame]: ...


class MappedFrames:
    """A `FrameSource` that gives what `change` makes of each frame of another."""

    def __init__(self, source: FrameSource, change: Callable[[Frame], Frame]) -> None:
        self._source = source
        self._change = change
        self.completed = False

    def feed(self, data: bytes) -> Iterator[Frame]:
        return self._changed(self._source.feed(data))

    def end(self) -> Iterator[Frame]:
        return self._changed(self._source.end())

    def _changed(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        for frame in map(self._change, frames):
            self.completed = self._source.completed
            yield frame
        self.completed = self._source.completed


@dataclass(frozen=True, slots=True)
class Decoding:
    """How a backend's body becomes the client's. Make one with `streamed`, `whole` or `native`."""

    source: FrameSource | None = None
    buffers: bool = False
    skim: Skim | None = None

    @classmethod
    def streamed(cls, source: FrameSource, *, skim: Skim | None = None) -> Self:
        """`source` translates the body as it arrives.

        `skim` may be offered a chunk first. It gives what `feed` would. If it gives None, the chunk is fed.
        """
        return cls(source, skim=skim)

    @classmethod
    def whole(cls) -> Self:
        """The body is buffered, and then given to `decode_body`."""
        return cls(buffers=True)

    @classmethod
    def native(cls) -> Self:
        """The body is in the client's dialect already, so a model's reply is only checked."""
        return cls()


class Translation(Protocol):
    """Serves one request. `headers` and `body` go upstream in place of the request's; None keeps its body."""

    headers: Headers
    body: bytes | None

    def decode_headers(self, response: InferenceResponse) -> Decoding:
        """Edits the response headers, and says how to read the body."""

    def decode_body(self, response: InferenceResponse) -> None:
        """Rewrites a whole response, status included, into the client's dialect."""


@dataclass(frozen=True, slots=True)
class Upstream:
    """A place that Envoy must reach: requests whose `x-gateway-backend` is `name` go to `url`'s host.

    `has_key` says that the gateway's own credentials go there. The pipeline fills in the rest: `withheld` are the
    plugins' `private_headers`.
    """

    name: str
    url: str
    has_key: bool = False
    withheld: tuple[str, ...] = ()
    wait_seconds: float = 0  # the longest that a request for it may wait for content, if the config says


@dataclass(frozen=True, slots=True)
class SideReply:
    """What a side call brought back. `body` is in the caller's dialect; `raw` is as the backend sent it."""

    status: int
    headers: Headers
    body: dict[str, Any]
    raw: bytes
    text: str = ""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300


class Translator(Protocol):
    """A plugin that owns backends. Wherever it is listed, `encode_request` follows all request hooks."""

    upstreams: Sequence[Upstream]

    def encode_request(self, state: CycleState, request: InferenceRequest) -> Translation | None: ...

    async def call_backend(self, backend: str, request: InferenceRequest, timeout: float) -> SideReply: ...

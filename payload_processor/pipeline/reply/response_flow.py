"""What the buffered and the streamed way through a chain share."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from enum import Enum, auto

from payload_processor.api.errors import Reject
from payload_processor.decoding.errors import StreamError
from payload_processor.decoding.framing import last_frame_end
from payload_processor.pipeline.calling.hook_caller import Pending
from payload_processor.pipeline.calling.served import ServedResponse
from payload_processor.pipeline.chain.chain import Chain
from payload_processor.pipeline.exchange.exchange import Exchange

_PAUSE_SECONDS = 0.2


class Progress(Enum):
    """How far a response has come. It only ever moves down this table.

    OPENING     The client has been sent nothing, so an error can still be a status.
    RELAYING    The headers have left or may leave now, so an error can only be an event.
    COMPLETED   The reply ran to its end, though the backend may still be sending.
    CUT_SHORT   A hook or an error ended the reply before the backend did.
    """

    OPENING = auto()
    RELAYING = auto()
    COMPLETED = auto()
    CUT_SHORT = auto()


# Looked up for every chunk, and a module's names are found faster than an enum's members.
OPENING, RELAYING, COMPLETED, CUT_SHORT = Progress


class ResponseFlow(ABC):
    """Takes the backend's body and gives the client's.

    `feed` raises `Reject` or `Answer` when the client should get that instead of the response.
    """

    edits_body = True  # so `content-length` may not hold
    opens_at_once = False  # its first bytes may be long in coming, and cannot change the status
    follows_a_read_reply = False  # the request shows that Envoy has sent some worker a reply's body on this route
    lasts = False  # the backend may never end it
    tap: Callable[[bytes], None] | None = None  # is shown the backend's bytes, unless a `FrameSource` reads them

    def __init__(self, exchange: Exchange, chain: Chain, response: ServedResponse) -> None:
        self.exchange = exchange
        self.chain = chain
        self.response = response
        self.progress = OPENING

    @property
    def finished(self) -> bool:
        return self.progress is COMPLETED or self.progress is CUT_SHORT

    def headers_left(self) -> None:
        """The caller has sent the headers, perhaps before the flow was ready for that."""
        self.exchange.note_progress()  # a group may have turned to another backend
        if self.progress is OPENING:
            self.progress = RELAYING

    async def start(self, *, can_hold: bool) -> None:
        """Needed only for header hooks. `can_hold` says that the headers can still change when the body comes."""
        await self.run_header_hooks()

    def relay(self, chunk: bytes) -> bytes | None:
        """What `feed` would give for a chunk that only continues the last delta. After None, it must be fed next."""
        return None

    def collect(self, data: bytes) -> bool:
        """Takes the place of `feed` for a piece that is not the last, if there is nothing to do but keep it."""
        return False

    @abstractmethod
    async def feed(self, data: bytes, end: bool) -> bytes: ...

    @abstractmethod
    async def break_off(self, error: Reject) -> bytes:
        """Takes the place of `feed` when the rest of the body will not come."""

    async def set_error_apart(self, output: bytes, send: Callable[[bytes], Awaitable[None]]) -> bytes:
        """For the last output of a reply that was cut short. Returns what is left of it to send.

        Some clients notice an error only if it arrives by itself, so what precedes it is given time to be read.
        """
        good = last_frame_end(output)
        if not self.exchange.dialect.sends_error_alone or good == len(output):
            return output
        await asyncio.sleep(0)  # a transport may not have given us a task yet
        await send(output[:good])
        await asyncio.sleep(0 if self.exchange.runtime.offline else _PAUSE_SECONDS)
        return output[good:]

    async def run_header_hooks(self) -> None:
        for step in self.chain.headers:
            if type(pending := self.exchange.hooks.start(step, (self.response,))) is Pending:
                await pending

    async def run_post_hooks(self) -> None:
        for step in self.chain.post:
            await self.exchange.hooks.call(step, self.response)

    def complete(self, tolerated: StreamError | None = None, *, cut_short: bool = False) -> None:
        self.progress = CUT_SHORT if cut_short else COMPLETED
        status = self.response.status
        if tolerated is not None:
            self.exchange.fail(tolerated, status)
        else:
            self.exchange.finish("failed" if status >= 500 else "completed", status)

"""What the buffered and the streamed way through a chain share."""

from abc import ABC, abstractmethod

from payload_processor.api.response import InferenceResponse
from payload_processor.decoding.errors import StreamError
from payload_processor.pipeline.chain import Chain
from payload_processor.pipeline.exchange import Exchange


class ResponseFlow(ABC):
    """Takes the backend's body and gives the client's.

    `feed` raises `Reject` or `Answer` when the client should get that instead of the response.
    """

    edits_body = True  # so `content-length` may not hold
    ready = False  # the headers may leave
    headers_left = False  # set by the caller
    finished = False  # `feed` has nothing more to do, though the backend may still be sending
    cut_short = False  # we ended it before the backend did

    def __init__(self, exchange: Exchange, chain: Chain, response: InferenceResponse) -> None:
        self.exchange = exchange
        self.chain = chain
        self.response = response

    async def start(self, *, can_hold: bool) -> None:
        """`can_hold` says that the headers can still change when the body comes."""
        await self.run_header_hooks()

    @abstractmethod
    async def feed(self, data: bytes, end: bool) -> bytes: ...

    async def run_header_hooks(self) -> None:
        for step in self.chain.headers:
            await self.exchange.call(step, self.response)

    async def run_post_hooks(self) -> None:
        for step in self.chain.post:
            await self.exchange.call(step, self.response)

    def complete(self, tolerated: StreamError | None = None) -> None:
        self.finished = self.ready = True
        status = self.response.status
        if tolerated is not None:
            self.exchange.fail(tolerated, status)
        else:
            self.exchange.finish("failed" if status >= 500 else "completed", status)

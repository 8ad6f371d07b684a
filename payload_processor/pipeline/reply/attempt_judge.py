"""Judging one backend's reply before any hook sees it, while another backend could still take its place."""

from collections.abc import Iterator
from enum import Enum, auto

from payload_processor.api.attempts import FallbackRoute, FindOrigin
from payload_processor.api.content.events import Completed, Delta, Signature
from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.compression import is_compressed
from payload_processor.api.errors import Fault, Reject
from payload_processor.api.messages.body import BodyInflater
from payload_processor.api.messages.headers import Headers
from payload_processor.decoding.errors import StreamError
from payload_processor.pipeline.calling.served import ServedResponse, TrackedHeaders
from payload_processor.pipeline.exchange.exchange import Exchange
from payload_processor.pipeline.reply.reframed import Reframing
from payload_processor.pipeline.reply.response_form import whole_decoder

# A stream that says this much without content is of a kind that we do not know. It passes as it would without a group.
_MAX_PREAMBLE_BYTES = 1024 * 1024


class Verdict(Enum):
    OPEN = auto()
    WON = auto()
    LOST = auto()


class AttemptJudge:
    """A stream wins with its first content, and any other reply once it is whole and readable.

    The judge decodes a copy. The winner's bytes then go through the chain as if it were the only reply, except
    that the chain may take over a whole reply that has been decoded.
    """

    def __init__(self, exchange: Exchange, route: FallbackRoute, headers: Headers, origin: FindOrigin) -> None:
        assert exchange.translation is not None
        limits = exchange.runtime.limits
        self._exchange = exchange
        self._route = route
        self._origin = origin
        self._pieces: list[bytes] = []
        self._size = 0
        self._response = response = ServedResponse(
            TrackedHeaders.adopt(headers.copy()), exchange.dialect, limits, exchange.memory.hold
        )
        self._decode = whole_decoder(exchange.translation, route, response, origin)
        self._decoding = decoding = exchange.translation.decode_headers(response)
        self._inflater: BodyInflater | None = None
        self._reframing: Reframing | None = None
        if not (decoding.buffers or decoding.source) and (form := exchange.dialect.stream_form(limits)):
            self._reframing = Reframing(form, response)
        if not decoding.buffers and exchange.dialect.generates:
            self._framing = exchange.dialect.framing(limits)
            self._normaliser = exchange.dialect.normaliser(exchange.request.model or "unknown", limits)

    @property
    def decoded(self) -> ServedResponse | None:
        """The winner in the client's dialect, unless it is a stream."""
        return self._response if self._decoding.buffers else None

    def take_bytes(self) -> bytes:
        """All that was fed, as the backend sent it."""
        data = b"".join(self._pieces)
        self._pieces.clear()
        self._exchange.memory.hold(-self._size)
        self._size = 0
        return data

    def feed(self, data: bytes, end: bool) -> Verdict:
        """Tells the route the verdict too. Raises `Reject` if the worker cannot hold the bytes."""
        self._exchange.memory.hold(len(data))
        self._pieces.append(data)
        self._size += len(data)
        try:
            verdict = self._judge_whole(end) if self._decoding.buffers else self._judge_stream(data, end)
        except (StreamError, Fault) as error:
            self.lose(error)
            return Verdict.LOST
        if verdict is Verdict.WON:
            self._route.won()
        elif verdict is Verdict.LOST:
            self.take_bytes()
        return verdict

    def lose(self, error: Reject) -> None:
        self.take_bytes()
        if isinstance(error, StreamError):
            error.from_upstream(self._response.headers)
            self._exchange.runtime.metrics.stream_errors.labels(error.violation).inc()
        is_backends = self._origin(self._response)[0] == "backend"
        self._route.fail(error, "backend" if is_backends else "filter")

    def _judge_whole(self, end: bool) -> Verdict:
        response = self._response
        response.content.check_size(self._size)
        if not end:
            return Verdict.OPEN
        self._pieces = [b"".join(self._pieces)]
        response.content.receive(self._pieces[0])
        self._decode(response)
        return Verdict.WON if response.ok else Verdict.LOST

    def _judge_stream(self, data: bytes, end: bool) -> Verdict:
        dialect = self._exchange.dialect
        if not dialect.generates:  # audio, say
            if dialect.reply_is_media and self._response.content_type == "text/html":  # a proxy's page on the way
                raise StreamError.protocol("it is a web page")
            return Verdict.WON if data or end else Verdict.OPEN
        for frame in self._frames(data, end):
            events = self._normaliser.read(frame)
            if any(isinstance(event, Delta | Signature | Completed) for event in events) or dialect.shows_work(frame):
                return Verdict.WON
        if end:
            self._normaliser.end()
        return Verdict.WON if end or self._size > _MAX_PREAMBLE_BYTES else Verdict.OPEN

    def _frames(self, data: bytes, end: bool) -> Iterator[Frame]:
        if self._reframing:
            self._reframing.take_untranslated()
            data, error = self._reframing.events_in(data, end)
            if error and not data:
                raise error
        source, encoding = self._decoding.source, self._response.headers.get("content-encoding", "")
        if self._inflater is None and is_compressed(encoding):
            self._inflater = BodyInflater(self._response.content, encoding)
        for piece in self._inflater.feed(data, end=False) if self._inflater else (data,):
            yield from (source or self._framing).feed(piece)
        if end:
            yield from source.end() if source else self._framing.end(self._normaliser.is_end_marker)

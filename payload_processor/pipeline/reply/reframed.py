"""A stream that the client takes in another form than server-sent events, which is all that hooks know."""

from payload_processor.api.encoding.compression import is_compressed
from payload_processor.api.errors import Reject
from payload_processor.api.messages.body import BodyInflater
from payload_processor.api.messages.response import EVENT_STREAM
from payload_processor.dialects.common.base import StreamForm
from payload_processor.pipeline.calling.served import ServedResponse
from payload_processor.pipeline.reply.buffered import BufferedFlow
from payload_processor.pipeline.reply.response_flow import ResponseFlow


class Reframing:
    """Serves one response, whose headers it changes to those of the events that hooks will see."""

    def __init__(self, form: StreamForm, response: ServedResponse) -> None:
        self.form = form
        self._response = response
        self.came_in_form = False
        self._inflater: BodyInflater | None = None

    def take_untranslated(self) -> None:
        """The body comes as the client will get it, so it may be in the client's form."""
        response, encoding = self._response, self._response.headers.get("content-encoding", "")
        if response.ok and response.content_type == self.form.content_type:
            self.came_in_form = True
            self._inflater = BodyInflater(response.content, encoding) if is_compressed(encoding) else None
            response.headers["content-type"] = EVENT_STREAM
            response.content.expect_inflated()

    def events_in(self, data: bytes, end: bool) -> tuple[bytes, Reject | None]:
        """Everything good in a chunk, and the error after it if there is one."""
        if not self.came_in_form:
            return data, None
        events: list[bytes] = []
        try:
            for piece in self._inflater.feed(data, end=end) if self._inflater else (data,):
                events += self.form.to_events(piece, False)
            events += self.form.to_events(b"", end)
        except Reject as error:
            return b"".join(events), error
        return b"".join(events), None


class ReframedFlow(ResponseFlow):
    """bytes ▶ events ▶ another flow ▶ the client's form. An error in place of the stream passes as it is."""

    def __init__(self, inner: ResponseFlow, reframing: Reframing) -> None:
        super().__init__(inner.exchange, inner.chain, inner.response)
        self._inner = inner
        self._reframing = reframing
        self._is_relabelled = False
        if isinstance(inner, BufferedFlow):
            inner.always_inflates = True

    async def start(self, *, can_hold: bool) -> None:
        await self._inner.start(can_hold=can_hold)

    def headers_left(self) -> None:
        self._inner.headers_left()
        self.progress = self._inner.progress
        self._relabel()

    async def feed(self, data: bytes, end: bool) -> bytes:
        if self.finished:
            return b""
        inner = self._inner
        if self._is_relabelled and isinstance(inner, BufferedFlow):  # which goes by the type when the body has come
            self.response.headers["content-type"], self._is_relabelled = EVENT_STREAM, False
        events, error = self._reframing.events_in(data, end)
        output = await inner.feed(events, end and error is None)
        if error is not None and not inner.finished:
            output += await inner.break_off(error)
        return self._in_form(output)

    async def break_off(self, error: Reject) -> bytes:
        return self._in_form(await self._inner.break_off(error))

    def _in_form(self, output: bytes) -> bytes:
        self.progress = self._inner.progress
        if output or self.finished:
            self._relabel()
        return self._reframing.form.from_events(output, self.finished) if self._is_relabelled else output

    def _relabel(self) -> None:
        if self.response.ok and self.response.content_type == EVENT_STREAM:
            self.response.headers["content-type"], self._is_relabelled = self._reframing.form.content_type, True

"""Turning a backend's response into the one that the client expects."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from payload_plugins.common.stored.references import References
from payload_plugins.common.stored.replies import ReplySealer
from payload_plugins.translate.endpoints import Api
from payload_plugins.translate.formats import FORMATS
from payload_plugins.translate.formats.chat.call_forms import CallForms, CallFormsRequest
from payload_plugins.translate.formats.embeddings import check_vectors
from payload_plugins.translate.formats.responses.carried import ItemCarrier
from payload_plugins.translate.formats.responses.read import ResponsesRequest
from payload_plugins.translate.guess import Guess
from payload_plugins.translate.neutral import Demands, EmbeddingsRequest, GenerationRequest, Request
from payload_plugins.translate.provider import Provider
from payload_plugins.translate.replies.held import HeldReply
from payload_plugins.translate.replies.native import NativeFrames
from payload_plugins.translate.replies.overflow import recognise_overflow
from payload_plugins.translate.replies.renaming import restored_events, restored_json, restored_stream
from payload_processor import (
    Decoding,
    Delta,
    Dialect,
    Event,
    Headers,
    InferenceRequest,
    InferenceResponse,
    Reject,
    dump_json,
    load_json,
    scrub,
)
from payload_processor.internal import WireDialect, loaded, put_header, skim
from payload_processor.streaming import EventDecoder, Frame, FrameDecoder, FrameSource, Limits, StreamError, Violation

DROPPED_HEADER = "x-gateway-dropped-fields"
_EVENT_STREAM = "text/event-stream"
_JSON = "application/json"
_STARTS_LIKE_EVENTS = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|event|id|):")
_STARTS_LIKE_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
_STARTS_LIKE_ARRAY = re.compile(rb"\s*\[")
# The OpenAI SDK reads the first, and Anthropic's the second.
_REQUEST_IDS = ("x-request-id", "request-id", "x-amzn-requestid", "apim-request-id")
_MAX_ERROR_BYTES = 1024 * 1024
_WHOLE = Decoding.whole()
_Write = Callable[[Sequence[Event]], list[Frame]]


class _Writing(NamedTuple):
    write: _Write
    more: Callable[[str], Frame | None] | None  # the writer's own, unless something stands before it


class _Transcoder:
    """The backend's bytes to the client's frames."""

    def __init__(
        self, decoder: EventDecoder, writing: _Writing, api: Api, held: HeldReply | None, response: InferenceResponse
    ) -> None:
        self._held = held
        self._response = response
        self._api = api
        self._decoder = decoder
        self._write, self._more = writing
        self.completed = False
        self.billing = decoder.normaliser.billing
        self._stencil = decoder.stencil if held is None else None

    def skim(self, data: bytes) -> Frame | list[Frame] | None:
        if (stencil := self._stencil) is None or not (text := stencil.text_in(data)):
            return None
        if self._more and (frame := self._more(text)) is not None:
            return frame
        frames = self._write((stencil.delta(text),))
        return frames[0] if len(frames) == 1 else frames

    def feed(self, data: bytes) -> Iterator[Frame]:
        return self._frames(self._decoder.feed(data))

    def end(self) -> Iterator[Frame]:
        return self._frames(self._decoder.end())

    def _frames(self, events: Iterable[Event]) -> Iterator[Frame]:
        try:
            for event in self._held.events(events) if self._held else events:
                yield from self._write((event,))
        except StreamError as error:
            if self._held:  # the backend bills a reply that we refuse, and no frame has told its counts
                self._response.note_usage(self._decoder.normaliser.model, self._decoder.normaliser.usage)
            if error.violation is Violation.PROVIDER:
                recognise_overflow(error, self._api)
            raise
        self.completed = self._decoder.normaliser.completed


class BackendTranslation:
    """Serves one request. `neutral` is None if the backend speaks the client's API."""

    has_clients_key = False  # the key is the client's own, or was for the client to give
    has_signed_reasoning = False
    client_names: Mapping[str, str] = {}  # of the tools that were renamed for the backend
    demands: Demands | None = None
    carrier: ItemCarrier | None = None
    guess: Guess | None = None  # on which the request was built
    guessed_wrong = False  # so encoding it again gives another
    error: Reject | None = None  # what `decode_body` found in place of a reply
    _sealer: ReplySealer | None = None
    _backend_headers = Headers()  # only ever read

    def __init__(
        self,
        provider: Provider,
        request: InferenceRequest,
        api: Api,
        model: str,
        neutral: Request | None,
        headers: Headers,
        body: bytes | None,
        dropped: str,
    ) -> None:
        self.headers = headers
        self.body = body
        self.wants_stream = request.stream and request.dialect.generates
        self._provider = provider
        self._dialect = cast(WireDialect, request.dialect)
        self._api = api
        self.model = model
        self._neutral = neutral
        self._dropped = dropped
        self._content_type = ""  # the backend's
        options = skim(request).get("stream_options")
        asked = isinstance(options, dict) and bool(options.get("include_usage"))
        self._include_usage = asked or api not in (Api.CHAT, Api.COMPLETIONS)

    def seal_ids(self, references: References, backend: str) -> None:
        """A translated reply has only ids of our own, under which nothing is stored."""
        if self._neutral is None:
            self._sealer = ReplySealer(references, backend, self._provider.limits, wants_stream=self.wants_stream)

    def decode_headers(self, response: InferenceResponse) -> Decoding:
        decoding = self._decoding(response)
        return self._sealer.decoding(response, decoding) if self._sealer else decoding

    def _decoding(self, response: InferenceResponse) -> Decoding:
        self._content_type, self._backend_headers = response.content_type, response.headers.copy()
        self._edit_headers(response.headers)
        if not response.ok:
            return _WHOLE
        if self.guess:
            self.guess.confirm()
        if self._neutral is None:
            if self.wants_stream and self._content_type == self._dialect.stream_type != _EVENT_STREAM:
                return Decoding.native()
            may_be_stream = self._content_type in (_EVENT_STREAM, "text/plain", "")
            if self.wants_stream and may_be_stream and response.headers.get("content-length") != "0":
                if self._content_type != _EVENT_STREAM:
                    response.headers["content-type"] = _EVENT_STREAM
                mended = self._native_source(response)
                skim = mended.skim if isinstance(mended, NativeFrames) else None
                return Decoding.streamed(mended, skim=skim) if mended else Decoding.native()
            return _WHOLE if self._dialect.is_known and not self._dialect.reply_is_media else Decoding.native()
        put_header(response.headers, "content-type", _EVENT_STREAM if self.wants_stream else _JSON)
        if self.wants_stream and isinstance(self._neutral, GenerationRequest):
            framing = self._provider.framing(self._neutral, self._content_type)
            if framing is not None:
                source = self._transcoder(self._neutral, framing, self._provider.limits, response)
                response.follow_billing(source.billing)
                return Decoding.streamed(source, skim=source.skim)
        return _WHOLE

    def _native_source(self, response: InferenceResponse) -> FrameSource | None:
        dialect, limits = self._dialect, self._provider.limits
        if self.demands and self.demands.stops:  # it has to be written anew
            decoder = EventDecoder(dialect.normaliser(self.model, limits), dialect.framing(limits))
            response.follow_billing(decoder.normaliser.billing)
            return _Transcoder(decoder, self._writer(limits), self._api, self._held(limits), response)
        source = self._provider.mend_native_stream(self._api, self.model)
        if source is None and (self.demands or self.client_names or self._sealer):
            source = NativeFrames(dialect, self.model, limits, self._held(limits))
        return restored_stream(source, self.client_names) if source and self.client_names else source

    def _held(self, limits: Limits) -> HeldReply | None:
        return HeldReply(self.demands, limits) if self.demands else None

    def _hold_native(self, response: InferenceResponse, body: Any) -> Any:
        """The whole reply, which keeps its bytes unless it has to be cut."""
        assert self.demands is not None
        limits = self._provider.limits.for_whole_reply()
        normaliser = self._dialect.normaliser(self.model, limits)
        events = normaliser.read_reply(body)
        response.note_usage(normaliser.model, normaliser.usage)
        response.follow_billing(normaliser.billing)
        demands = replace(
            self.demands, call=self.demands.call and self.client_names.get(self.demands.call, self.demands.call)
        )
        if _said(kept := list(HeldReply(demands, limits).events(events))) != _said(events):
            body = {**body, **self._dialect.assemble(self._dialect.writer(limits=limits).write(kept))}
            response.raw = dump_json(body)
        return body

    def decode_body(self, response: InferenceResponse) -> None:
        if self._sealer is None or self._dialect.is_known or not response.ok:
            self._decode_body(response)
        if self._sealer:
            self._sealer.seal_body(response)

    def _decode_body(self, response: InferenceResponse) -> None:
        if not response.ok:
            self._decode_error(response)
            return
        try:
            if self._neutral is None:
                self._check_native(response)
            elif isinstance(self._neutral, GenerationRequest):
                self._decode_generation(self._neutral, response)
            elif isinstance(self._neutral, EmbeddingsRequest):
                self._decode_embeddings(self._neutral, response)
        except StreamError as error:
            if error.violation is not Violation.PROVIDER:
                raise error.from_upstream(self._backend_headers) from None
            self.error = recognise_overflow(error, self._api)
            write_error(error, response)

    def decode_stream_error(self, error: Reject) -> None:
        """A stream that passes through is read by the pipeline alone, which knows no provider's wording."""
        if isinstance(error, StreamError) and error.violation is Violation.PROVIDER:
            recognise_overflow(error, self._api)

    def _edit_headers(self, headers: Headers) -> None:
        names, removed = {*headers}, self._provider.config.remove_response_headers
        if self._neutral is not None and not names.isdisjoint(_REQUEST_IDS):
            ours = "request-id" if self._dialect.vendor == "anthropic" else "x-request-id"
            for name in () if ours in names else _REQUEST_IDS:
                if name in names and name not in removed:
                    headers[ours] = headers[name]
                    break
        for name in ("set-cookie", *removed) if removed or "set-cookie" in names else ():
            del headers[name]
        if self._dropped:
            headers[DROPPED_HEADER] = self._dropped

    def _writer(self, limits: Limits) -> _Writing:
        (write, more), names = self._dialect_writer(limits), self.client_names
        return _Writing((lambda events: write(restored_events(events, names))) if names else write, more)

    def _dialect_writer(self, limits: Limits) -> _Writing:
        if isinstance(self._neutral, ResponsesRequest):
            items = self._neutral.reply_writer(limits, self.carrier, is_streamed=self.wants_stream)
            return _Writing(items.write, items.more)
        writer = self._dialect.writer(include_usage=self._include_usage or not self.wants_stream, limits=limits)
        write: _Write = writer.write
        if self._neutral is not None:
            write = FORMATS[self._api].reply_writer(self._neutral, write, limits)
        if type(self._neutral) is CallFormsRequest:
            write = CallForms(self._neutral, write, limits).write
        return _Writing(write, writer.more if write == writer.write else None)

    def _transcoder(
        self, request: GenerationRequest, framing: FrameDecoder | None, limits: Limits, response: InferenceResponse
    ) -> _Transcoder:
        normaliser = self._provider.normaliser(request, self._backend_headers)
        decoder = EventDecoder(normaliser, framing, self._backend_headers)
        return _Transcoder(decoder, self._writer(limits), self._api, self._held(limits), response)

    def _decode_generation(self, request: GenerationRequest, response: InferenceResponse) -> None:
        raw, framing = response.raw, self._provider.framing(request, self._content_type)
        if framing is not None or _STARTS_LIKE_EVENTS.match(raw):
            source = self._transcoder(request, framing, self._provider.limits.for_whole_reply(), response)
            frames = [*source.feed(raw), *source.end()]
            response.follow_billing(source.billing)
        else:
            normaliser = self._provider.normaliser(request, self._backend_headers)
            events = normaliser.read_reply(_loaded(response))
            response.note_usage(normaliser.model, normaliser.usage)
            response.follow_billing(normaliser.billing)
            if self.demands and (held := self._held(self._provider.limits.for_whole_reply())):
                events = list(held.events(events))
            if not self.wants_stream and (reply := self._dialect.text_reply(events)):
                response.raw = dump_json(reply)
                return
            frames = self._writer(self._provider.limits.for_whole_reply()).write(events)
        if self.wants_stream:
            response.raw = _joined(frames)
        else:
            reply = self._dialect.assemble(frames)
            response.raw = dump_json(request.whole_reply(reply) if isinstance(request, ResponsesRequest) else reply)

    def _decode_embeddings(self, request: EmbeddingsRequest, response: InferenceResponse) -> None:
        body = _loaded(response)
        if isinstance(body, dict) and body.get("error"):
            raise StreamError.from_provider(body)
        try:
            embeddings = self._provider.read_embeddings(request, body, self._backend_headers)
            check_vectors(request, embeddings)
            write = FORMATS[self._api].write_vectors
            assert write is not None
            response.raw = dump_json(write(request, embeddings))
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
            raise StreamError.protocol("it does not hold one vector of numbers for each input") from None

    def _check_native(self, response: InferenceResponse) -> None:
        """Leaves a good reply as the bytes that came, unless it is not in the form that the client asked for."""
        if self.client_names:
            response.raw = restored_json(response.raw, self.client_names)
        given, dialect = response.raw, self._dialect
        if (raw := self._provider.mend_native_body(self._api, given)) is not given:
            response.raw = raw
        if self.wants_stream and dialect.vendor == "google" and _STARTS_LIKE_ARRAY.match(raw):  # a proxy lost alt=sse
            response.raw = raw = _joined(map(Frame.of, _loaded(response)))
        if dialect.generates and _STARTS_LIKE_EVENTS.match(raw):
            if source := self._provider.mend_native_stream(self._api, self.model):
                response.raw = raw = _joined([*source.feed(raw), *source.end()])
            if self.wants_stream and not self.demands:
                response.headers["content-type"] = _EVENT_STREAM
                return
            response.raw = raw = dump_json(dialect.open_stream(raw, self._provider.limits.for_whole_reply())[0])
            response.headers["content-type"] = _JSON
        if not _STARTS_LIKE_OBJECT.match(raw):
            raise StreamError.protocol("it is not a JSON object")
        body = _loaded(response) if dialect.generates or b'"error"' in raw else {}
        # A Responses object reports its own failure, and the SDK hands that to the caller.
        is_error = body.get("error") or body.get("object") == "error" or body.keys() == {"message"}
        if is_error and body.get("object") != "response":
            raise StreamError.from_provider(body)
        if self.demands and dialect.generates and not is_error:
            body = self._hold_native(response, body)
        if self.wants_stream:
            response.raw = _joined(dialect.restream(body, include_usage=self._include_usage))
            response.headers["content-type"] = _EVENT_STREAM

    def _read_error(self, response: InferenceResponse) -> tuple[Any, Reject]:
        """The body's JSON, or else its text, and what it means."""
        raw = response.raw[:_MAX_ERROR_BYTES]
        try:
            body = load_json(raw.partition(b"data:")[2].partition(b"\n")[0] if _STARTS_LIKE_EVENTS.match(raw) else raw)
        except ValueError:
            body = scrub(raw.decode(errors="replace"))
        return body, self._provider.error(response.status, body, self._backend_headers)

    def _decode_error(self, response: InferenceResponse) -> None:
        if response.status == 304:
            return
        body, error = self._read_error(response)
        self.guessed_wrong = self.guess is not None and self.guess.is_refuted_by(error)
        was_worded = (error.status, error.code, error.message)
        self.error = recognise_overflow(error, self._api)
        del response.headers["location"]  # a client that followed it would go round the gateway
        for name, value in response.headers.pairs():
            if not name.startswith(":") and (clean := scrub(value)) != value:
                response.headers[name] = clean
        is_as_sent = error.status == response.status and was_worded == (error.status, error.code, error.message)
        if not (is_as_sent and self._can_stay(body, error)):
            write_error(error, response)

    def _can_stay(self, body: Any, error: Reject) -> bool:
        """Whether an error is in the client's shape already, and quotes no secret."""
        if self._neutral is not None or self._content_type != _JSON or not isinstance(body, dict):
            return False
        is_shaped = isinstance(body.get("error"), dict) and isinstance(body["error"].get("message"), str)
        text = dump_json(body).decode()
        return is_shaped and self._dialect.error_body(error).keys() <= body.keys() and scrub(text) == text


def write_error(error: Reject, response: InferenceResponse) -> None:
    response.status = error.status
    response.headers.update({**error.headers, "content-type": _JSON})
    response.raw = dump_json(error_body(error, response.dialect, response.headers))


def error_body(error: Reject, dialect: Dialect, headers: Mapping[str, str] | None = None) -> dict[str, Any]:
    """`headers` are the response's, of which some APIs repeat `retry-after` in the body."""
    code, kind = (text and scrub(text) for text in (error.code, error.type))
    return dialect.error_body(Reject(error.status, scrub(error.message), code=code, type=kind, headers=headers))


def _loaded(response: InferenceResponse) -> Any:
    try:
        return loaded(response)
    except ValueError as error:
        raise StreamError.protocol(f"invalid JSON: {error}") from None


def _said(events: Iterable[Event]) -> str:
    return "".join(event.text for event in events if isinstance(event, Delta))


def _joined(frames: Iterable[Frame]) -> bytes:
    return b"".join([frame.raw for frame in frames])

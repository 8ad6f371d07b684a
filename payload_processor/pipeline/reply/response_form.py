"""The buffering rule: which way a response takes through its chain."""

from collections.abc import Callable

from payload_processor.api.attempts import FindOrigin, Route
from payload_processor.api.contracts.translation import FrameSource, Translation
from payload_processor.api.errors import Reject
from payload_processor.api.messages.body import is_json_type
from payload_processor.api.messages.response import EVENT_STREAM, InferenceResponse
from payload_processor.decoding.errors import StreamError
from payload_processor.dialects.common.base import join
from payload_processor.pipeline.calling.served import ServedResponse, TrackedHeaders
from payload_processor.pipeline.chain.chain import Chain
from payload_processor.pipeline.chain.plugin import CHUNK
from payload_processor.pipeline.exchange.exchange import Exchange
from payload_processor.pipeline.reply.buffered import BufferedFlow
from payload_processor.pipeline.reply.mcp_flow import open_mcp_flow
from payload_processor.pipeline.reply.reframed import ReframedFlow, Reframing
from payload_processor.pipeline.reply.response_flow import ResponseFlow
from payload_processor.pipeline.reply.streamed import StreamedFlow

_JSON_LINES = ("application/x-ndjson", "application/jsonl", "application/jsonlines", "application/json-seq")


def open_response(
    exchange: Exchange, chain: Chain, headers: TrackedHeaders, origin: FindOrigin, *, has_body: bool
) -> ResponseFlow:
    response = ServedResponse(headers, exchange.dialect, exchange.runtime.limits, exchange.memory.hold)
    exchange.state.response = response
    form = exchange.dialect.stream_form(exchange.runtime.limits) if chain.needs_body and has_body else None
    reframing = Reframing(form, response) if form else None
    flow = _open_flow(exchange, chain, response, origin, reframing, has_body=has_body)
    return ReframedFlow(flow, reframing) if reframing else flow


def _open_flow(
    exchange: Exchange,
    chain: Chain,
    response: ServedResponse,
    origin: FindOrigin,
    reframing: Reframing | None,
    *,
    has_body: bool,
) -> ResponseFlow:
    translation, recording = exchange.translation, exchange.recording
    if recording:
        recording.begin(response)
    if translation is None:
        return _untranslated_flow(exchange, chain, response, reframing, has_body=has_body, checked=False)
    decoding = translation.decode_headers(response)
    if exchange.dialect.mcp_server:
        return open_mcp_flow(exchange, chain, response, has_body=has_body)
    if decoding.buffers:
        decode = whole_decoder(translation, exchange.route, response, origin)
        return BufferedFlow(exchange, chain, response, recording.of_whole(decode) if recording else decode)
    if (source := decoding.source) is None:
        checked = response.ok and exchange.dialect.generates
        return _untranslated_flow(exchange, chain, response, reframing, has_body=has_body, checked=checked)
    skim = decoding.skim
    if recording:  # which must be given every frame
        source, skim = recording.of_frames(source, response), None
    if chain.buffers:
        return BufferedFlow(exchange, chain, response, lambda whole: _transcode(source, whole))
    return StreamedFlow(exchange, chain, response, source, skim)


def open_decoded(exchange: Exchange, chain: Chain, response: ServedResponse) -> ResponseFlow:
    """For a whole response that has been translated already. Its flow is still fed the backend's bytes."""
    exchange.state.response = response
    flow = BufferedFlow(exchange, chain, response, lambda _: None)
    flow.has_body_already = True
    form = exchange.dialect.stream_form(exchange.runtime.limits)
    return ReframedFlow(flow, Reframing(form, response)) if form else flow


def whole_decoder(
    translation: Translation, route: Route | None, response: InferenceResponse, origin: FindOrigin
) -> Callable[[InferenceResponse], None]:
    if route is None or response.ok:
        return translation.decode_body
    return lambda whole: route.decode_error(whole, *origin(whole))


def _untranslated_flow(
    exchange: Exchange,
    chain: Chain,
    response: ServedResponse,
    reframing: Reframing | None,
    *,
    has_body: bool,
    checked: bool,
) -> ResponseFlow:
    if reframing:
        reframing.take_untranslated()
        if exchange.recording:  # it keeps the events, which have other headers
            exchange.recording.begin(response)
    if (checked or not chain.only_observes) and _is_mislabelled_stream(exchange, response):
        response.headers["content-type"] = EVENT_STREAM
    flow: ResponseFlow
    if not has_body or _needs_whole_body(exchange, chain, response):
        flow = BufferedFlow(exchange, chain, response, _check_whole if checked else None)
    else:
        flow = StreamedFlow(exchange, chain, response, checked=checked and response.content_type == EVENT_STREAM)
    if exchange.recording:
        flow.tap = exchange.recording.of_bytes(response)
    return flow


def _needs_whole_body(exchange: Exchange, chain: Chain, response: InferenceResponse) -> bool:
    content_type = response.content_type
    if content_type == EVENT_STREAM and response.ok:
        return chain.buffers
    if not response.ok and any(step.plugin.declares("reads_all_text") for step in chain.events):
        return True
    if chain.bodies:
        takes_chunks = not chain.buffers and all(step.plugin.has(CHUNK) for step in chain.bodies)
        return not (content_type in _JSON_LINES and takes_chunks)
    if not response.ok or not (chain.events or exchange.reads_usage):
        return False
    return is_json_type(content_type) or (exchange.dialect.reply_has_text and not chain.only_observes)


def _is_mislabelled_stream(exchange: Exchange, response: InferenceResponse) -> bool:
    if response.content_type not in ("", "text/plain") or not (response.ok and exchange.dialect.generates):
        return False
    try:
        return exchange.request.stream
    except Reject:
        return False


def _check_whole(response: InferenceResponse) -> None:
    if not response.body:  # reading it checks a stream
        raise StreamError.protocol("it is empty")


def _transcode(source: FrameSource, response: InferenceResponse) -> None:
    response.raw = join(source.feed(response.raw)) + join(source.end())

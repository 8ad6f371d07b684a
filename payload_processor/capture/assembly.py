"""From a recorder's notes to a `Captured` that holds no key. This runs off the event loop."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any

from payload_processor.api.attempts import NO_BACKEND
from payload_processor.api.contracts.translation import BACKEND_HEADER
from payload_processor.api.encoding.compression import CompressionError, Inflater, is_compressed
from payload_processor.api.encoding.jsoncodec import load_json
from payload_processor.api.errors import Reject
from payload_processor.api.messages.headers import Headers
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.capture.aws_streams import edit_unwrapped
from payload_processor.capture.gist import gist_of
from payload_processor.capture.pieces import without_tokens
from payload_processor.capture.record import Call, Captured, Message, Stage, Summary
from payload_processor.capture.recorder import MAX_EXCHANGE_BYTES, OpenStage, Recorder
from payload_processor.capture.redaction import Redactor
from payload_processor.capture.traffic import Traffic
from payload_processor.decoding.errors import StreamError
from payload_processor.pipeline.chain.plugin import ARRIVAL, RESPONSE_HOOKS

_REPLY_ID_HEADERS = ("x-request-id", "request-id")  # where OpenAI's and Anthropic's SDKs look
_MAX_NAME_CHARS, _MAX_EXCERPT_CHARS = 256, 200
# A thread holds the interpreter while it parses, and a larger body would hold up streams for a mere excerpt.
_MAX_PARSED_BYTES = 2 * 1024 * 1024


def assemble(recorder: Recorder) -> Captured:
    traffic = Traffic(recorder.arrived, recorder.wire)
    request = _message(traffic.request.headers.pairs(), traffic.request.pieces)
    response = None if traffic.client.at is None else _message(traffic.client.headers.pairs(), traffic.client.pieces)
    calls = _calls(recorder, traffic)
    first = next((call.sent for call in calls if call.plugin is None), None)
    stages = list(_stages(recorder.stages, request, first))
    captured = Captured(
        _summary(recorder, calls),
        request,
        response,
        stages,
        calls,
        recorder.side_answers,
        recorder.conditions.seed,
        recorder.conditions.met,
        recorder.is_cut,
    )
    redactor = _redact(captured)
    _describe(captured, recorder, redactor)
    return captured


def _message(pairs: list[tuple[str, str]], pieces: list[bytes]) -> Message:
    """A body is inflated, or a key in it could not be found."""
    body, encoding = b"".join(pieces), dict(pairs).get("content-encoding", "")
    if is_compressed(encoding):
        inflated = bytearray()
        with suppress(CompressionError):
            for piece in Inflater(encoding).feed(body):
                inflated += piece
                if len(inflated) > MAX_EXCHANGE_BYTES:
                    return Message(pairs, body)
            return Message([pair for pair in pairs if pair[0] != "content-encoding"], bytes(inflated))
    return Message(pairs, body)


def _calls(recorder: Recorder, traffic: Traffic) -> list[Call]:
    opened = [(own.call, own.pieces) for own in recorder.calls]
    upstream, reply, state = traffic.upstream, traffic.reply, recorder.state
    backend = upstream.headers.get(BACKEND_HEADER)
    if upstream.at is not None and state.profile is not None and backend != NO_BACKEND:
        call = Call(_message(upstream.headers.pairs(), upstream.pieces), upstream.last_at, None, backend)
        call.url, call.ended_at = recorder.url_of(backend, upstream.headers[":path"]), recorder.seconds
        if reply.at is not None:
            call.reply, call.details = Message(reply.headers.pairs()), traffic.details
            call.answered_at, call.ended_at, call.ending = reply.at, reply.last_at, "whole" if reply.ended else "open"
        opened.append((call, reply.pieces))
    for call, pieces in opened:
        if call.reply is not None:
            call.reply = _message(call.reply.pairs, pieces)
            call.cuts = list(accumulate(len(piece) for piece in pieces if piece))[:-1]
    calls = sorted((call for call, _ in opened), key=lambda call: call.at)
    for call, attempt in zip((call for call in calls if call.plugin is None), state.attempts, strict=False):
        call.model, call.result, call.error = attempt.model, attempt.result, attempt.error
    return calls


def _stages(stages: list[OpenStage], request: Message, first_attempt: Message | None) -> Iterator[Stage]:
    request_body, has_left = request.body, False
    for opened in stages:
        stage, after = opened.stage, opened.headers_after
        stage.digest = opened.step.plugin.digest
        if opened.encoded and first_attempt is not None:
            after = first_attempt.headers
            stage.before, stage.after = None, first_attempt.body
        if opened.headers_before is not None and after is not None:
            stage.headers = _header_changes(opened.headers_before, after)
        has_left |= opened.headers_before is None or ":status" in opened.headers_before
        if parts := {**opened.texts_in, **opened.texts_out}:
            stage.before, stage.after = (
                "".join(piece for part in parts for piece in texts.get(part, ())).encode(errors="replace")
                for texts in (opened.texts_in, opened.texts_out)
            )
        elif stage.after is not None and stage.before is None and not has_left:
            stage.before = request_body
        if not has_left and stage.after is not None:
            request_body = stage.after
        if stage.before == stage.after:
            stage.before = stage.after = None
        yield stage


def _header_changes(before: Headers, after: Headers) -> list[tuple[str, str | None, str | None]]:
    values = ((name, before.get(name), after.get(name)) for name in dict.fromkeys([*before, *after]))
    return [(name, old, new) for name, old, new in values if old != new]


def _redact(captured: Captured) -> Redactor:
    stages, calls = captured.stages, captured.calls
    # A plugin that authenticates takes the key out of its header, whichever that is.
    taken = (name for stage in stages if stage.hook == ARRIVAL for name, _, new in stage.headers if new is None)
    redactor = Redactor(taken)
    found = [captured.request, captured.response, *(stage.recalled for stage in stages)]
    found += [message for call in calls for message in (call.sent, call.reply)]
    messages = [message for message in (*found, *(answer.reply for answer in captured.side_answers)) if message]
    for message in messages:
        message.pairs = [(name, redactor.header(name, value)) for name, value in message.pairs]
    for call in calls:
        call.url = redactor.url(call.url)
    for stage in stages:
        stage.headers = [
            (name, old and redactor.header(name, old), new and redactor.header(name, new))
            for name, old, new in stage.headers
        ]

    cleaned: list[tuple[bytes, bytes]] = []  # most bodies stand in several places

    def clean(body: bytes, *, is_reply: bool = False) -> bytes:
        if (done := next((new for old, new in cleaned if old == body), None)) is None:
            cleaned.append((body, done := redactor.reply(body) if is_reply else redactor.body(body)))
        return done

    for message in messages:
        values = redactor.text("\n".join(value for _, value in message.pairs)).split("\n")
        message.pairs = [(name, value) for (name, _), value in zip(message.pairs, values, strict=False)]
        message.body = clean(message.body, is_reply=message.status is not None)
    for call in calls:
        call.url, call.model = redactor.text(call.url), redactor.text(call.model)
    for stage in stages:
        stage.headers = [
            (name, old and redactor.text(old), new and redactor.text(new)) for name, old, new in stage.headers
        ]
        is_reply = stage.hook in RESPONSE_HOOKS
        stage.before, stage.after = (body and clean(body, is_reply=is_reply) for body in (stage.before, stage.after))
        stage.note = stage.note and redactor.text(stage.note)
        if stage.refusal:
            stage.refusal.message = redactor.text(stage.refusal.message)
    for answer in captured.side_answers:
        answer.asked, answer.text = clean(answer.asked), redactor.text(answer.text)
    if redactor.was_quoted:  # tokens spell it again, in ways that only the model's tokenizer can read
        for message in messages:
            message.body = edit_unwrapped(message.body, without_tokens)
        for stage in stages:
            stage.before, stage.after = (
                body and edit_unwrapped(body, without_tokens) for body in (stage.before, stage.after)
            )
    return redactor


def _summary(recorder: Recorder, calls: list[Call]) -> Summary:
    state, outcome, arrived = recorder.state, recorder.outcome, recorder.arrived
    assert outcome is not None
    usage, metadata = outcome.usage, state.metadata
    return Summary(
        arrived.get("x-request-id", "")[:_MAX_NAME_CHARS],
        recorder.time,
        max([recorder.seconds, *(call.ended_at for call in calls)]),
        arrived.get(":method", ""),
        arrived.get(":path", "").partition("?")[0][:_MAX_NAME_CHARS],
        recorder.dialect.name,
        recorder.ending,
        outcome.status,
        outcome.code,
        client=state.client,
        user=state.user,
        key_name=state.key_name,
        profile=state.profile.name if state.profile else None,
        backend=state.backend,
        attempts=sum(call.plugin is None for call in calls),
        cached=state.cached,
        input_tokens=_number(metadata.get("input_tokens"), usage and usage.input_tokens),
        output_tokens=_number(metadata.get("output_tokens"), usage and usage.output_tokens),
        cost=_number(metadata.get("cost")),
    )


def _number(*values: Any) -> Any:
    """Any plugin may have written the metadata."""
    return next((value for value in values if type(value) in (int, float)), None)


def _describe(captured: Captured, recorder: Recorder, redactor: Redactor) -> None:
    summary, message = captured.summary, captured.request
    model, prompt = recorder.gist or ("", "")
    if recorder.gist is None and len(message.body) <= _MAX_PARSED_BYTES:
        with suppress(Reject):
            request = InferenceRequest(message.headers, recorder.dialect, message.body)
            model, prompt = gist_of(recorder.dialect, request.model, request.body)
    model = model or next((call.model for call in captured.attempts), "")
    summary.path, summary.model = redactor.text(summary.path), redactor.text(model[:_MAX_NAME_CHARS])
    summary.prompt = _excerpt(redactor.text(prompt))
    if captured.response is not None:
        ids = (value for name, value in captured.response.pairs if name in _REPLY_ID_HEADERS)
        summary.reply_id = next(ids, "")[:_MAX_NAME_CHARS]
    summary.refused_by = captured.refusing.plugin if captured.refusing else None
    errors = [captured.refusing.refusal.message] if captured.refusing and captured.refusing.refusal else []
    for reply in (*(call.reply for call in captured.attempts), captured.response):
        if reply is not None and (reply.status or 0) >= 400:
            errors.append(error_in(reply))
    for call in captured.attempts:
        if call.result not in ("", "ok", "abandoned") and not (call.reply and (call.reply.status or 0) >= 400):
            errors.append(call.error or f"{call.backend}: {call.result}")
    summary.error = redactor.text(" | ".join(dict.fromkeys(map(_excerpt, filter(None, errors)))))


def error_in(reply: Message) -> str:
    """The message of a reply that is an error."""
    text = reply.body[:65536].decode(errors="replace")
    with suppress(ValueError):
        return StreamError.from_provider(load_json(text)).message
    return text


def _excerpt(text: str) -> str:
    return " ".join(text[: 4 * _MAX_EXCERPT_CHARS].split())[:_MAX_EXCERPT_CHARS]

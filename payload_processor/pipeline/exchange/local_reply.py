"""Replies that the gateway makes itself: errors and plugins' answers, in the client's dialect."""

from dataclasses import dataclass

from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.api.errors import Answer, Reject
from payload_processor.api.limits import DEFAULT_LIMITS
from payload_processor.api.messages.headers import Headers
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.api.resources.secrets import scrub
from payload_processor.decoding.errors import StreamError
from payload_processor.dialects.common.base import FailureEnding, WireDialect, join


@dataclass(frozen=True, slots=True)
class LocalReply:
    status: int
    headers: Headers
    body: bytes
    details: str


def scrubbed(error: Reject) -> Reject:
    code, kind = (scrub(text) if text else text for text in (error.code, error.type))
    wait = {"retry-after": error.retry_after} if isinstance(error, StreamError) and error.retry_after else {}
    return Reject(error.status, scrub(str(error.message)), code=code, type=kind, headers={**wait, **error.headers})


def error_reply(error: Reject, dialect: WireDialect, request: InferenceRequest | None) -> LocalReply:
    headers = Headers({"content-type": "application/json"})
    error = scrubbed(error)
    for name, value in error.headers.items():
        try:
            headers[name] = value
        except (Reject, ValueError):
            continue  # the error itself matters more than a header that cannot be sent
    status, body = dialect.error_answer(error, request) if request else (error.status, dialect.error_body(error))
    return LocalReply(status, headers, dump_json(body), "payload_processor_error")


def error_event(error: Reject, dialect: WireDialect, request: InferenceRequest, ending: FailureEnding | None) -> bytes:
    frame = dialect.error_frame(scrubbed(error), request)
    return frame.raw if ending is None else join(ending.frames(error, frame))


def answer_reply(answer: Answer, request: InferenceRequest, dialect: WireDialect) -> LocalReply:
    body = answer.body
    if isinstance(body, bytes):
        content_type = "application/octet-stream"
    elif isinstance(body, str):
        content_type, body = "text/plain; charset=utf-8", body.encode("utf-8", "replace")
    elif frames := _as_stream(answer, request, dialect):
        form = dialect.stream_form(DEFAULT_LIMITS)
        content_type, body = dialect.stream_type, form.from_events(frames, True) if form else frames
    else:
        content_type, body = "application/json", dump_json(body)
    headers = Headers({"content-type": content_type})
    headers.update(answer.headers)
    return LocalReply(answer.status, headers, body, "payload_processor_answer")


def _as_stream(answer: Answer, request: InferenceRequest, dialect: WireDialect) -> bytes | None:
    try:
        if isinstance(answer.body, dict) and answer.status == 200 and dialect.generates and request.stream:
            return join(dialect.restream(answer.body, include_usage=dialect.wants_usage(request.body)))
    except Reject:
        return None  # the request has no readable body, or the answer is not a model's reply
    return None

"""What can go wrong in a backend's stream."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.jsoncodec import load_json
from payload_processor.api.errors import Reject

EXCERPT_BYTES = 512
MAX_MESSAGE_CHARS = 2000
# For errors that arrive under a 200 and carry no status of their own.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "context_length_exceeded": 400,
    "validation": 400,
    "template_error": 400,
    "tool_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "overloaded": 429,
    "api_error": 500,
    "server_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
}


class Violation(StrEnum):
    LIMIT = "limit"
    INVALID_UTF8 = "invalid_utf8"
    ENDED_INSIDE_EVENT = "ended_inside_event"
    ENDED_BEFORE_COMPLETION = "ended_before_completion"
    NO_MODEL = "no_model"
    PROTOCOL = "protocol"
    PROVIDER = "provider_error"


class Phase(StrEnum):
    FRAMING = "framing"
    NORMALISING = "normalising"
    ACCUMULATING = "accumulating"


class StreamError(Reject):
    """A stream that cannot go on. The excerpt may hold a prompt, so it is no part of the message."""

    def __init__(
        self,
        violation: Violation,
        phase: Phase,
        message: str,
        *,
        status: int = 502,
        type: str | None = None,
        code: str | None = None,
    ) -> None:
        ours = violation is not Violation.PROVIDER
        super().__init__(status, message, type=type, code=code or (f"stream_{violation}" if ours else None))
        self.violation = violation
        self.phase = phase
        self.request_id: str | None = None
        self.retry_after: str | None = None
        self.event_id: str | None = None
        self.excerpt = ""
        self.excerpt_cut = False

    @classmethod
    def protocol(cls, problem: str) -> "StreamError":
        return cls(Violation.PROTOCOL, Phase.NORMALISING, f"The backend's reply is malformed: {problem}.")

    @classmethod
    def limit(cls, phase: Phase, what: str, flag: str, limit: int) -> "StreamError":
        return cls(Violation.LIMIT, phase, f"{what} exceeds --{flag} ({limit}).")

    @classmethod
    def from_provider(cls, body: Any, status: int | None = None) -> "StreamError":
        """Reads an error in any of the usual shapes: `{"error": {...}}`, `{"error": "..."}`, or flat."""
        outer = body if isinstance(body, dict) else {"message": body}
        fields = {**outer, **outer["error"]} if isinstance(outer.get("error"), dict) else outer
        message = _first_text(fields, "message", "error", "detail") or "The backend reported an error."
        kind = _first_text(fields, "error_type", "type", "status")
        code = _first_text(fields, "code")
        statuses = [
            status,
            _STATUS_OF_TYPE.get(code or ""),
            fields.get("code"),
            _STATUS_OF_TYPE.get(kind or ""),
            fields.get("http_status_code"),
        ]
        return cls(
            Violation.PROVIDER,
            Phase.NORMALISING,
            message if len(message) <= MAX_MESSAGE_CHARS else message[:MAX_MESSAGE_CHARS].rpartition(" ")[0],
            status=next((s for s in statuses if type(s) is int and 400 <= s <= 599), 502),
            type=None if kind == "error" else kind,
            code=code,
        )

    def at(self, frame: Frame) -> "StreamError":
        """Records where in the stream this happened, unless that is known already."""
        if not self.excerpt:
            self.event_id = frame.id
            self.excerpt_cut = len(frame.raw) > EXCERPT_BYTES
            self.excerpt = frame.raw[:EXCERPT_BYTES].decode(errors="replace") + "…" * self.excerpt_cut
        return self

    def from_upstream(self, headers: Mapping[str, str]) -> "StreamError":
        """Records what the backend's response headers say about the request."""
        known = {name.lower(): value for name, value in headers.items()}
        self.request_id = self.request_id or known.get("x-request-id") or known.get("request-id")
        self.retry_after = self.retry_after or known.get("retry-after")
        return self


def stray_error(frame: Frame) -> StreamError | None:
    """The error in lines outside the SSE grammar: an `error:` field (llama.cpp), or bare JSON."""
    text = frame.stray.strip()
    if not text.startswith(("error:", "{")):
        return None
    text = text.removeprefix("error:").strip()
    try:
        return StreamError.from_provider(load_json(text))
    except ValueError:
        return None if text.startswith("{") else StreamError.from_provider(text)


def _first_text(fields: dict[str, Any], *names: str) -> str | None:
    return next((fields[name] for name in names if fields.get(name) and isinstance(fields[name], str)), None)

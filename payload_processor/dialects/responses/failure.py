"""How a Responses stream ends when it breaks or is refused."""

import re
from contextlib import suppress

from payload_processor.api.content.events import Started
from payload_processor.api.content.frames import Frame
from payload_processor.api.errors import Reject
from payload_processor.api.limits import Limits
from payload_processor.api.resources.secrets import scrub
from payload_processor.decoding.errors import StreamError, Violation
from payload_processor.decoding.framing import SseDecoder
from payload_processor.dialects.common.named_events import event_of, frame_of
from payload_processor.dialects.responses import shapes
from payload_processor.dialects.responses.shapes import Json

_LAST_NUMBER = re.compile(rb'.*"sequence_number"\s*:\s*(\d{1,15})', re.DOTALL)
_MAX_ID_CHARS = 2048
_OVERFLOW = "context_length_exceeded"  # Codex explains this one in its own words, and does not try again
_WORTH_RETRYING = (408, 409)


class FailedResponse:
    """Serves one stream. SDKs raise at its `error` event, which Codex ignores: that shows `response.failed`."""

    def __init__(self, limits: Limits, *, passed_through: bool) -> None:
        self._limits = limits
        self._passed_through = passed_through
        self._identity: Json | None = None
        self._next_number = 0

    def note(self, sent: bytes) -> None:
        if self._identity is None and b"response." in sent:
            self._identity = self._read_identity(sent)
        if found := _LAST_NUMBER.match(sent):
            self._next_number = int(found[1]) + 1

    def frames(self, error: Reject, error_frame: Frame) -> list[Frame]:
        response = {**shapes.new_response(Started("unknown")), **(self._identity or {})}
        response |= {
            "status": "failed",
            "error": {"code": scrub(self._code(error)), "message": error_frame.json["message"]},
        }
        events = (error_frame.json, {"type": "response.failed", "response": response})
        return [frame_of({**event, "sequence_number": n}) for n, event in enumerate(events, self._next_number)]

    def _read_identity(self, sent: bytes) -> Json:
        with suppress(StreamError):
            for frame in SseDecoder(self._limits).feed(sent):
                if isinstance(response := event_of(frame).get("response"), dict):
                    names = (name for name in ("id", "created_at", "model") if response.get(name))
                    return {name: response[name] for name in names if len(str(response[name])) <= _MAX_ID_CHARS}
        return {}

    def _code(self, error: Reject) -> str:
        """Codex tries again after any code that it does not know, and a refusal would only be repeated."""
        is_backends = isinstance(error, StreamError) and error.violation is Violation.PROVIDER
        if error.code and (error.code == _OVERFLOW or (is_backends and self._passed_through)):
            return error.code
        if error.status == 429:
            return "rate_limit_exceeded"
        return "invalid_prompt" if error.status < 500 and error.status not in _WORTH_RETRYING else "server_error"

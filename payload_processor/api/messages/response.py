"""The backend's response."""

from collections.abc import Callable
from typing import Any

from payload_processor.api.content.billing import Billing
from payload_processor.api.content.dialect import Dialect, Text
from payload_processor.api.content.events import Usage
from payload_processor.api.encoding.jsoncodec import JsonError, dump_json, load_json
from payload_processor.api.errors import Fault, Reject
from payload_processor.api.limits import Limits
from payload_processor.api.messages.body import STARTS_LIKE_JSON, Body, Parsed, is_json_type, media_type_of
from payload_processor.api.messages.headers import Headers
from payload_processor.api.messages.message import HttpMessage

EVENT_STREAM = "text/event-stream"
_OK = frozenset(map(str, range(200, 300)))


class ResponseBody(Body):
    """`model`, `usage` and `billing` are what the backend has said so far, if the body is being read as events."""

    __slots__ = ("_loaded", "billing", "model", "usage")

    def __init__(
        self, headers: Headers, dialect: Dialect, raw: bytes, limits: Limits, hold: Callable[[int], None] | None
    ) -> None:
        super().__init__(headers, dialect, raw, limits, hold)
        self.model = ""
        self.usage: Usage | None = None
        self.billing: Billing | None = None
        self._loaded: tuple[bytes, Any] | None = None

    def loaded(self) -> Any:
        """The bytes as JSON, for those who only read. They share one parsing. Raises JsonError."""
        raw = self.current_bytes()
        if self._loaded is None or self._loaded[0] is not raw:
            self._loaded = raw, load_json(raw)
        return self._loaded[1]

    def replace_bytes(self, raw: bytes) -> None:
        super().replace_bytes(raw)
        self._loaded = None

    def detach(self, headers: Headers) -> None:
        super().detach(headers)
        self._loaded = None

    def _parse(self, raw: bytes) -> Parsed:
        content_type, ok = media_type_of(self._headers), self._headers.get(":status") in _OK
        if content_type == EVENT_STREAM and self._dialect.generates and ok:
            reply, length = self._dialect.open_stream(raw, self._limits.for_whole_reply())
            if raw[length:].strip():  # no hook is shown what follows the end marker, so the client is not either
                self._raw, self._edited = raw[:length], True
            restream = self._dialect.restream
            return reply, dump_json(reply), lambda edited: b"".join(frame.raw for frame in restream(edited))
        if is_json_type(content_type) or STARTS_LIKE_JSON.match(raw):
            try:
                loaded, self._loaded = self._loaded, None  # from now on it may be edited
                value = loaded[1] if loaded and loaded[0] is raw else load_json(raw)
            except JsonError as error:
                if ok and self._dialect.is_known:
                    raise self.read_error(f"invalid JSON: {error}") from None
            else:
                if isinstance(value, dict):
                    return value, dump_json(value), dump_json
        if ok and self._dialect.reply_has_text:
            raise self.read_error("it is not a JSON object")  # or a guard would find nothing to object to
        return {}, b"{}", None

    def check_size(self, size: int) -> None:
        limit = self._limits.max_response_bytes
        if size > limit:
            message = f"The backend's response is larger than --max-response-bytes ({limit})."
            raise Fault(502, message, code="response_too_large")

    def read_error(self, problem: str, status: int = 400) -> Reject:
        return Fault(502, f"The backend's response cannot be read: {problem}.", code="invalid_response")


class InferenceResponse(HttpMessage):
    """A response in the client's dialect. `body` and `raw` are empty unless the response was buffered.

    A buffered model stream shows in `body` as the reply that the client would have got without streaming.
    """

    __slots__ = ()
    _body_type = ResponseBody
    _content: ResponseBody

    @property
    def status(self) -> int:
        return int(self._headers.get(":status", 0))

    @status.setter
    def status(self, value: int) -> None:
        if not 200 <= value <= 599:
            raise ValueError(f"a status must be from 200 to 599, not {value}")
        self.headers[":status"] = str(int(value))

    @property
    def ok(self) -> bool:
        return self._headers.get(":status") in _OK

    @property
    def usage(self) -> Usage | None:
        """The latest token counts that the backend gave, if this response is being read as events."""
        return self._content.usage

    @property
    def model(self) -> str:
        """The model that the backend named, if this response is being read as events."""
        return self._content.model

    @property
    def billing(self) -> Billing | None:
        """What the backend has said of its bill beyond `usage`, if this response is being read as events."""
        return self._content.billing

    def follow_billing(self, billing: Billing) -> None:
        """The first reader of a reply is believed: a translation has no words for most of a provider's bill."""
        self._content.billing = self._content.billing or billing

    def note_usage(self, model: str, usage: Usage | None) -> None:
        """For a translation that has read a whole reply, so that it is not read again only to be counted."""
        self._content.model, self._content.usage = model, usage

    def texts(self) -> list[Text]:
        """Every text that the model wrote in a buffered response, each editable."""
        return self.dialect.reply_texts(self.body) if self.ok else []


def loaded(response: InferenceResponse) -> Any:
    """`load_json(response.raw)`, not to be edited, since whoever reads the reply next gets the same."""
    return response._content.loaded()  # noqa: SLF001

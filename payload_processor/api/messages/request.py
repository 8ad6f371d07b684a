"""The client's request."""

from typing import Any

from payload_processor.api.content.dialect import Asked, Text
from payload_processor.api.encoding.jsoncodec import IllFormed, JsonError, dump_json, load_checked
from payload_processor.api.errors import Reject
from payload_processor.api.messages.body import STARTS_LIKE_JSON, Body, Parsed, is_json_type, media_type_of
from payload_processor.api.messages.mcp import McpCall
from payload_processor.api.messages.message import HttpMessage, look_for_edits, peek, skim

# What `curl -d`, browsers and hand-written clients put on JSON.
_VAGUE_TYPES = ("", "text/plain", "application/x-www-form-urlencoded")
_LONGEST_SETTING = 64
PARTIAL: Any = object()  # a key of a summary that lacks the settings


def is_setting(value: Any) -> bool:
    return len(value) <= _LONGEST_SETTING if type(value) is str else type(value) in (bool, int, float)


class RequestBody(Body):
    """While the body is not parsed, a `summary` may stand in for it: its model, its stream field and its settings."""

    __slots__ = ()
    summary: dict[str, Any] | None = None

    def model(self) -> str:
        if not (field := self._dialect.model_field):
            return self._dialect.model_in(self._headers.get(":path", ""))
        model = (self.parsed or self.summary or self.fields()).get(field)
        return model if isinstance(model, str) else ""

    def stream(self) -> bool:
        if not (field := self._dialect.stream_field):
            return self._dialect.always_streams
        return (self.parsed or self.summary or self.fields()).get(field) in (True, "true")

    def setting(self, name: str) -> Any:
        fields = self.parsed or self.summary
        value = (fields if fields and PARTIAL not in fields else self.fields()).get(name)
        return None if value is None or not is_setting(value) else value

    def _parse(self, raw: bytes) -> Parsed:
        if raw[0] == 0x7B or STARTS_LIKE_JSON.match(raw):
            return self._parse_json(raw)
        content_type = media_type_of(self._headers)
        if is_json_type(content_type):
            return self._parse_json(raw)
        if content_type == "multipart/form-data":
            return self._parse_form(raw)
        return {}, b"{}", None

    def _parse_json(self, raw: bytes, unchecked: Any = None) -> Parsed:
        try:
            value, snapshot = load_checked(raw, self._limits.max_json_depth, unchecked)
        except JsonError as error:
            content_type = media_type_of(self._headers)
            claims_json = is_json_type(content_type) or content_type in _VAGUE_TYPES
            if claims_json or self._dialect.is_known:
                raise Reject(400, f"Invalid JSON in the request body: {error}.", code="invalid_json") from None
            return {}, b"{}", None  # an upload of JSON lines, say
        if isinstance(value, dict):
            self.has_lone_surrogates = type(snapshot) is IllFormed
            keys = "".join(value)
            # Backends written in Go match keys in any case, and keep the last.
            mixed_case = not (keys.isascii() and keys == keys.lower()) and self._dialect.is_known
            if mixed_case and len({key.casefold() for key in value}) < len(value):
                raise Reject(400, "The request body has keys that differ only in case.", code="invalid_json")
            return value, snapshot, dump_json
        if self._dialect.is_known:
            raise Reject(400, "The request body must be a JSON object.", code="invalid_json")
        return {}, b"{}", None

    def _parse_form(self, raw: bytes) -> Parsed:
        from payload_processor.api.encoding.multipart import Form, FormError  # loads the email package

        def encode(fields: dict[str, Any]) -> bytes:
            try:
                return form.encode(fields)
            except FormError as error:
                raise self.read_error(f"invalid multipart form: {error}") from None

        try:
            form = Form(self._headers["content-type"], raw)
            fields = form.fields()
            if isinstance(fields.get("model"), list):
                raise FormError('the field "model" is repeated')
        except FormError as error:
            raise self.read_error(f"invalid multipart form: {error}") from None
        return fields, dump_json(fields), encode

    def check_size(self, size: int) -> None:
        limit = self._limits.max_request_bytes
        if size > limit:
            message = f"The request body is larger than --max-request-bytes ({limit})."
            raise Reject(413, message, code="request_too_large")

    def read_error(self, problem: str, status: int = 400) -> Reject:
        return Reject(status, f"The request body cannot be read: {problem}.", code="invalid_body")


class InferenceRequest(HttpMessage):
    """A request in the client's dialect. The text fields of a multipart form appear in `body`."""

    __slots__ = ()
    _body_type = RequestBody
    _content: RequestBody

    @property
    def method(self) -> str:
        method: str = self._headers.get(":method", "")
        return method

    @property
    def path(self) -> str:
        """The path as sent, without its query. To change it, set the `:path` header."""
        target: str = self._headers.get(":path", "")
        return target.partition("?")[0]

    @property
    def model(self) -> str:
        """The model that the request names, in its body or its path, or "". Assign to it to name another."""
        return self._content.model()

    @model.setter
    def model(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"model must be a string, not {type(name).__name__}")
        if field := self.dialect.model_field:
            skim(self)[field] = name
            if not self._content.was_lent:
                look_for_edits(self)
        else:
            self._headers[":path"] = self.dialect.with_model(self._headers.get(":path", ""), name)

    @property
    def stream(self) -> bool:
        """Whether the client asked for a streamed reply."""
        return self._content.stream()

    def setting(self, name: str) -> Any:
        """A top-level number, boolean or short string, else None. In a response hook it costs far less than `body`."""
        return self._content.setting(name)

    @property
    def mcp(self) -> McpCall | None:
        """What the request asks of an MCP server, or None if it is not for one."""
        return McpCall(self) if self.dialect.mcp_server else None

    @property
    def has_lone_surrogates(self) -> bool:
        """Whether the JSON came with half of a character, such as `\\ud83d`. Such a string cannot be encoded."""
        content = self._content
        return bool(content.parsed or content.fields()) and content.has_lone_surrogates

    @property
    def is_upgrade(self) -> bool:
        """Whether this opens a WebSocket or another tunnel, whose traffic no hook sees."""
        method = self._headers.get(":method")
        return bool(method == "CONNECT" or (method == "GET" and "upgrade" in self._headers))

    def check_keys(self) -> None:
        """Raises `Reject` if a field of the API is in another letter case, which backends written in Go still read.

        Call it before you enforce a rule on a field, or `Max_Tokens` would get round a rule on `max_tokens`.
        """
        self.dialect.check_keys(skim(self))

    def texts(self) -> list[Text]:
        """Every text that the model would read, each editable. See `unreadable` for what is missing."""
        self.check_keys()
        return self.dialect.request_texts(self.body)

    def asked_units(self) -> Asked:
        """The images, characters, seconds or searches that it asks for, in the APIs that are billed so."""
        self.check_keys()
        return self.dialect.asked_units(skim(self), self._files)

    def _files(self) -> list[bytes]:
        from payload_processor.api.encoding.multipart import Form

        is_form = self.content_type == "multipart/form-data" and not STARTS_LIKE_JSON.match(self.raw)
        return Form(self._headers["content-type"], self.raw).files() if is_form and self.raw else [self.raw]

    def last_user_text(self) -> str:
        """The text of the user's last message, or a completion's prompt. Tool results do not count as the user's."""
        return self.dialect.last_user_text(peek(self))

    def add_instructions(self, text: str) -> bool:
        """Adds to the end of the system prompt, or makes one. False if this request has no prompt."""
        return self._can_add(text) and self.dialect.add_instructions(self.body, text)

    def add_context(self, text: str) -> bool:
        """Puts material to draw on ahead of the user's last message, within it. False if there is no prompt."""
        return self._can_add(text) and self.dialect.add_context(self.body, text)

    def _can_add(self, text: str) -> bool:
        if not isinstance(text, str):
            raise TypeError(f"the text to add must be a string, not {type(text).__name__}")
        self.check_keys()  # or a backend might read the client's "System" in place of ours
        return self.has_fields and bool(text.strip())  # Anthropic refuses a blank text block

    @property
    def unreadable(self) -> str | None:
        """Why `texts` may miss something that the model would read, or None if it misses nothing."""
        if self.is_upgrade:
            return "it upgrades the connection"
        if not self.has_fields:
            return "its body is not a JSON object" if self.raw else None
        return self.dialect.unreadable(skim(self))

"""What requests and responses share: headers and a body."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from payload_processor.api.content.dialect import Dialect
from payload_processor.api.encoding.runs import hide_any
from payload_processor.api.limits import DEFAULT_LIMITS, Limits
from payload_processor.api.messages.body import Body, media_type_of
from payload_processor.api.messages.headers import Headers


class HttpMessage:
    """Serves one request."""

    __slots__ = ("_content", "_headers", "dialect")
    _body_type: ClassVar[type[Body]]

    def __init__(
        self,
        headers: Headers,
        dialect: Dialect,
        raw: bytes = b"",
        limits: Limits = DEFAULT_LIMITS,
        hold: Callable[[int], None] | None = None,
    ) -> None:
        self._headers = headers
        self.dialect = dialect
        self._content = self._body_type(headers, dialect, raw, limits, hold)

    @property
    def headers(self) -> Headers:
        return self._headers

    @headers.setter
    def headers(self, value: Mapping[str, str]) -> None:
        replacement = Headers(value.pairs() if isinstance(value, Headers) else value)
        self._headers.clear()
        for name in replacement:
            self._headers[name], *others = replacement.get_all(name)
            for other in others:
                self._headers.add(name, other)

    @property
    def content_type(self) -> str:
        """The media type in lower case, without parameters."""
        return media_type_of(self._headers)

    @property
    def body(self) -> dict[str, Any]:
        """The JSON object, as a dict to edit in place. Empty when the body is absent or is something else."""
        self._content.was_lent = True
        return peek(self)

    @body.setter
    def body(self, value: dict[str, Any]) -> None:
        if not isinstance(value, dict):
            raise TypeError(f"body must be a dict, not {type(value).__name__}; assign bytes to raw")
        self._content.replace_fields(value)

    @property
    def has_fields(self) -> bool:
        """Whether `body` stands for the bytes, so that edits to it take effect."""
        return self._content.has_fields()

    @property
    def raw(self) -> bytes:
        """The body's bytes, inflated, with the edits made so far."""
        return self._content.current_bytes()

    @raw.setter
    def raw(self, value: bytes) -> None:
        if not isinstance(value, bytes):
            raise TypeError(f"raw must be bytes, not {type(value).__name__}")
        self._content.replace_bytes(value)


def peek(message: HttpMessage) -> dict[str, Any]:
    """`message.body`, without a search for edits at every later step. Whoever edits it must call `look_for_edits`."""
    content = message._content  # noqa: SLF001
    fields = content.parsed or content.fields()
    if content.folded_field:
        content.unfold()
    return fields


def skim(message: HttpMessage, is_wanted: Callable[[Any], Any] | None = None) -> dict[str, Any]:
    """`peek` for a reader of settings or tools. Earlier turns may stand in their list as `Run` objects, unparsed.

    No turn for which `is_wanted` is true stays in a run. Runs keep its answers, so it must be a module's own function.
    """
    content = message._content  # noqa: SLF001
    fields = content.parsed or content.fields()
    if is_wanted and content.folded_field:
        turns = fields.get(content.folded_field)
        if type(turns) is list and hide_any(turns, is_wanted):
            content.unfold()
    return fields


def folded_field(message: HttpMessage) -> str:
    """The list in which `skim` may show runs, or ""."""
    return message._content.folded_field  # noqa: SLF001


def is_untouched(message: HttpMessage) -> bool:
    """False if a plugin may have edited the fields, if only by putting equal objects in the place of their own."""
    content = message._content  # noqa: SLF001
    return not (content.was_lent or content.was_searched)


def look_for_edits(message: HttpMessage) -> None:
    """Takes in, once, what the caller has changed in the fields that `peek` or `skim` gave it."""
    message._content.look_for_edits()  # noqa: SLF001


def notes_on(message: HttpMessage) -> dict[Any, Any]:
    """For what plugins work out from the body as it stands. An edit empties it, and so does sending the request."""
    return message._content.notes()  # noqa: SLF001

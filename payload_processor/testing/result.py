"""What the backend and the client of a test each saw."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

from payload_processor.api.attempts import Attempt
from payload_processor.api.content.events import Usage
from payload_processor.api.content.reply import Reply, ToolCall
from payload_processor.api.encoding.compression import CompressionError, Inflater
from payload_processor.api.encoding.jsoncodec import load_json
from payload_processor.api.errors import Reject
from payload_processor.api.limits import DEFAULT_LIMITS
from payload_processor.api.messages.headers import Headers
from payload_processor.api.messages.response import EVENT_STREAM
from payload_processor.api.network.http import HttpCall
from payload_processor.api.state import Outcome
from payload_processor.decoding.accumulator import Accumulator
from payload_processor.decoding.decoder import EventDecoder
from payload_processor.decoding.errors import StreamError
from payload_processor.dialects.common.base import WireDialect, join
from payload_processor.testing.changes import Change, explain
from payload_processor.testing.mcp import error_text, messages_in, result_text


def _json(raw: bytes) -> Any:
    with suppress(ValueError):
        return load_json(raw)
    return None


@dataclass(frozen=True)
class BackendRequest:
    headers: Headers
    raw: bytes

    @property
    def path(self) -> str:
        """With its query."""
        return self.headers[":path"]

    @property
    def body(self) -> Any:
        """The JSON, or None if it is not JSON."""
        return _json(self.raw)


@dataclass(frozen=True)
class Result:
    """`upstream` is None if the request never left. `pieces` are the client's bytes as they were released.

    A group may send several `requests`, one for each of its `attempts`. `upstream` is the last of them.
    """

    upstream: BackendRequest | None
    status: int
    headers: Headers
    pieces: tuple[bytes, ...]
    profile: str | None
    outcome: Outcome
    metadata: dict[str, Any]
    aborted: bool
    changes: tuple[Change, ...] = field(repr=False)
    dialect: WireDialect = field(repr=False)
    attempts: tuple[Attempt, ...] = ()
    requests: tuple[BackendRequest, ...] = field(default=(), repr=False)
    http_calls: tuple[HttpCall, ...] = field(default=(), repr=False)  # what plugins sent with `context.http`

    def explain(self) -> str:
        """What each plugin changed, in order."""
        return explain(self.changes)

    @property
    def raw(self) -> bytes:
        """Inflated, as a client would."""
        raw, encoding = b"".join(self.pieces), self.headers.get("content-encoding", "")
        with suppress(CompressionError):
            return b"".join(Inflater(encoding).feed(raw))
        return raw

    @property
    def body(self) -> Any:
        """The JSON, or None if it is not JSON."""
        return _json(self.raw)

    @property
    def is_stream(self) -> bool:
        content_type = str(self.headers.get("content-type", ""))
        return content_type.startswith(EVENT_STREAM) or (self.status < 300 and content_type == self.dialect.stream_type)

    @property
    def reply(self) -> Reply:
        """What the client can read of the model's reply, streamed or not, up to any error."""
        return self._read[0]

    @property
    def messages(self) -> list[Any]:
        """The JSON-RPC messages that the client of an MCP server got."""
        return messages_in(self.raw, is_stream=self.is_stream)

    @property
    def text(self) -> str:
        """A model's answer, or the text of an MCP tool's result."""
        return result_text(self.messages) if self.dialect.mcp_server else self.reply.text

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return self.reply.tool_calls

    @property
    def usage(self) -> Usage | None:
        return self.reply.usage

    @property
    def error(self) -> str | None:
        """The message of the error that the client got, as a status or as an event. A tool's failure is one."""
        return error_text(self.messages) if self.dialect.mcp_server else self._read[1]

    @cached_property
    def _read(self) -> tuple[Reply, str | None]:
        return read_reply(self.dialect, self.status, self.raw, is_stream=self.is_stream)


def read_reply(dialect: WireDialect, status: int, raw: bytes, *, is_stream: bool) -> tuple[Reply, str | None]:
    """The reply as far as a client can read it, and the message of the error that ends it."""
    accumulator, body = Accumulator(), None if is_stream else _json(raw)
    if status >= 400:
        return accumulator.reply(), StreamError.from_provider(body or raw.decode(errors="replace")).message
    if not dialect.generates or not (is_stream or isinstance(body, dict)):
        return accumulator.reply(), None
    decoder = EventDecoder(dialect.normaliser("unknown", DEFAULT_LIMITS))
    try:
        if is_stream and (form := dialect.stream_form(DEFAULT_LIMITS)):
            raw = b"".join(form.to_events(raw, True))
        for event in chain(decoder.feed(raw if body is None else join(dialect.restream(body))), decoder.end()):
            accumulator.add(event)
    except Reject as error:
        return accumulator.reply(), error.message
    return accumulator.reply(), None

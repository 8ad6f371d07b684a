"""Traffic of the Model Context Protocol, as plugins see it. What a server sends is an `McpMessage`."""

from typing import Any, Protocol

from payload_processor.api.content.dialect import Dialect
from payload_processor.api.messages.message import HttpMessage

# The parameter that names what each method acts on.
NAME_FIELDS = {
    **dict.fromkeys(("tools/call", "prompts/get"), "name"),
    **dict.fromkeys(("resources/read", "resources/subscribe", "resources/unsubscribe"), "uri"),
}


class McpEnvelope:
    """The fields of one JSON-RPC message. Each is read from the body anew, so it shows earlier plugins' edits."""

    __slots__ = ()
    dialect: Dialect

    @property
    def body(self) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def server(self) -> str:
        """The server's name in the config."""
        return self.dialect.mcp_server

    @property
    def method(self) -> str:
        """Such as tools/call. It is "" for an answer, and for a GET or DELETE."""
        method = self.body.get("method")
        return method if isinstance(method, str) else ""

    @property
    def id(self) -> str | int | float | None:
        """None for a notification."""
        value = self.body.get("id")
        return value if type(value) in (str, int, float) else None

    @property
    def params(self) -> dict[str, Any]:
        return object_at(self.body, "params")


class McpCall(McpEnvelope):
    """What a client sends. Until the body has come, only `server` can be read."""

    __slots__ = ("_request", "dialect")

    def __init__(self, request: HttpMessage) -> None:
        self._request, self.dialect = request, request.dialect

    @property
    def body(self) -> dict[str, Any]:
        return self._request.body

    @property
    def name(self) -> str:
        """The name of the tool or prompt, or the URI of the resource. Otherwise ""."""
        name = self.params.get(field) if (field := NAME_FIELDS.get(self.method)) else None
        return name if isinstance(name, str) else ""

    @property
    def arguments(self) -> dict[str, Any]:
        """Of the tool or prompt, to edit in place. A call that has none gives an empty dict, which is not sent."""
        return object_at(self.params, "arguments")


class McpRelay(Protocol):
    """What the translation of a request to an MCP server remembers, so that its body need not be parsed again."""

    id: Any  # None unless the request waits for an answer
    method: str
    has_session: bool  # that the gateway has signed

    def check_client(self) -> None:
        """Raises `Reject` if the request's client would no longer be admitted."""


def object_at(holder: dict[str, Any], key: str) -> dict[str, Any]:
    """The object under a key, or an empty one if something else is there."""
    value = holder.get(key)
    return value if isinstance(value, dict) else {}

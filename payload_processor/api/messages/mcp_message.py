"""One message from an MCP server."""

from typing import Any

from payload_processor.api.content.dialect import Text
from payload_processor.api.encoding.jsoncodec import JsonError, dump_json, load_checked
from payload_processor.api.messages.body import Parsed
from payload_processor.api.messages.mcp import McpEnvelope, object_at
from payload_processor.api.messages.response import InferenceResponse, ResponseBody


class McpMessageBody(ResponseBody):
    """Parsed as strictly as a request: of two equal keys, the client might read the one that no guard saw."""

    def _parse(self, raw: bytes) -> Parsed:
        try:
            value, snapshot = load_checked(raw, self._limits.max_json_depth)
        except JsonError as error:
            raise self.read_error(f"invalid JSON: {error}") from None
        if not isinstance(value, dict):
            raise self.read_error("it is not one JSON-RPC message")
        return value, snapshot, dump_json


class McpMessage(InferenceResponse, McpEnvelope):
    """An answer, a notification or a question, whole, from a JSON reply or from one event of a stream.

    `body` is the JSON-RPC message, to edit in place. `status` and `headers` are those of the response that bore it.
    """

    __slots__ = ()
    _body_type = McpMessageBody

    @property
    def result(self) -> dict[str, Any]:
        """Empty unless this is an answer without an error."""
        return object_at(self.body, "result")

    def texts(self) -> list[Text]:
        """Every text in the message, each editable."""
        return self.dialect.reply_texts(self.body)

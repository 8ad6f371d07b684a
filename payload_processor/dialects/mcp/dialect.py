"""The dialect of one MCP server. No model is involved, so its replies have messages and no events."""

from typing import Any

from payload_processor.api.content.dialect import Text
from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.jsoncodec import load_json
from payload_processor.api.errors import Reject
from payload_processor.api.messages.mcp import McpCall
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.dialects.mcp.envelope import ENVELOPE_FIELDS, client_problem, params_problem
from payload_processor.dialects.mcp.refusals import error_message, keeps_status, refused_call
from payload_processor.dialects.mcp.texts import message_texts
from payload_processor.dialects.other import Other


class Mcp(Other):
    name = "mcp"
    is_known = True
    billable = False
    vendor = "mcp"
    model_field = stream_field = ""
    known_fields = ENVELOPE_FIELDS

    def __init__(self, server: str) -> None:
        super().__init__(f"/mcp/{server}")
        self.mcp_server = server

    @property
    def reply_has_text(self) -> bool:
        return True

    def check_message(self, request: InferenceRequest) -> None:
        """Raises `Reject` unless the body is exactly one message."""
        try:
            problem = client_problem(request.body) if request.has_fields else None
        except Reject as error:
            if error.code != "invalid_json" or (value := _lenient_json(request.raw)) is None:
                raise
            message = "Batches are not supported: send one message in each request."
            raise Reject(400, message if type(value) is list else error.message, code="invalid_message") from None
        if not request.has_fields:
            raise Reject(400, "The request needs a JSON-RPC message as its body.", code="invalid_json")
        if problem:
            raise Reject(400, f"The request is not a valid JSON-RPC message: {problem}.", code="invalid_message")
        if problem := params_problem(request.body):
            raise Reject(400, f"The request's {problem}.", code="invalid_params")

    def _request_texts(self, body: dict[str, Any]) -> list[Text]:
        return message_texts(body, "user")

    def reply_texts(self, body: dict[str, Any]) -> list[Text]:
        return message_texts(body, "tool")

    def unreadable(self, body: dict[str, Any]) -> str | None:
        return None

    def error_body(self, error: Reject) -> dict[str, Any]:
        return error_message(error, None)

    def error_answer(self, error: Reject, request: InferenceRequest) -> tuple[int, dict[str, Any]]:
        id, method = _asked_in(request)
        if id is None or keeps_status(error):
            return error.status, error_message(error, id)
        return 200, refused_call(error, id) if method == "tools/call" else error_message(error, id)

    def error_frame(self, error: Reject, request: InferenceRequest) -> Frame:
        return Frame.of(error_message(error, _asked_in(request)[0]))


def _asked_in(request: InferenceRequest) -> tuple[Any, str]:
    """The id and method of a request that waits for an answer. The id is None if there is none that can be read."""
    try:
        call = McpCall(request)
        return call.id if call.method else None, call.method
    except (Reject, TypeError):  # the second is for a body that has not come
        return None, ""


def _lenient_json(raw: bytes) -> Any:
    try:
        return load_json(raw)
    except ValueError:
        return None

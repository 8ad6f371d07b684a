"""`/v1/messages` and `/v1/messages/count_tokens`."""

import re
from collections.abc import Iterable
from typing import Any

from payload_processor.api.content.dialect import KeepsTool, Text, Writer
from payload_processor.api.content.frames import Frame
from payload_processor.api.errors import Reject
from payload_processor.api.limits import DEFAULT_LIMITS, Limits
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.decoding.normaliser import Normaliser
from payload_processor.dialects.common.base import SERVERS_OUTPUT_LIMITS, Rewriter, WireDialect
from payload_processor.dialects.common.conversation import append_text
from payload_processor.dialects.common.edits import PassThrough
from payload_processor.dialects.common.leftovers import Copies, LeftoverFinder
from payload_processor.dialects.common.named_events import event_of, frame_of
from payload_processor.dialects.common.rounds import Speaker, says_something
from payload_processor.dialects.common.texts import definitions, prose_beside, texts_in
from payload_processor.dialects.messages import assembly, request_fields
from payload_processor.dialects.messages.leftovers import MessagesLeftovers
from payload_processor.dialects.messages.normaliser import MessagesNormaliser
from payload_processor.dialects.messages.offered_tools import keep_tools
from payload_processor.dialects.messages.rewriter import BlockRewriter
from payload_processor.dialects.messages.writer import BlockWriter
from payload_processor.dialects.other import Other

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class _AnthropicApi(WireDialect):
    is_known = True
    vendor = "anthropic"
    known_fields = request_fields.TOP_LEVEL
    _settings = request_fields.SETTINGS
    _conversation = request_fields.CONVERSATION
    _inner_fields = request_fields.INNER
    _containers = request_fields.CONTAINERS
    _messages_field = "messages"
    _server_state_fields = ("container", "mcp_servers")
    _client_tools = re.compile(r"custom|(?:bash|text_editor|computer|memory)_\d+")
    text_fields = ("system", "messages", "output_config", "tools", "output_format", "context_management")
    turns_field = "messages"

    def speaker(self, turn: dict[str, Any]) -> Speaker:
        role: Speaker = turn.get("role")
        is_turn = role in ("user", "assistant") and says_something(turn.get("content"), "id", "tool_use_id")
        return role if is_turn else None

    def keep_tools(self, body: dict[str, Any], keeps: KeepsTool) -> None:
        keep_tools(body, keeps)

    def add_instructions(self, body: dict[str, Any], text: str) -> bool:
        append_text(body, "system", text)
        return True

    def _request_texts(self, body: dict[str, Any]) -> list[Text]:
        texts = [*texts_in(body, "system", "system"), *texts_in(body, "messages", "user")]
        if isinstance(config := body.get("output_config"), dict):
            texts += definitions(config, "format") + prose_beside(config, "format")
        return texts + definitions(body, "tools", "output_format", "context_management")

    def unreadable(self, body: dict[str, Any]) -> str | None:
        return None if isinstance(body.get("messages"), list) else "it has no list of messages"

    def error_body(self, error: Reject) -> dict[str, Any]:
        # Clients switch on the type, so another provider's word must not stand there.
        fallback = _ERROR_TYPES[500 if error.status >= 500 else 400]
        is_specific = error.type in _ERROR_TYPES.values() and error.type != _ERROR_TYPES[400]
        fields = {"type": error.type if is_specific else _ERROR_TYPES.get(error.status, fallback)}
        fields["message"] = error.message
        return {"type": "error", "error": {**fields, "code": error.code} if error.code else fields}

    def error_frame(self, error: Reject, request: InferenceRequest) -> Frame:
        return frame_of(self.error_body(error))


class CountTokens(_AnthropicApi, Other):
    name = "anthropic-count-tokens"
    generates = False
    billable = False


class Messages(_AnthropicApi):
    name = "anthropic-messages"
    operation = "chat"
    output_limit_fields = ("max_tokens",)
    output_limit_overrides = SERVERS_OUTPUT_LIMITS
    end_words = re.compile(rb"message_stop")

    def ends_stream(self, frame: Frame) -> bool:
        return event_of(frame).get("type") == "message_stop"

    def shows_work(self, frame: Frame) -> bool:
        block = event_of(frame).get("content_block")
        return isinstance(block, dict) and block.get("type") != "text"

    def reply_texts(self, body: dict[str, Any]) -> list[Text]:
        return list(texts_in(body, "content", "assistant"))

    def normaliser(self, model: str, limits: Limits) -> Normaliser:
        return MessagesNormaliser(model, limits)

    def rewriter(self, limits: Limits, *, observed: bool, hide_usage: bool, copies: Copies | None = None) -> Rewriter:
        return PassThrough() if observed else BlockRewriter(limits)

    def leftover_finder(self) -> LeftoverFinder:
        return MessagesLeftovers()

    def writer(self, *, include_usage: bool = True, limits: Limits = DEFAULT_LIMITS) -> Writer:
        return BlockWriter(limits)

    def assemble(self, frames: Iterable[Frame]) -> dict[str, Any]:
        return assembly.assemble(frames)

    def assemble_for_hooks(self, frames: Iterable[Frame], limits: Limits) -> dict[str, Any]:
        return assembly.assemble(frames, keep_broken_input=True)

    def restream(self, reply: dict[str, Any], *, include_usage: bool = True) -> list[Frame]:
        return assembly.restream(reply)

"""`/v1/responses` and `/v1/responses/input_tokens`."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from payload_processor.api.content.dialect import KeepsTool, Text, Writer
from payload_processor.api.content.frames import Frame
from payload_processor.api.errors import Reject
from payload_processor.api.limits import DEFAULT_LIMITS, Limits
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.decoding.normaliser import Normaliser
from payload_processor.dialects.common.base import SERVERS_OUTPUT_LIMITS, FailureEnding, Rewriter, WireDialect
from payload_processor.dialects.common.conversation import append_text
from payload_processor.dialects.common.edits import PassThrough
from payload_processor.dialects.common.leftovers import Copies, LeftoverFinder
from payload_processor.dialects.common.named_events import event_of, frame_of
from payload_processor.dialects.common.rounds import Speaker, says_something
from payload_processor.dialects.common.texts import definitions, objects, prose_beside, texts_in
from payload_processor.dialects.other import Other
from payload_processor.dialects.responses import assembly, request_fields, slots
from payload_processor.dialects.responses.failure import FailedResponse
from payload_processor.dialects.responses.leftovers import ResponsesLeftovers
from payload_processor.dialects.responses.normaliser import ResponsesNormaliser
from payload_processor.dialects.responses.offered_tools import keep_tools
from payload_processor.dialects.responses.removed_calls import with_removed_calls
from payload_processor.dialects.responses.rewriter import ItemRewriter
from payload_processor.dialects.responses.writer import ResponsesWriter
from payload_processor.dialects.services.dialects import ServiceWithText


def _drop_logprobs(item: dict[str, Any]) -> None:
    for part in objects(item.get("content")):
        if part.get("logprobs"):
            part["logprobs"] = []


def _tool_definitions(body: dict[str, Any]) -> list[Text]:
    tools = body.get("tools")
    if not isinstance(tools, list):
        return definitions(body, "tools")
    texts = []
    for position, tool in enumerate(tools):
        if isinstance(tool, dict) and tool.get("type") == "mcp":
            # The provider connects with these, and the model never reads them.
            texts += definitions(tool, *(key for key in tool if key not in ("server_url", "authorization", "headers")))
        else:
            texts.append(Text(tools, position, "system", "definition"))
    return texts


class _ResponsesApi(WireDialect):
    known_fields = request_fields.TOP_LEVEL
    _settings = request_fields.SETTINGS
    _conversation = request_fields.CONVERSATION
    _inner_fields = request_fields.INNER
    _containers = request_fields.CONTAINERS
    _messages_field = "input"
    _text_part = "input_text"
    _server_state_fields = ("background", "conversation", "prompt")  # a stored prompt may have tools
    _client_tools = re.compile("function|custom|namespace|local_shell|apply_patch|computer|computer_use_preview")
    text_fields = ("instructions", "input", "previous_input_messages", "prompt", "tools", "text")
    turns_field = "input"

    def _tools(self, body: dict[str, Any]) -> list[dict[str, Any]]:
        return [tool for holder in (body, *objects(body.get("input"))) for tool in objects(holder.get("tools"))]

    def speaker(self, turn: dict[str, Any]) -> Speaker:
        kind, role = turn.get("type") or "message", turn.get("role")
        if kind == "message":
            return role if role in ("user", "assistant") and says_something(turn.get("content")) else None
        if kind in ("function_call", "custom_tool_call"):
            return "assistant"
        if kind in ("function_call_output", "custom_tool_call_output"):
            return "user"
        return "reasoning" if kind == "reasoning" else None

    def keep_tools(self, body: dict[str, Any], keeps: KeepsTool) -> None:
        keep_tools(body, keeps)

    def add_instructions(self, body: dict[str, Any], text: str) -> bool:
        if isinstance(body.get("instructions"), list):
            raise Reject(400, "instructions must be a string.", code="invalid_value")
        append_text(body, "instructions", text)
        return True

    def _request_texts(self, body: dict[str, Any]) -> list[Text]:
        texts = [*texts_in(body, "instructions", "system"), *texts_in(body, "input", "user")]
        texts += texts_in(body, "previous_input_messages", "user")  # vLLM's
        prompt, settings = body.get("prompt"), body.get("text")
        if isinstance(prompt, dict) and isinstance(variables := prompt.get("variables"), dict):
            texts += [text for name in variables for text in texts_in(variables, name, "user")]
        texts += prose_beside(prompt, "variables") + _tool_definitions(body) + prose_beside(settings, "format")
        return texts + (definitions(settings, "format") if isinstance(settings, dict) else [])

    def unreadable(self, body: dict[str, Any]) -> str | None:
        items = body.get("input")
        is_ids = isinstance(items, list) and not {int, bool, list}.isdisjoint(map(type, items))
        return "its input is token ids" if is_ids else None


class InputTokens(_ResponsesApi, Other):
    name = "openai-input-tokens"
    is_known = True
    generates = False
    billable = False


class Compact(_ResponsesApi, ServiceWithText):
    name = "openai-compact"
    operation = "compaction"
    generates = False


class Responses(_ResponsesApi):
    name = "openai-responses"
    operation = "chat"
    output_limit_fields = ("max_output_tokens",)
    output_limit_overrides = SERVERS_OUTPUT_LIMITS
    end_words = re.compile("|".join(map(re.escape, slots.LAST_EVENTS)).encode())

    def ends_stream(self, frame: Frame) -> bool:
        return event_of(frame).get("type") in slots.LAST_EVENTS

    def shows_work(self, frame: Frame) -> bool:
        item = event_of(frame).get("item")
        return isinstance(item, dict) and item.get("type") != "message"

    def unreadable_reply(self, body: dict[str, Any]) -> str | None:
        is_fetched_later = body.get("background") and body.get("stream") not in (True, "true")
        return "it runs in the background" if is_fetched_later else None

    def reply_texts(self, body: dict[str, Any]) -> list[Text]:
        texts = [
            text
            for item in objects(body.get("output"))
            for text in texts_in([item], 0, "assistant", "text", partial(_drop_logprobs, item))
        ]
        return texts + [
            text for name in ("output_text", assembly.STREAMED_ONLY) for text in texts_in(body, name, "assistant")
        ]

    def error_frame(self, error: Reject, request: InferenceRequest) -> Frame:
        # The API's own error event is flat, but the SDK raises only for one that has an `error`.
        body = self.error_body(error)
        return frame_of({**body["error"], "type": "error", **body})

    def failure_ending(self, limits: Limits, *, passed_through: bool) -> FailureEnding:
        return FailedResponse(limits, passed_through=passed_through)

    def normaliser(self, model: str, limits: Limits) -> Normaliser:
        return ResponsesNormaliser(model, limits)

    def rewriter(self, limits: Limits, *, observed: bool, hide_usage: bool, copies: Copies | None = None) -> Rewriter:
        return PassThrough() if observed else ItemRewriter(limits, copies or Copies())

    def leftover_finder(self) -> LeftoverFinder:
        return ResponsesLeftovers()

    def writer(self, *, include_usage: bool = True, limits: Limits = DEFAULT_LIMITS) -> Writer:
        return ResponsesWriter(limits)

    def assemble(self, frames: Iterable[Frame]) -> dict[str, Any]:
        return assembly.assemble(frames)

    def assemble_for_hooks(self, frames: Iterable[Frame], limits: Limits) -> dict[str, Any]:
        return assembly.assemble_for_hooks(frames, limits)

    def with_unstreamed(self, edited: dict[str, Any], reply: dict[str, Any], copies: Copies) -> dict[str, Any]:
        return with_removed_calls(super().with_unstreamed(edited, reply, copies), reply)

    def restream(self, reply: dict[str, Any], *, include_usage: bool = True) -> list[Frame]:
        return assembly.restream(reply)

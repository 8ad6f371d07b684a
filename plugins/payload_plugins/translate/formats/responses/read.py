"""OpenAI's Responses request, read into the neutral form."""

import secrets
from dataclasses import dataclass, field

from payload_plugins.translate.formats.fields import Fields
from payload_plugins.translate.formats.responses.carried import CarryingWriter, ItemCarrier
from payload_plugins.translate.formats.responses.gateway_items import WHOLE_CONVERSATION, not_stored
from payload_plugins.translate.formats.responses.read_items import ItemReader
from payload_plugins.translate.formats.responses.read_tools import Toolbox
from payload_plugins.translate.formats.responses.write import LOGPROBS
from payload_plugins.translate.neutral import ChatRequest, Json, JsonOutput, Reasoning, invalid, untranslatable
from payload_processor.internal import ResponsesWriter
from payload_processor.streaming import Limits

_NEEDS_STORAGE = {
    "previous_response_id": WHOLE_CONVERSATION,
    "conversation": WHOLE_CONVERSATION,
    "background": "Leave it out and wait for the reply, with stream set to true if it may take long.",
    "prompt": "Send the prompt's text in instructions and input.",
}
# Hints that agents send unasked. A reply means the same without them.
_HINTS = ("client_metadata", "prompt_cache_key", "stream_options")
_REASONING_HINTS = ("summary", "generate_summary", "context")
_NO_EFFECT = {"store": False, "service_tier": "auto", "truncation": "disabled", "metadata": {}}
_REPEATED_IN_REPLY = (
    *("max_output_tokens", "metadata", "parallel_tool_calls", "reasoning", "temperature", "text", "tool_choice"),
    "top_p",
)
_SPELLINGS = {
    "max_tokens": "max_output_tokens",
    "output": "text.format",
    "reasoning": "reasoning.effort",
    "logprobs": "top_logprobs",
    "image_detail": "input.content.detail",
    "past_reasoning": "input.reasoning",
}


@dataclass(slots=True, kw_only=True)
class ResponsesRequest(ChatRequest):
    """Also knows what its reply must repeat, and which of the client's tools each function stands for."""

    reply_fields: Json = field(default_factory=dict)
    calls: dict[str, dict[str, str]] = field(default_factory=dict)

    def reply_writer(self, limits: Limits, carrier: ItemCarrier | None, *, is_streamed: bool) -> ResponsesWriter:
        """Three events repeat the tools, which are long. A reply that is not streamed gets them from `whole_reply`."""
        # Not the backend's id: some servers repeat theirs, and LangChain keeps one message for each id.
        fields = {"id": "resp_" + secrets.token_hex(16), **self.reply_fields}
        if not is_streamed:
            fields["tools"] = []
        if carrier:
            return CarryingWriter(limits, fields, self.calls, carrier)
        return ResponsesWriter(limits, fields=fields, calls=self.calls)

    def whole_reply(self, assembled: Json) -> Json:
        return {**assembled, "tools": self.reply_fields["tools"]}


def read_responses(body: Json) -> ResponsesRequest:
    fields, toolbox = Fields(body), Toolbox()
    _refuse_stored_state(fields)
    for name in ("model", *_HINTS):
        fields.any(name)
    toolbox.add(fields.children("tools"))
    items = _read_input(fields, toolbox)
    tools, tool_choice = toolbox.offer(fields)
    text, reasoning = fields.child("text"), fields.child("reasoning")
    text.rest |= items.updated.get("text", {})
    reasoning.rest |= items.updated.get("reasoning", {})
    alternatives, wants_logprobs = fields.integer("top_logprobs"), LOGPROBS in fields.texts("include")
    user, safety_identifier = fields.text("user"), fields.text("safety_identifier")
    request = ResponsesRequest(
        messages=items.finish(),
        tools=tools,
        tool_choice=tool_choice,
        parallel_tool_calls=False if fields.flag("parallel_tool_calls") is False and tools else None,
        output=_output(text.child("format")),
        reasoning=_reasoning(reasoning.text("effort")),
        max_tokens=fields.integer("max_output_tokens"),
        temperature=fields.number("temperature"),
        top_p=fields.number("top_p"),
        top_k=fields.integer("top_k"),
        seed=fields.integer("seed"),
        frequency_penalty=fields.number("frequency_penalty") or None,
        presence_penalty=fields.number("presence_penalty") or None,
        logprobs=(alternatives or 0) if wants_logprobs or alternatives else None,
        user=safety_identifier or user,
        stream=fields.any("stream") in (True, "true"),
        spellings={**_SPELLINGS, "user": "safety_identifier" if safety_identifier else "user"},
        reply_fields=_reply_fields(body, toolbox),
        calls=toolbox.calls(),
    )
    if not tools and body.get("tool_choice") != "none" and (hosted := [*toolbox.hosted.keys() - {"tool_search"}]):
        request.lacks = (
            f'the tool "{min(hosted)[:100]}"; offer a function that does its work, or use a model that has it'
        )
    request.extra = {name: value for name, value in fields.rest.items() if value != _NO_EFFECT.get(name)}
    unread = [text.path(name) for name in text.rest if name != "verbosity"]
    unread += [reasoning.path(name) for name in reasoning.rest if name not in _REASONING_HINTS]
    request.reach += (toolbox.changes, items.updated)
    for name in (*toolbox.unread, *items.unread, *unread):
        request.drop(name)
    return request


def _refuse_stored_state(fields: Fields) -> None:
    for name, advice in _NEEDS_STORAGE.items():
        if fields.any(name):
            raise not_stored(name, advice)


def _read_input(fields: Fields, toolbox: Toolbox) -> ItemReader:
    items = ItemReader(toolbox, fields.text("instructions"))
    if isinstance(fields.rest.get("input"), str):
        fields.rest["input"] = [{"role": "user", "content": fields.rest["input"]}]
    if not isinstance(fields.rest.get("input", []), list):
        raise invalid("input must be a string or a list.")
    for index, item in enumerate(fields.items("input")):
        items.read(Fields(item, "input", fields, index))
    if "input.item_reference" in items.unread and all(message.role == "system" for message in items.messages):
        raise not_stored("item_reference")
    if not items.messages:
        raise invalid("input must hold at least one message.")
    return items


def _output(format: Fields) -> JsonOutput | None:
    kind = format.text("type") or "text"
    if kind == "json_schema":
        if (schema := format.json("schema")) is None:
            raise invalid(f"{format.path('schema')} is required.")
        name, description = format.text("name") or "response", format.text("description") or ""
        return JsonOutput(schema, name, description, format.flag("strict"))
    if kind not in ("text", "json_object"):
        raise untranslatable(f'a text.format of the type "{kind[:100]}"')
    return JsonOutput() if kind == "json_object" else None


def _reasoning(effort: str | None) -> Reasoning | None:
    if effort == "none":
        return Reasoning(enabled=False)
    return Reasoning(effort=effort) if effort else None


def _reply_fields(body: Json, toolbox: Toolbox) -> Json:
    """LangChain parses structured output only if the reply repeats `text`."""
    tools = [tool for tool in body.get("tools") or () if tool["type"] not in toolbox.hosted]
    repeated = {name: body[name] for name in _REPEATED_IN_REPLY if body.get(name) is not None}
    return {**repeated, "tools": tools, "store": False}

"""The input items of a Responses request, read into neutral messages."""

import mimetypes
from typing import Literal

from payload_plugins.translate.formats.chat.read_messages import media_at
from payload_plugins.translate.formats.custom_tools import custom_arguments
from payload_plugins.translate.formats.fields import Fields
from payload_plugins.translate.formats.records import as_record
from payload_plugins.translate.formats.responses.gateway_items import (
    agent_heading,
    plain_text_in,
    refuse_unless_reasoning,
)
from payload_plugins.translate.formats.responses.read_tools import Toolbox
from payload_plugins.translate.models.signatures import OPENAI, tagged
from payload_plugins.translate.neutral import (
    Json,
    MediaPart,
    Message,
    Part,
    ReasoningPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
    invalid,
    text_of,
    untranslatable,
)
from payload_processor import dump_json
from payload_processor.internal import unpack_reasoning
from payload_processor.streaming import unpack_call_id

_Role = Literal["system", "user", "assistant"]
_ROLES: dict[str, _Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_CALLS = ("function_call", "custom_tool_call", "tool_search_call")
_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
# The items of other tools that the client, not the provider, has written.
_CLIENTS = ("_call_output", "_response", "_reminder", "_deadline")
# What a reply's items carry along when they are sent back.
_ECHOED = ("id", "status", "phase", "annotations", "logprobs", "parsed", "parsed_arguments", "created_by", "caller")


class ItemReader:
    """Serves one request. `unread` names the items, and the fields inside items, that have no neutral form."""

    def __init__(self, toolbox: Toolbox, instructions: str | None) -> None:
        self.messages = [Message("system", [TextPart(instructions)])] if instructions else []
        self.unread: dict[str, None] = {}
        self.updated: dict[str, Json] = {}  # `text` and `reasoning`, as later items have changed them
        self._toolbox = toolbox

    def read(self, item: Fields) -> None:
        kind = item.text("type") or ("item_reference" if item.rest.keys() == {"id"} else "message")
        if kind == "message":
            self._message(item)
        elif kind in _CALLS and (kind != "tool_search_call" or item.text("execution") == "client"):
            self._add("assistant", [self._call(item, kind)])
        elif kind in _RESULTS and (kind != "tool_search_output" or item.text("execution") == "client"):
            self._add("user", [self._result(item, kind)])
        elif kind == "reasoning":
            self._add("assistant", self._reasoning(item))
        elif kind == "additional_tools":
            item.any("role")
            self._toolbox.add(item.children("tools"))
        elif kind.startswith("tool_search") and item.text("execution") != "client":
            self._toolbox.add(item.children("tools"))  # the provider searched, and what it found stays on offer
            self._leave_out(item, kind)
        elif kind == "compaction":
            raise untranslatable("a compaction item, which only its maker can read; send the conversation's items")
        elif kind == "compaction_trigger":
            raise untranslatable("a compaction_trigger; ask the model for a summary in a message")
        elif kind == "item_reference":
            refuse_unless_reasoning(item.any("id"))
            self._leave_out(item, kind)
        elif kind == "agent_message":
            self._agent_message(item)
        elif kind == "configuration_update":
            self._update(item)
        else:
            self._record(item, kind)
        if item.rest:
            self._note_rest(item)

    def finish(self) -> list[Message]:
        """Chat templates take one system message, at the start, and many take its content only as a string."""
        messages = self.messages
        count = next((at for at, message in enumerate(messages) if message.role != "system"), len(messages))
        if parts := [part for message in messages[:count] for part in message.parts]:
            cache = next((part.cache for part in reversed(parts) if part.cache), None)
            messages[:count] = [Message("system", [TextPart(text_of(parts, "\n\n"), cache=cache)])]
        return messages

    def _add(self, role: _Role, parts: list[Part]) -> None:
        """One turn of the model is spread over several items."""
        messages = self.messages
        if role == "assistant" and messages and messages[-1].role == role:
            messages[-1].parts += parts
        elif parts or role != "assistant":
            messages.append(Message(role, parts))

    def _leave_out(self, item: Fields, kind: str) -> None:
        item.rest.clear()
        self.unread[f"input.{kind}"] = None

    def _agent_message(self, item: Fields) -> None:
        self._add("user", [TextPart(agent_heading(item.rest)), *self._content(item, "content")])
        item.rest.clear()

    def _update(self, item: Fields) -> None:
        self._toolbox.update(item.child("tools"))
        for name in ("text", "reasoning"):
            self.updated.setdefault(name, {}).update(item.child(name).rest)

    def _record(self, item: Fields, kind: str) -> None:
        """Only a user's turn can hold an image."""
        images: list[Part] = []
        if kind == "computer_call_output":
            images.append(_image(item.child("output")))
        elif kind == "image_generation_call" and (data := item.text("result")):
            images.append(MediaPart("image", f"image/{item.text('output_format') or 'png'}", data))
        self._add("user" if images or kind.endswith(_CLIENTS) else "assistant", [as_record(kind, item.rest), *images])
        self._leave_out(item, kind)

    def _note_rest(self, fields: Fields) -> None:
        for name, value in fields.rest.items():
            if value and name not in _ECHOED:
                self.unread[fields.general_path(name)] = None

    def _message(self, item: Fields) -> None:
        role = _ROLES.get(item.required_text("role"))
        if role is None:
            raise invalid(f"{item.path('role')} must be user, assistant, system or developer.")
        if "content" not in item.rest and role != "assistant":
            raise invalid(f"{item.path('content')} is required.")
        content = self._content(item, "content")
        if role == "system" and any(isinstance(part, MediaPart) for part in content):
            raise untranslatable("images or files in a system or developer message")
        self._add(role, [*content])

    def _content(self, item: Fields, name: str) -> list[TextPart | MediaPart]:
        if type(item.rest.get(name)) is str:
            return [TextPart(item.rest.pop(name))]
        return [self._part(part) for part in item.children(name)]

    def _part(self, fields: Fields) -> TextPart | MediaPart:
        kind = fields.required_text("type")
        part: TextPart | MediaPart
        if kind in ("input_text", "output_text", "text"):
            part = TextPart(fields.required_text("text"))
        elif kind == "encrypted_content":
            if (text := plain_text_in({"type": kind, kind: fields.required_text(kind)})) is None:
                raise untranslatable("a message that OpenAI has encrypted; use one provider for all agents of a task")
            part = TextPart(text)
        elif kind == "refusal":
            part = TextPart(fields.required_text("refusal"))
        elif kind in ("input_image", "input_file"):
            part = _image(fields) if kind == "input_image" else _file(fields)
        elif kind == "input_audio":
            audio = fields.child(kind)
            part = MediaPart("audio", f"audio/{audio.required_text('format')}", audio.required_text("data"))
        else:
            raise untranslatable(f'content of the type "{kind[:100]}"')
        if fields.rest:
            part.cache = fields.json("cache_control")
            self._note_rest(fields)
        return part

    def _reasoning(self, item: Fields) -> list[Part]:
        summary, content = (
            "\n\n".join(part.required_text("text") for part in item.children(name)) for name in ("summary", "content")
        )
        text, encrypted = content or summary, item.text("encrypted_content")
        if not encrypted:
            return [ReasoningPart(text)] if text else []
        if ours := unpack_reasoning(encrypted, text):
            return [ReasoningPart(*ours)]
        return [ReasoningPart(text, tagged(OPENAI, encrypted), redacted=not text)]

    def _call(self, item: Fields, kind: str) -> ToolCallPart:
        call_id, signature = unpack_call_id(item.required_text("call_id"))
        arguments = custom_arguments(item) if kind == "custom_tool_call" else item.any("arguments")
        source = arguments if isinstance(arguments, str) else dump_json(arguments or {}).decode()
        return ToolCallPart(call_id, self._toolbox.name_of(item, kind), source or "{}", signature)

    def _result(self, item: Fields, kind: str) -> ToolResultPart:
        call_id, _ = unpack_call_id(item.required_text("call_id"))
        if kind == "tool_search_output":
            found = self._toolbox.add(item.children("tools"))
            text = f"You can now call these tools: {', '.join(found)}" if found else "No tools were found."
            return ToolResultPart(call_id, [TextPart(text)])
        result = ToolResultPart(call_id, self._content(item, "output"))
        if item.rest:
            item.any("namespace")
            result.name = item.text("name") or ""
        return result


def _image(fields: Fields) -> MediaPart:
    if "image_url" not in fields.rest and "file_id" in fields.rest:
        raise untranslatable("a file_id; send the image as image_url")
    part, detail = media_at("image", fields.required_text("image_url")), fields.text("detail")
    part.detail = {"auto": None, "original": "high"}.get(detail or "auto", detail)  # chat has no "original"
    return part


def _file(fields: Fields) -> MediaPart:
    name, data, url = fields.text("filename") or "", fields.text("file_data"), fields.text("file_url")
    if fields.rest.get("detail") == "auto":
        fields.any("detail")
    if data and ":" not in data[:8]:
        part = MediaPart("document", mimetypes.guess_type(name)[0] or "application/pdf", data)
    elif source := data or url:
        part = media_at("document", source)
    elif "file_id" in fields.rest:
        raise untranslatable("a file_id; send the file as file_data")
    else:
        raise invalid(f"{fields.at} needs file_data or file_url.")
    part.name = name
    return part

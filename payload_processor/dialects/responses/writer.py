"""Neutral events, written as a Responses stream: one item at a time, with every event that OpenAI sends."""

import time
from collections.abc import Mapping
from typing import Any

from payload_processor.api.content.events import Completed, Delta, Signature, Started, TextDelta, ToolCallDelta
from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.jsoncodec import load_json
from payload_processor.api.limits import DEFAULT_LIMITS, Limits
from payload_processor.decoding.citations import Citation
from payload_processor.decoding.delta_frame import DeltaFrame
from payload_processor.decoding.errors import StreamError
from payload_processor.dialects.common.carried import pack_reasoning
from payload_processor.dialects.common.named_events import frame_of
from payload_processor.dialects.common.serial import SerialWriter
from payload_processor.dialects.responses import shapes, slots
from payload_processor.dialects.responses.custom_input import CustomInput
from payload_processor.dialects.responses.shapes import Json

_LOGPROB_BYTES = 200  # what keeping one token's log probability costs


class ResponsesWriter(SerialWriter):
    """Serves one reply. `fields` are added to its response object, which repeats much of the request.

    `calls` has, under the name by which the model calls a tool, the fields of the item that the client expects:
    `type`, `name`, `namespace`. A `custom_tool_call` takes its text from the argument `input`.
    """

    _call_id_prefix = "call_"

    def __init__(
        self,
        limits: Limits = DEFAULT_LIMITS,
        *,
        fields: Mapping[str, Any] | None = None,
        calls: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        super().__init__(limits)
        self._fields, self._call_fields = fields or {}, calls or {}
        self._response: Json = {}
        self._number = 0
        self._output: list[Json] = []
        self._item: Json = {}  # the open one
        self._text = bytearray()
        self._earlier_text_length = 0  # of the messages that have ended
        self._logprobs: list[Json] = []
        self._delta_event: Json = {}
        self._custom: CustomInput | None = None

    def _start(self, start: Started) -> None:
        self._response = {**shapes.new_response(start), **self._fields}
        for name in ("response.created", "response.in_progress"):
            self._send({"type": name, "response": self._response})

    def _begin_block(self, first: Delta | Signature) -> None:
        if isinstance(first, TextDelta) and self._item.get("type") == "message":
            return  # SDKs parse each text on its own, so structured output must stay in one piece
        self._end_item("completed")
        self._budget.add(items=not isinstance(first, ToolCallDelta))
        self._item = item = self._new_item(first)
        self._custom = CustomInput() if item["type"] == "custom_tool_call" else None
        if item["type"] == "tool_search_call":
            return  # its arguments are an object, which no event can give in part
        self._send_item_events(".added")
        for slot in slots.item_slots(item):
            self._delta_event = shapes.text_event(".delta", slot, item, len(self._output))

    def _new_item(self, first: Delta | Signature) -> Json:
        if isinstance(first, Signature):
            return {"id": shapes.new_item_id("reasoning"), "type": "reasoning", "summary": []}
        item = shapes.new_item(first)
        if isinstance(first, ToolCallDelta) and (fields := self._call_fields.get(first.name)):
            item |= {"id": shapes.new_item_id(fields["type"]), **fields}
            if item["type"] == "custom_tool_call":
                item["input"] = item.pop("arguments")
            elif item["type"] == "tool_search_call":
                del item["name"]
        return item

    def _extend_block(self, event: Delta | Signature) -> None:
        if isinstance(event, Signature):
            self._budget.add(len(event.value))
            self._item["encrypted_content"] = pack_reasoning(event.value, redacted=event.redacted)
        elif self._custom:
            self._budget.add(len(event.text))
            self._add_text(self._custom.add(event.text))
        else:
            self._add_text(event.text, event.logprobs if isinstance(event, TextDelta) else None)

    def _add_text(self, text: str, logprobs: Any = None) -> None:
        if self._model and text and not logprobs:
            self._frames.append(self._continued(self._model, text))
            return
        self._keep(text)
        if not (text and self._delta_event):
            return
        event = {**self._delta_event, "delta": text}
        if logprobs:
            entries = event["logprobs"] = _logprobs(logprobs)
            self._budget.add(_LOGPROB_BYTES * sum(1 + len(entry["top_logprobs"]) for entry in entries))
            self._logprobs += entries
        self._send(event)
        if not (logprobs or self._custom):
            self._model = DeltaFrame.cut(self._frames[-1], "delta", is_ours=True)
            self._frames[-1] = self._model or self._frames[-1]

    def _continued(self, model: DeltaFrame, text: str) -> Frame:
        self._keep(text)
        self._number += 1
        return model.with_text(text, self._number - 1)

    def _keep(self, text: str) -> None:
        data = text.encode("utf-8", "surrogatepass")
        self._budget.add(len(data))
        self._text += data

    def _cite(self, citation: Citation) -> None:
        if not citation.url:
            return
        self._budget.add(citation.size)
        annotation = {"type": "url_citation", **citation.as_url_citation(self._earlier_text_length)}
        annotations = self._item["content"][0]["annotations"]
        place = {"item_id": self._item["id"], "output_index": len(self._output), "content_index": 0}
        added = {**place, "annotation_index": len(annotations), "annotation": annotation}
        self._send({"type": "response.output_text.annotation.added", **added})
        annotations.append(annotation)

    def _end_block(self) -> None:
        """The item stays open until the next begins or the reply ends: only then is it known to be complete."""

    def _extend_ended_call(self, delta: Delta) -> None:
        raise StreamError.protocol("a tool call's arguments go on after their end")

    def _end_item(self, status: str) -> None:
        item = self._item
        if not item:
            return
        if self._custom:
            self._add_text(self._custom.end())
        text = self._text.decode("utf-8", "surrogatepass")
        for slot in slots.item_slots(item):
            slot.holder[slot.name] = text
        if item["type"] == "message":
            item["content"][0]["logprobs"] = self._logprobs
            self._earlier_text_length += len(text)
        elif item["type"] == "reasoning":  # Vercel's SDK sends back only reasoning that has this field
            item.setdefault("encrypted_content", pack_reasoning(""))
        elif item["type"] == "tool_search_call":
            item["arguments"] = {}
            self._send_item_events(".added")
            item["arguments"] = _search_arguments(text)
        if "status" in item:
            item["status"] = status
        self._send_item_events(".done")
        self._output.append(item)
        self._item, self._text, self._logprobs, self._delta_event = {}, bytearray(), [], {}
        self._model = None

    def _complete(self, end: Completed) -> None:
        ending = shapes.ending(end)
        self._end_item(ending["status"])
        response = {**self._response, **ending, "output": self._output, "usage": shapes.usage_body(end.usage)}
        if ending["status"] == "completed":
            response["completed_at"] = int(time.time())
        self._send(shapes.last_event(response))

    def _send_item_events(self, suffix: str) -> None:
        for event in shapes.item_events(self._item, len(self._output)):
            if event["type"].endswith(suffix):
                self._send(event)

    def _send(self, event: Json) -> None:
        event["sequence_number"] = self._number
        self._number += 1
        self._frames.append(frame_of(event))


def _search_arguments(source: str) -> Json:
    """The client answers arguments that it cannot use with an error, which the model then reads."""
    try:
        value = load_json(source)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _logprobs(given: Any) -> list[Json]:
    """From chat's form. This API insists on `bytes` and `top_logprobs`, which chat may leave out."""
    try:
        return [
            {**_token(entry), "top_logprobs": [_token(other) for other in entry.get("top_logprobs") or ()]}
            for entry in given.get("content") or ()
        ]
    except (AttributeError, LookupError, TypeError):
        raise StreamError.protocol("its log probabilities have the wrong shape") from None


def _token(entry: Json) -> Json:
    data = entry.get("bytes") or list(entry["token"].encode("utf-8", "replace"))
    return {"token": entry["token"], "logprob": entry["logprob"], "bytes": data}

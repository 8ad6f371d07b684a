"""Normalisers for OpenAI's chat and text completions, and for the many servers that imitate them."""

from abc import abstractmethod
from typing import Any

from payload_processor.api.content.events import Delta
from payload_processor.api.content.frames import Frame
from payload_processor.decoding.errors import StreamError, stray_error
from payload_processor.decoding.framing import is_done
from payload_processor.decoding.normaliser import Normaliser
from payload_processor.dialects.common.usage import bill_usage, read_usage, usage_elsewhere

# The parts of a chat choice that have no index of their own.
REFUSAL_PART = 1
LEGACY_FUNCTION_PART = -1
# Providers' words for a reply that was cut short, in lower case.
_CUT_SHORT = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_length"), "length"),
    "model_context_window_exceeded": "length",
    **dict.fromkeys(("content_filter", "safety", "sensitive", "recitation", "prohibited_content"), "content_filter"),
}


class _ChoicesNormaliser(Normaliser):
    _last_choice = 0
    _ended_in_text = False  # the first finish reason came with text, and is the only one

    def on_frame(self, frame: Frame) -> None:
        if frame.stray and (error := stray_error(frame)):
            raise error
        payload = frame.payload
        if not payload:
            return
        if payload[0] != 0x7B and is_done(frame):
            self.complete()
        elif frame.event is None or frame.event == "message":
            self.on_chunk(frame.json)
        else:
            self._on_named_event(frame)

    def _on_named_event(self, frame: Frame) -> None:
        try:
            body = frame.json
        except ValueError:
            body = frame.data
        if frame.event == "error":
            raise StreamError.from_provider(body)
        if isinstance(body, dict):
            self.on_chunk(body)  # the SDK reads these whatever their name
        else:
            self.opaque()

    def on_reply(self, body: Any) -> None:
        if not body.get("error") and "choices" not in body:
            raise StreamError.from_provider(body) if "message" in body else StreamError.protocol("no choices")
        # Perplexity sends an empty delta beside the message.
        choices = [
            {**choice, "delta": None} if choice.get("message") else choice for choice in body.get("choices") or ()
        ]
        self.on_chunk({**body, "choices": choices})

    def on_chunk(self, chunk: dict[str, Any]) -> None:
        choices = chunk.get("choices")
        if chunk.get("error") or (not choices and chunk.get("object") == "error"):
            raise StreamError.from_provider(chunk)
        if usage := chunk.get("usage"):
            self.usage = read_usage(usage)
            bill_usage(self.billing, usage)
            self.billing.served_at("service_tier", chunk.get("service_tier"))
        if choices:
            if not self.started:
                self.billing.served_at("service_tier", chunk.get("service_tier"))
                self.start(chunk.get("model"), chunk.get("id"))
            for choice in choices:
                index = choice.get("index") or 0
                if index:
                    self._last_choice = max(self._last_choice, index)
                self.on_choice(choice, index)
                if reason := choice.get("finish_reason"):
                    self.finish(self._ending(reason, choice.get("native_finish_reason"), index), index, reason)
                    self._find_usage(chunk)
        elif not usage:
            self._find_usage(chunk)
            self.opaque()

    def _ending(self, reason: str, native: Any, choice: int) -> str:
        """OpenRouter says tool_calls of a call that was cut short. A repeated reason does not undo that either."""
        ours = self.finish_reason(reason)
        words = (native, reason, self._finish_reasons.get(choice))
        return next((cut for word in words if word and (cut := _CUT_SHORT.get(str(word).lower()))), ours)

    def _may_go_on(self, choice: int, was_finished: bool) -> bool:
        """Some servers put a finish reason on every chunk (su-kaka/gcli2api#403). Guards must still see one text.

        Beside other choices the first reason is believed, or what hooks hold back would wait for the slowest choice.
        """
        if self._frame is None or not any(isinstance(event, Delta) for event in self._events):
            return False
        is_alone = self._finish_reasons.keys() == {0} and not any(other for _, _, other in self._open)
        self._ended_in_text = is_alone and not was_finished
        return was_finished or is_alone

    def _find_usage(self, chunk: dict[str, Any]) -> None:
        if not (self.usage and self.usage.total_tokens):
            self.usage = usage_elsewhere(chunk) or self.usage

    def on_end(self) -> None:
        """Many servers send no [DONE]. The body's end will do if the last word of every choice was its reason."""
        if len(self._finish_reasons) > self._last_choice and (self._ended_in_text or not self._open):
            self.complete()

    def finish_reason(self, reason: str) -> str:
        """The provider's reason in OpenAI's words. Override to map it, or to raise for one that is an error."""
        return reason

    def is_end_marker(self, frame: Frame) -> bool:
        return is_done(frame) or stray_error(frame) is not None

    @abstractmethod
    def on_choice(self, choice: dict[str, Any], index: int) -> None: ...


def _only_choice(frame: Frame) -> dict[str, Any]:
    """The one choice of a chunk without usage, a finish or copies of its text. Else an empty one."""
    match frame.json:
        case {"choices": [dict(choice)]} as chunk if not (chunk.get("usage") or choice.get("finish_reason")):
            return {} if choice.get("logprobs") or "message" in choice else choice
    return {}


def _said(fields: Any, *labels: str) -> list[tuple[str, Any]]:
    """The fields that are not empty."""
    return [pair for pair in fields.items() if pair[1] and pair[0] not in labels] if type(fields) is dict else []


class CompletionsNormaliser(_ChoicesNormaliser):
    def delta_field(self, frame: Frame, delta: Delta) -> str | None:
        return "text" if _only_choice(frame) else None

    def on_choice(self, choice: dict[str, Any], index: int) -> None:
        self.text(choice.get("text"), 0, index, choice.get("logprobs"))


class ChatNormaliser(_ChoicesNormaliser):
    _unindexed: tuple[int, Any] = (-1, None)  # the part and id of the last call that came without an index

    def delta_field(self, frame: Frame, delta: Delta) -> str | None:
        match _said(_only_choice(frame).get("delta"), "role"):
            case [(("content" | "reasoning_content" | "reasoning") as name, str())]:
                return name
            case [("tool_calls", [{"index": int(), "function": function} as call])]:
                if len(_said(call, "index", "type")) == 1 and [name for name, _ in _said(function)] == ["arguments"]:
                    return "arguments"
        return None

    def on_choice(self, choice: dict[str, Any], index: int) -> None:
        delta = choice.get("delta") or choice.get("message")
        if not delta:
            return
        content = delta.get("content")
        if len(delta) > 1 or content is None:
            self.reasoning(delta.get("reasoning_content") or delta.get("reasoning"), 0, index)
        if type(content) is list:
            self._on_content_list(content, index)
        else:
            self.text(content, 0, index, choice.get("logprobs"))
        if len(delta) > 1 or content is None:
            self.text(delta.get("refusal"), REFUSAL_PART, index)
            for call in delta.get("tool_calls") or ():
                self.on_call(call, index)
            if legacy := delta.get("function_call"):
                self.tool_call(legacy.get("arguments"), LEGACY_FUNCTION_PART, index, name=legacy.get("name"))

    def _on_content_list(self, content: list[Any], index: int) -> None:
        for item in content:
            thinking = item.get("thinking") or ()
            for thought in [{"text": thinking}] if isinstance(thinking, str) else thinking:
                self.reasoning(thought.get("text"), 0, index)
            self.text(item.get("text"), 0, index)

    def on_call(self, call: dict[str, Any], index: int) -> None:
        function = call.get("function") or call.get("custom") or {}
        id, name = call.get("id"), function.get("name")
        part = call.get("index")
        if part is None:
            part, last_id = self._unindexed
            if part < 0 or name or (id and id != last_id):
                part += 1
                self._unindexed = (part, id)
        self.tool_call(function.get("arguments", function.get("input")), part, index, id=id, name=name)

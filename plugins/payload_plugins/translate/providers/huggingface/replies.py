"""Replies and errors. These clean-ups are safe for every server behind the router."""

import math
import re
from typing import Any, TypeVar

from payload_plugins.translate import CompletionsRequest, GenerationRequest, Json
from payload_plugins.translate.providers.compatible import FINISH_REASONS, CompatibleChat
from payload_plugins.translate.replies.stops import StopCutter
from payload_processor import Delta, Headers, Reject
from payload_processor.streaming import Frame, Limits, Normaliser, SseDecoder, StreamError, Usage

_Error = TypeVar("_Error", bound=Reject)
_NO_USAGE = Usage()
# TGI's chat streams call every failure 422, so only the start of the message tells them apart.
_STATUS_OF_MESSAGE = {"Model is overloaded": 429, "Request failed during generation": 502, "Incomplete generation": 502}
# An ordinary token as TGI's `StreamResponse` is serialised. Its numbers change with every token.
_WHOLE = rb"(?:0|[1-9]\d{0,9}+)"
_PLAIN_TOKEN = re.compile(
    rb'data: ?\{"index":%b,"token":\{"id":%b,("text":"[^"\\]*+(?:\\.[^"\\]*+)*+"),'
    rb'"logprob":-?+%b(?:\.\d++)?+(?:e-\d++)?+,"special":false\},'
    rb'"generated_text":null,"details":null\}\n\n' % (_WHOLE, _WHOLE, _WHOLE)
)


def with_meaning(error: _Error, body: Any) -> _Error:
    """Gives an error the status that makes OpenAI's and Anthropic's SDKs do the right thing."""
    if error.status == 422:
        error.status = next((s for start, s in _STATUS_OF_MESSAGE.items() if error.message.startswith(start)), 400)
    elif error.status == 424:
        error.status = 502
    wait = body.get("estimated_time") if isinstance(body, dict) else None
    if isinstance(wait, int | float) and 0 <= wait < 1e6:
        error.status, error.headers = 503, {"retry-after": str(math.ceil(wait))}
    if error.type and not error.type.endswith("_error"):  # TGI's own word, such as "validation"
        error.type, error.code = None, error.code or error.type
    return error


def header_count(headers: Headers, name: str) -> int | None:
    value = headers.get(name, "")
    return int(value) if value.isascii() and value.isdigit() and len(value) < 16 else None


def _raise_if_error(body: Any, expected: str) -> None:
    if body.get("error") or (expected not in body and body.get("message")):
        raise with_meaning(StreamError.from_provider(body), body)


class _WithoutStops(Normaliser):
    """Takes the client's stop strings out of the text."""

    def __init__(self, request: GenerationRequest, limits: Limits) -> None:
        super().__init__(request.model, limits)
        self._stops = request.stop
        self._cutters: dict[int, StopCutter] = {}
        self._held_logprobs: dict[int, Json] = {}

    def text(self, text: Any, part: int = 0, choice: int = 0, logprobs: Any = None) -> None:
        if not (self._stops and text and part == 0):
            Normaliser.text(self, text, part, choice, logprobs)
            return
        if choice not in self._cutters:
            self.count_item()
            self._cutters[choice] = StopCutter(self._stops)
        cutter = self._cutters[choice]
        if logprobs and cutter.matched is None:
            held = self._held_logprobs.setdefault(choice, {})
            for name, values in logprobs.items():
                held[name] = [*(held.get(name) or ()), *values] if values else held.get(name)
        self._release(cutter.feed(text), choice)

    def _release(self, text: str, choice: int) -> None:
        if text:
            super().text(text, 0, choice, self._held_logprobs.pop(choice, None))

    def finish(self, reason: str, choice: int = 0, provider_reason: str | None = None) -> None:
        if cutter := self._cutters.get(choice):
            self._release(cutter.flush(), choice)
            if cutter.matched is not None and reason in ("stop", "length"):
                reason, self.stop_sequence = "stop", cutter.matched
        super().finish(reason, choice, provider_reason)

    def complete(self) -> None:
        for choice, cutter in self._cutters.items():
            self._release(cutter.flush(), choice)
            if cutter.matched is not None and not self.finished:
                self.finish("stop", choice)
        super().complete()


class HubChatNormaliser(_WithoutStops, CompatibleChat):
    def on_reply(self, body: Any) -> None:
        first = body[0] if isinstance(body, list) else body
        if "generated_text" in first:  # a server with only the native route
            self.text(first["generated_text"])
            _finish_from_details(self, first.get("details") or {}, 0)
        else:
            super().on_reply(body)

    def delta_field(self, frame: Frame, delta: Delta) -> str | None:
        return None if self._stops else super().delta_field(frame, delta)

    def on_chunk(self, chunk: dict[str, Any]) -> None:
        _raise_if_error(chunk, "choices")
        super().on_chunk(chunk)

    def on_choice(self, choice: dict[str, Any], index: int) -> None:
        delta = choice.get("delta")
        if delta and isinstance(delta.get("tool_calls"), dict):  # older TGI streams one call, not a list
            choice = {**choice, "delta": {**delta, "tool_calls": [delta["tool_calls"]]}}
        super().on_choice(choice, index)

    def on_call(self, call: dict[str, Any], index: int) -> None:
        function = call.get("function") or {}
        if "parameters" in function:  # TGI 1.4's name for the arguments
            call = {**call, "function": {"arguments": function["parameters"], **function}}
        super().on_call(call, index)

    def complete(self) -> None:
        if self.call_count and not self.finished:
            self.finish("tool_calls")
        super().complete()


class GenerateFraming(SseDecoder):
    def payload_in(self, chunk: bytes) -> bytes | None:
        found = _PLAIN_TOKEN.fullmatch(chunk)
        return b"{%b}" % found[1] if found else None


class GenerateNormaliser(_WithoutStops):
    """The native route. Its stream has no [DONE]: the last frame is the one that repeats the whole text."""

    def __init__(self, request: CompletionsRequest, headers: Headers, limits: Limits) -> None:
        super().__init__(request, limits)
        self._echo = request.prompt if request.echo else ""
        self._wants_logprobs = request.logprobs is not None
        self._offset = len(request.prompt)
        self._counted = Usage(header_count(headers, "x-prompt-tokens"), header_count(headers, "x-generated-tokens"))

    def on_frame(self, frame: Frame) -> None:
        if not frame.payload:
            return
        body = frame.json
        if "error" in body or "token" not in body:
            _raise_if_error(body, "token")
        if not self.started:
            self.start()
            Normaliser.text(self, self._echo)  # a stream has only new tokens, and a stop in the prompt is none
        token = body["token"]
        if not token.get("special"):
            logprobs = self._logprobs([token], [body.get("top_tokens")]) if self._wants_logprobs else None
            self.text(token["text"], 0, 0, logprobs)
        if body.get("generated_text") is not None:
            details = body.get("details") or {"finish_reason": "eos_token" if token.get("special") else None}
            _finish_from_details(self, details, 0, self._counted)
            self.complete()

    def delta_field(self, frame: Frame, delta: Delta) -> str | None:
        return None if self._stops or self._wants_logprobs else "text"  # `GenerateFraming` knows the plain frames

    def is_end_marker(self, frame: Frame) -> bool:
        try:
            return frame.json.get("generated_text") is not None or "error" in frame.json
        except (ValueError, AttributeError):
            return False

    def on_reply(self, body: Any) -> None:
        if not body:
            raise StreamError.protocol("it has no generated_text")
        for choice, reply in enumerate(body if isinstance(body, list) else [body]):
            _raise_if_error(reply, "generated_text")
            text, details = reply["generated_text"], reply.get("details") or {}
            logprobs = self._logprobs(details.get("tokens") or [], details.get("top_tokens") or [])
            Normaliser.text(self, self._echo, 0, choice)
            self.text(text.removeprefix(self._echo), 0, choice, logprobs)
            _finish_from_details(self, details, choice, self._counted)

    def _logprobs(self, tokens: list[Json], alternatives: list[Any]) -> Json | None:
        if not (self._wants_logprobs and tokens):
            return None
        logprobs: Json = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        for position, token in enumerate(tokens):
            if token.get("special"):
                continue
            others = (alternatives[position] if position < len(alternatives) else None) or [token]
            logprobs["tokens"].append(token["text"])
            logprobs["token_logprobs"].append(token.get("logprob"))
            logprobs["top_logprobs"].append({other["text"]: other.get("logprob") for other in others})
            logprobs["text_offset"].append(self._offset)
            self._offset += len(token["text"])
        return logprobs


def _finish_from_details(normaliser: Normaliser, details: Json, choice: int, counted: Usage | None = None) -> None:
    """`counted` is what the response headers said."""
    counted = counted or _NO_USAGE
    prompt, generated = details.get("input_length"), details.get("generated_tokens")
    usage = Usage(
        counted.input_tokens if prompt is None else int(prompt),
        counted.output_tokens if generated is None else int(generated),
    )
    if usage.input_tokens is not None or usage.output_tokens is not None:
        normaliser.usage = usage
    if reason := details.get("finish_reason"):
        normaliser.finish(FINISH_REASONS.get(reason) or reason, choice, reason)

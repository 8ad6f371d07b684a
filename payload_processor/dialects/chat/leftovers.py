"""The leftovers of chat and text completions: everything outside the fields that their normalisers read."""

from collections.abc import Iterator
from typing import Any

from payload_processor.dialects.common.keys import names
from payload_processor.dialects.common.leftovers import Leftover, fields_but, fragments_in, in_logprobs, prose_in
from payload_processor.dialects.common.texts import objects

# `obfuscation` is OpenAI's random padding, and `p` Mistral's.
_ENVELOPE = names("id object created model provider system_fingerprint service_tier obfuscation p choices")
_CHOICE = names("index finish_reason logprobs")
_Place = tuple[int, str | int]  # a holder's id(), and a key in it


class CompletionsLeftovers:
    _answer = "text"  # the field of a streamed choice that has the answer

    def is_plain(self, frame: dict[str, Any]) -> bool:
        choices = frame.get("choices")
        if type(choices) is not list or len(choices) != 1 or type(choice := choices[0]) is not dict:
            return False
        if not frame.keys() <= _ENVELOPE and any(frame[name] for name in frame.keys() - _ENVELOPE):
            return False
        answer = self._answer
        for name, value in choice.items():
            if value and name != answer and name != "index" and name != "finish_reason":
                return False
        delta = choice.get(answer)
        if type(delta) is not dict:
            return type(delta) is str and answer == "text"
        for name, value in delta.items():
            if value and (name, type(value)) not in _PLAIN_FIELDS and (name != "role" or value != "assistant"):
                return name == "tool_calls" and len(delta) == 1 and _is_plain_call(value)
        return answer == "delta" and _reads_reasoning_field(delta)

    def in_frame(self, frame: dict[str, Any]) -> Iterator[Leftover]:
        yield from _in_envelope(frame)
        for choice in objects(frame.get("choices")):
            source = self._source(choice, ("delta", "message"))
            scope = str(choice.get("index") or 0)
            yield from fields_but(choice, _CHOICE | {"text", "delta", "message"})
            yield from in_logprobs(choice, _text_of(choice, source), scope)
            for name in ("text", "delta", "message"):
                if choice.get(name):
                    # Perplexity repeats the whole message so far beside each delta.
                    grows = name == "message" and source != name
                    texts = [leftover.text for leftover in _beside_answer(choice, name, source)]
                    yield from fragments_in(choice, texts, scope, grows=grows) if texts else ()

    def in_reply(self, reply: dict[str, Any]) -> Iterator[Leftover]:
        yield from _in_envelope(reply)
        for choice in objects(reply.get("choices")):
            source = self._source(choice, ("message", "delta"))
            yield from fields_but(choice, _CHOICE | {source})
            yield from in_logprobs(choice, _text_of(choice, source))
            yield from _beside_answer(choice, source, source)

    def _source(self, choice: dict[str, Any], preferred: tuple[str, str]) -> str:
        """The field of a choice that the normaliser reads."""
        return "text"


class ChatLeftovers(CompletionsLeftovers):
    _answer = "delta"

    def _source(self, choice: dict[str, Any], preferred: tuple[str, str]) -> str:
        return preferred[0] if choice.get(preferred[0]) else preferred[1]


_PLAIN_FIELDS = frozenset((name, str) for name in ("content", "reasoning_content", "reasoning"))


def _reads_reasoning_field(delta: dict[str, Any]) -> bool:
    """The normaliser prefers `reasoning_content`, which covers `reasoning` only if that says the same."""
    first, second = delta.get("reasoning_content"), delta.get("reasoning")
    return not first or not second or first == second


def _is_plain_call(calls: Any) -> bool:
    match calls:
        case [{"index": int(), "function": {"arguments": str()} as function} as call]:
            return len(call) == 2 and len(function) == 1
    return False


def _in_envelope(chunk: dict[str, Any]) -> Iterator[Leftover]:
    choices = chunk.get("choices")
    is_usual = isinstance(choices, list) and len(objects(choices)) == len(choices)
    return fields_but(chunk, _ENVELOPE if is_usual else _ENVELOPE - {"choices"})


def _text_of(choice: dict[str, Any], source: str) -> Any:
    answer = choice.get(source)
    return answer.get("content") or answer.get("refusal") if isinstance(answer, dict) else answer


def _beside_answer(choice: dict[str, Any], name: str, source: str) -> Iterator[Leftover]:
    if name == source == "text":
        return
    answer = choice.get(name)
    read = set(_places_read(answer)) if name == source and isinstance(answer, dict) else set()
    for text in prose_in(choice, choice.keys() - {name}):
        if (id(text.holder), text.key) not in read:
            yield Leftover(text)


def _places_read(delta: dict[str, Any]) -> Iterator[_Place]:
    """Mirrors `ChatNormaliser.on_choice`."""
    yield from ((id(delta), name) for name in ("content", "refusal", "reasoning_content"))
    if _reads_reasoning_field(delta):
        yield id(delta), "reasoning"
    for item in objects(delta.get("content")):
        yield from ((id(item), name) for name in ("text", "thinking"))
        yield from ((id(thought), "text") for thought in objects(item.get("thinking")))
    for call in objects(delta.get("tool_calls")):
        if isinstance(function := call.get("function") or call.get("custom"), dict):
            yield id(function), "arguments" if "arguments" in function else "input"
    yield id(delta.get("function_call")), "arguments"

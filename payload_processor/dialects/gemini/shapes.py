"""The pieces of a Gemini reply, read and written. The fields are those of google.genai.types."""

import math
from collections.abc import Iterator
from typing import Any

from payload_processor.api.content.events import Delta, ReasoningDelta, TextDelta, ToolCallDelta, Usage
from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.jsoncodec import load_json
from payload_processor.decoding.normaliser import token_count
from payload_processor.dialects.common.keys import names
from payload_processor.dialects.gemini.spelling import Json, field_of

ENVELOPE = names("candidates usageMetadata modelVersion responseId createTime")
_FILTERED = (
    "SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "ESCALATION",
    "PUP_LIMITED_DISABLED", "IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION",
)  # fmt: skip
# The model wrote nothing usable. Each has the status that a client of another API gets for it.
FAILURES = {
    "MALFORMED_FUNCTION_CALL": 502,
    "MALFORMED_RESPONSE": 502,
    "UNEXPECTED_TOOL_CALL": 502,
    "TOO_MANY_TOOL_CALLS": 502,
    "MISSING_THOUGHT_SIGNATURE": 400,
}
_REASONS = {
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    **dict.fromkeys((*_FILTERED, *FAILURES), "content_filter"),
}
_WORDS = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}
_NUMBERED = {1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY", 4: "RECITATION"}  # for a client that asks for enums as numbers


def chunk_of(frame: Frame | None) -> Json | None:
    """None for a comment, a proxy's end marker, or an event of its own that is no object."""
    payload = (frame.payload or b"").lstrip() if frame else b""
    if frame is None or payload in (b"", b"[DONE]") or (frame.event and not payload.startswith(b"{")):
        return None
    chunk: Json = frame.json
    return chunk


def finish_word_in(candidate: Json) -> str | None:
    word = candidate.get("finishReason")
    if not word or word == "FINISH_REASON_UNSPECIFIED":
        return None
    return _NUMBERED.get(word, "OTHER") if type(word) is int else word


def finish_reason(word: str) -> str:
    return _REASONS.get(word, "stop")


def finish_word(reason: str | None) -> str:
    """Clients forget or repeat a reply that has none."""
    return _WORDS.get(reason or "", "STOP")


def kind_of(part: Json) -> type[Delta] | None:
    """The delta that a part stands for. None for an empty text, media, and the work of Google's own tools."""
    if field_of(part, "functionCall"):
        return ToolCallDelta
    if not part.get("text"):
        return None
    return ReasoningDelta if part.get("thought") else TextDelta


def text_part(delta: Delta) -> Json:
    return {"text": delta.text, "thought": True} if isinstance(delta, ReasoningDelta) else {"text": delta.text}


def arguments_of(source: str) -> Json | None:
    """None unless it is a whole object, which is all that a call can carry."""
    try:
        arguments = load_json(source.strip() or "{}")
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


def content(parts: list[Json]) -> Json:
    """Never without parts: google-genai's chats forget an exchange in which a frame has none."""
    return {"role": "model", "parts": parts or [{"text": ""}]}


def read_usage(counts: Json) -> Usage | None:
    """Zeros are left out on the wire. Vertex sends no counts at all until the last chunk."""
    fields = ("promptTokenCount", "candidatesTokenCount", "cachedContentTokenCount", "thoughtsTokenCount")
    prompt, answer, cached, thoughts = (max(int(counts[name]), 0) if counts.get(name) else None for name in fields)
    if prompt is None and answer is None and thoughts is None:
        return None
    from_tools = token_count(counts.get("toolUsePromptTokenCount")) or 0
    # Tools' input and thoughts are counted apart (google-genai, total_token_count), unless the total says otherwise.
    rest = (token_count(counts.get("totalTokenCount")) or math.inf) - (prompt or 0) - (answer or 0)
    if from_tools and rest >= from_tools and (rest != thoughts):
        prompt, rest = (prompt or 0) + from_tools, rest - from_tools
    written = (answer or 0) + int(max(min(thoughts or 0, rest), 0))
    return Usage(prompt, written, cached and min(cached, prompt or cached), None, thoughts and min(thoughts, written))


def usage_body(usage: Usage) -> Json:
    thoughts = min(usage.reasoning_tokens or 0, usage.output_tokens or 0)
    counts = {
        "promptTokenCount": usage.input_tokens,
        "candidatesTokenCount": None if usage.output_tokens is None else usage.output_tokens - thoughts,
        "totalTokenCount": usage.total_tokens,
        "cachedContentTokenCount": usage.cached_tokens or None,
        "thoughtsTokenCount": thoughts or None,
    }
    return {name: count for name, count in counts.items() if count is not None}


def read_logprobs(result: Json) -> Json:
    """In OpenAI's form."""

    def token(entry: Json) -> Json:
        text = entry.get("token", "")
        return {
            "token": text,
            "logprob": entry.get("logProbability", 0.0),
            "bytes": list(text.encode(errors="replace")),
        }

    tops: Iterator[Json] = iter(result.get("topCandidates") or ())
    return {
        "content": [
            {**token(chosen), "top_logprobs": [token(other) for other in next(tops, {}).get("candidates") or ()]}
            for chosen in result.get("chosenCandidates") or ()
        ]
    }


def logprobs_body(logprobs: Any) -> Json:
    """From OpenAI's form. Empty if they have another."""

    def token(entry: Json) -> Json:
        return {"token": entry["token"], "logProbability": entry["logprob"]}

    try:
        entries = logprobs["content"]
        tops = [{"candidates": [token(other) for other in entry.get("top_logprobs") or ()]} for entry in entries]
        return {"logprobsResult": {"chosenCandidates": [token(entry) for entry in entries], "topCandidates": tops}}
    except (AttributeError, LookupError, TypeError):
        return {}

"""The methods of a Gemini model: generating, counting tokens and embedding."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from payload_processor.api.content.dialect import KeepsTool, Text, Writer
from payload_processor.api.content.events import Usage
from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.api.errors import Reject
from payload_processor.api.limits import DEFAULT_LIMITS, Limits
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.decoding.normaliser import Normaliser, token_count
from payload_processor.dialects.common.base import Rewriter, StreamForm, WireDialect
from payload_processor.dialects.common.edits import PassThrough
from payload_processor.dialects.common.keys import check_key_case
from payload_processor.dialects.common.leftovers import Copies, LeftoverFinder
from payload_processor.dialects.common.rounds import Speaker, says_something
from payload_processor.dialects.common.texts import objects
from payload_processor.dialects.gemini import assembly, errors, paths, texts
from payload_processor.dialects.gemini.array_stream import ArrayForm
from payload_processor.dialects.gemini.billing import bill_reply
from payload_processor.dialects.gemini.leftovers import GeminiLeftovers
from payload_processor.dialects.gemini.normaliser import GeminiNormaliser
from payload_processor.dialects.gemini.offered_tools import DECLARATIONS, keep_tools
from payload_processor.dialects.gemini.rewriter import ContentRewriter
from payload_processor.dialects.gemini.spelling import (
    SETTINGS,
    Json,
    both_spellings,
    field_of,
    key_of,
    listed,
    place_in,
    refuse_double_spellings,
)
from payload_processor.dialects.gemini.writer import SIGN_OF_LIFE, ContentWriter
from payload_processor.dialects.other import OpaqueNormaliser, Other

_GENERATION_FIELDS = both_spellings("""
    model contents systemInstruction tools toolConfig generationConfig safetySettings cachedContent labels serviceTier
""")
# Vertex's `predict` also serves these, and they make no embeddings.
_NOT_EMBEDDING = re.compile(r"imagen|imagegeneration|imagetext|image-segmentation|veo-|lyria|virtual-try-on")


def _path(method: str) -> str:
    return f"/v1beta/models/MODEL:{method}"


def _is_from_user(content: Json) -> bool:
    """One that brings tool results is the client program's."""
    parts = listed(content.get("parts"))
    return content.get("role") in ("user", "", None) and not any(field_of(part, "functionResponse") for part in parts)


def _last_user_content(body: Json) -> Json | None:
    return next(filter(_is_from_user, reversed(listed(body.get("contents")))), None)


def _parts_of(content: Any, name: str) -> list[Any]:
    """The list itself, to add to."""
    parts = (content.get("parts") or []) if isinstance(content, dict) else None
    if not isinstance(parts, dict | list):
        raise Reject(400, f"{name} must be an object with a list of parts.", code="invalid_value")
    own = content["parts"] = parts if isinstance(parts, list) else [parts]
    return own


class _GoogleApi(WireDialect):
    is_known = True
    vendor = "google"
    model_field = stream_field = ""
    known_fields = _GENERATION_FIELDS
    text_fields = texts.TEXT_FIELDS
    end_words = re.compile(rb"(?!)")
    has_end_marker = False

    def model_in(self, path: str) -> str:
        return call.model if (call := paths.call_in(path)) else ""

    def with_model(self, path: str, model: str) -> str:
        return paths.with_model(path, model)

    def place_of(self, body: Json, field: str) -> str:
        return place_in(body, field.split("."))

    def check_keys(self, body: Json) -> None:
        check_key_case(body, self.known_fields)
        for item in (body, field_of(body, "generationConfig"), field_of(body, "toolConfig")):
            refuse_double_spellings(item)

    def _request_texts(self, body: Json) -> list[Text]:
        return texts.request_texts(body)

    def unreadable(self, body: Json) -> str | None:
        return None

    def ends_stream(self, frame: Frame) -> bool:
        return False

    def error_body(self, error: Reject) -> Json:
        return errors.error_body(error)


class _Prompted(_GoogleApi):
    turns_field = "contents"

    def prompt_fields(self, body: Json) -> list[str]:
        return [name for name in body if name in texts.TEXT_FIELDS]

    def turn_texts(self, turns: list[Json]) -> list[Text]:
        return [text for turn in turns for text in texts.content_texts({"content": turn}, "content", "user")]

    def speaker(self, turn: Json) -> Speaker:
        role = turn.get("role")
        said = [part for part in objects(turn.get("parts")) if not part.get("thought")]
        if role not in ("user", "model") or not says_something(said, "functionCall", "functionResponse"):
            return None
        return "user" if role == "user" else "assistant"

    def _prompt(self, body: Json) -> Json:
        return body

    def keep_tools(self, body: Json, keeps: KeepsTool) -> None:
        keep_tools(self._prompt(body), keeps)

    def last_user_text(self, body: Json) -> str:
        parts = listed((_last_user_content(self._prompt(body)) or {}).get("parts"))
        return "\n".join(part["text"] for part in parts if isinstance(part.get("text"), str))

    def add_instructions(self, body: Json, text: str) -> bool:
        prompt = self._prompt(body)
        name = key_of(prompt, "systemInstruction")
        prompt[name] = prompt.get(name) or {}
        _parts_of(prompt[name], name).append({"text": text})
        return True

    def add_context(self, body: Json, text: str) -> bool:
        if (content := _last_user_content(self._prompt(body))) is None:
            return self.add_instructions(body, text)
        _parts_of(content, "A content").insert(0, {"text": text})
        return True


class CountTokens(_Prompted, Other):
    name = "gemini-count-tokens"
    generates = False
    billable = False
    known_fields = _GENERATION_FIELDS | both_spellings("generateContentRequest")

    def _prompt(self, body: Json) -> Json:
        return inner if isinstance(inner := field_of(body, "generateContentRequest"), dict) else body


class GenerateContent(_Prompted):
    name = "gemini-generate-content"
    operation = "generate_content"
    output_limit_fields = ("maxOutputTokens",)

    def place_of(self, body: Json, field: str) -> str:
        name = SETTINGS.get(field, field)
        return super().place_of(body, f"generationConfig.{name}" if name in SETTINGS.values() else field)

    def unreadable(self, body: Json) -> str | None:
        return None if listed(body.get("contents")) else "it has no list of contents"

    def unreadable_reply(self, body: Json) -> str | None:
        in_pieces = field_of(body, "toolConfig", "functionCallingConfig", "streamFunctionCallArguments")
        return "it asks for the arguments of calls in pieces" if in_pieces else None

    def is_repeatable(self, body: Json) -> bool:
        """Not with a tool that Google runs."""
        return all(tool.keys() <= DECLARATIONS for tool in listed(body.get("tools"))) and not body.get("store")

    def shows_work(self, frame: Frame) -> bool:
        return frame is SIGN_OF_LIFE or b'"parts"' in frame.raw

    def reply_texts(self, body: Json) -> list[Text]:
        return [
            text
            for candidate in objects(body.get("candidates"))
            for text in texts.content_texts(
                candidate, "content", "assistant", partial(candidate.pop, "logprobsResult", None)
            )
        ]

    def error_frame(self, error: Reject, request: InferenceRequest) -> Frame:
        """Bare JSON, as Google sends it. Gemini CLI misses an error in an event, or one that a blank line ends."""
        bare = dump_json(self.error_body(error))
        return Frame(bare + b"\n", None, stray=bare.decode())

    def normaliser(self, model: str, limits: Limits) -> Normaliser:
        return GeminiNormaliser(model, limits)

    def rewriter(self, limits: Limits, *, observed: bool, hide_usage: bool, copies: Copies | None = None) -> Rewriter:
        return PassThrough() if observed else ContentRewriter(limits)

    def leftover_finder(self) -> LeftoverFinder:
        return GeminiLeftovers()

    def writer(self, *, include_usage: bool = True, limits: Limits = DEFAULT_LIMITS) -> Writer:
        return ContentWriter(limits)

    def assemble(self, frames: Iterable[Frame]) -> Json:
        return assembly.assemble(frames)

    def restream(self, reply: Json, *, include_usage: bool = True) -> list[Frame]:
        return assembly.restream(reply)


class _AsEvents(GenerateContent):
    always_streams = True
    sends_error_alone = True


class _AsArray(GenerateContent):
    always_streams = True
    stream_type = ArrayForm.content_type

    def stream_form(self, limits: Limits) -> StreamForm:
        return ArrayForm(limits)


class _EmbeddingsNormaliser(OpaqueNormaliser):
    def on_frame(self, frame: Frame) -> None:
        self.opaque()
        with suppress(AttributeError, LookupError, TypeError, ValueError):  # the counts are then estimated
            body = frame.json
            bill_reply(self.billing, body, self.model)
            each = [one["embeddings"]["statistics"]["token_count"] for one in body.get("predictions") or ()]
            if tokens := token_count(sum(each) or body["usageMetadata"]["promptTokenCount"]):
                self.usage = Usage(tokens)


class Embeddings(_GoogleApi, Other):
    name = "gemini-embeddings"
    generates = False
    operation = "embeddings"
    known_fields = both_spellings("model content requests instances parameters taskType title outputDimensionality")

    def is_repeatable(self, body: Json) -> bool:
        return True

    def normaliser(self, model: str, limits: Limits) -> Normaliser:
        return _EmbeddingsNormaliser(model, limits)


_EVENTS, _ARRAY = _AsEvents(_path("streamGenerateContent?alt=sse")), _AsArray(_path("streamGenerateContent"))
GENERATE_CONTENT = GenerateContent(_path("generateContent"))
BY_METHOD: dict[str, WireDialect] = {
    "generatecontent": GENERATE_CONTENT,
    "counttokens": CountTokens(_path("countTokens")),
    "batchembedcontents": Embeddings(_path("batchEmbedContents")),
    "embedcontent": Embeddings(_path("embedContent"), "gemini-embed-content"),
    "predict": Embeddings(_path("predict"), "gemini-predict"),
}


def dialect_of(path: str) -> WireDialect | None:
    """For a POST."""
    if (call := paths.call_in(path)) is None:
        return None
    if call.method in ("generatecontent", "streamgeneratecontent") and paths.asks_for_events(path):
        return _EVENTS
    if call.method == "predict" and (not call.is_vertex or _NOT_EMBEDDING.search(call.model)):
        return None  # KServe has such a path too
    return _ARRAY if call.method == "streamgeneratecontent" else BY_METHOD.get(call.method)

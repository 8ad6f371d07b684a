"""Google's Gemini API, as AI Studio serves it."""

import re
from collections.abc import Collection
from typing import Any
from urllib.parse import urlsplit

from payload_plugins.translate import (
    Api,
    Call,
    ChatRequest,
    Embeddings,
    EmbeddingsRequest,
    GenerationRequest,
    Json,
    Provider,
    escape_model,
)
from payload_plugins.translate.models.signatures import GEMINI
from payload_plugins.translate.providers.cloud_bodies import merged
from payload_plugins.translate.providers.gemini.bodies import chat_body, is_before_3
from payload_plugins.translate.providers.gemini.contents import refuse_storage_url
from payload_plugins.translate.providers.gemini.passed import file_addresses, for_model, with_own_signatures
from payload_plugins.translate.providers.gemini.replies import TranslatedGemini
from payload_processor import Headers, Parameters, Reject
from payload_processor.internal import ENDPOINTS, ArrayForm, JsonArrayDecoder, explained, key_of, listed
from payload_processor.streaming import FrameDecoder, Normaliser

_VERSION_AT_END = re.compile(r"/v\d[a-z\d]*$")
_STARTS_LIKE_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[")
_MODEL_PREFIX = re.compile(r"^(?:publishers/(?:google|anthropic)/)?models/|^(?:google|anthropic)/")


class GeminiOptions(Parameters):
    allow_storage_urls: bool = False
    """Let clients name media in Cloud Storage or the Files API, which is read with the gateway's own rights."""


class Gemini(Provider):
    """Gemini on AI Studio: chat and embeddings. Requests from Gemini's own clients pass through."""

    native = frozenset({Api.GEMINI, Api.GEMINI_COUNT_TOKENS, Api.GEMINI_EMBEDDINGS, Api.GEMINI_EMBED_CONTENT})
    name_in_table = "gemini"
    options_type = GeminiOptions
    options: GeminiOptions
    key_header = "x-goog-api-key"
    api_version = "v1beta"

    def default_url(self) -> str | None:
        return "https://generativelanguage.googleapis.com"

    def base_url(self) -> str | None:
        parts = urlsplit(super().base_url() or "")
        path = parts.path.rstrip("/")
        return parts._replace(path=path if _VERSION_AT_END.search(path) else f"{path}/{self.api_version}").geturl()

    def model_path(self, model: str) -> str:
        return f"/models/{escape_model(short_name(model))}"

    def signers(self, model: str) -> Collection[str]:
        return (GEMINI,)

    def reads_turns(self, api: Api) -> bool:
        return api not in (Api.CHAT, Api.RESPONSES, Api.MESSAGES)

    def pass_through(self, api: Api, path: str, body: Json, headers: Headers) -> Call:
        if api is Api.OTHER:
            return Call(path, body)
        model, dropped = ENDPOINTS[api].model_in(path), []
        for address in () if self.options.allow_storage_urls else file_addresses(body):
            refuse_storage_url(address)
        if contents := with_own_signatures(
            body.get("contents"), needs_one=api is Api.GEMINI and not is_before_3(model)
        ):
            body["contents"], dropped = contents, ["contents.parts.thoughtSignature"]
        if api is Api.GEMINI_COUNT_TOKENS:
            body = self.counted_body(body, model)
        named = f"models/{short_name(model)}"
        if (requests := [for_model(one, named) for one in listed(body.get("requests"))]) != listed(
            body.get("requests")
        ):
            body["requests"] = requests
        return Call(f"{self.model_path(model)}:{path.rpartition(':')[2]}", for_model(body, named), dropped=dropped)

    def mend_native_body(self, api: Api, raw: bytes) -> bytes:
        if api is not Api.GEMINI or not _STARTS_LIKE_ARRAY.match(raw):  # as when a proxy on the way has lost alt=sse
            return raw
        return b"".join(ArrayForm(self.limits.for_whole_reply()).to_events(raw, True))

    def counted_body(self, body: Json, model: str) -> Json:
        """A Gemini client's request to count tokens, which may be in Vertex's form."""
        name, named = key_of(body, "generateContentRequest"), f"models/{short_name(model)}"
        if name in body:
            return {**body, name: for_model(body[name], named)}
        return body if body.keys() <= {"contents", "model"} else {name: {**body, "model": named}}

    def chat(self, request: ChatRequest) -> Call:
        body = chat_body(request, allow_storage_urls=self.options.allow_storage_urls)
        method = "streamGenerateContent?alt=sse" if request.stream else "generateContent"
        return Call(f"{self.model_path(request.model)}:{method}", merged(self.take_configured(request), body))

    def count_tokens(self, request: ChatRequest) -> Call:
        """Only in this wrapper do the system prompt and tools count (the API reference, models.countTokens)."""
        whole = {"model": f"models/{short_name(request.model)}", **self.chat(request).body}
        return Call(f"{self.model_path(request.model)}:countTokens", {"generateContentRequest": whole})

    def count_field(self, model: str) -> str:
        return "totalTokens"

    def framing(self, request: GenerationRequest, content_type: str) -> FrameDecoder | None:
        if request.stream and content_type == "application/json":  # a proxy on the way has lost alt=sse
            return JsonArrayDecoder(self.limits)
        return super().framing(request, content_type)

    def normaliser(self, request: GenerationRequest, headers: Headers) -> Normaliser:
        return TranslatedGemini(request.model, self.limits)

    def embeddings(self, request: EmbeddingsRequest) -> Call:
        shared = {"model": f"models/{short_name(request.model)}", **self.embedding_settings(request)}
        requests = [{**shared, "content": {"parts": [{"text": text}]}} for text in request.inputs]
        return Call(f"{self.model_path(request.model)}:batchEmbedContents", {"requests": requests})

    def embedding_settings(self, request: EmbeddingsRequest) -> Json:
        settings = request.take_as(dimensions="outputDimensionality")
        for theirs, name in (("taskType", "task_type"), ("title", "title")):
            if (value := request.extra.pop(name, None)) is not None:
                settings[theirs] = value
        return settings

    def read_embeddings(self, request: EmbeddingsRequest, body: Any, headers: Headers) -> Embeddings:
        entries = [body["embedding"]] if "embedding" in body else body["embeddings"]
        tokens = (body.get("usageMetadata") or {}).get("promptTokenCount")
        return Embeddings([entry["values"] for entry in entries], tokens)

    def error(self, status: int, body: Any, headers: Headers) -> Reject:
        return explained(super().error(status, body, headers), body)


def short_name(model: str) -> str:
    """Without the prefix that Google's own model lists show."""
    return _MODEL_PREFIX.sub("", model)

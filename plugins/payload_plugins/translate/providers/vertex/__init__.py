"""Google Cloud's Vertex AI: Gemini, Google's embedding models, and Claude."""

import os
import re
from collections.abc import Awaitable, Collection
from dataclasses import replace
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import BeforeValidator, Field

from payload_plugins.translate import (
    Api,
    BackendConfig,
    Call,
    ChatRequest,
    Embeddings,
    EmbeddingsRequest,
    GenerationRequest,
    Json,
    Outgoing,
    escape_model,
)
from payload_plugins.translate.providers.anthropic import Anthropic, AnthropicOptions
from payload_plugins.translate.providers.cloud_bodies import only
from payload_plugins.translate.providers.cloud_credentials import Renewer, has_plain_key
from payload_plugins.translate.providers.gemini import Gemini, GeminiOptions, short_name
from payload_plugins.translate.providers.vertex.betas import BETA_HEADER, fit_betas
from payload_plugins.translate.providers.vertex.tokens import Token, TokenSource
from payload_processor import Headers, PluginContext, Secret
from payload_processor.internal import camel_case, field_of
from payload_processor.streaming import FrameDecoder, Normaliser

_CLAUDE_VERSION, _SAME_AS_VERSION = "vertex-2023-10-16", "2023-06-01"  # later versions have one name everywhere
_LOCATION_IN_URL = re.compile(r"//(?:([a-z0-9-]+)-aiplatform|aiplatform\.([a-z]+)\.rep)\.googleapis\.com")
_ACCESS_TOKEN_PREFIX = "ya29."
_COUNTED_FIELDS = ("contents", "systemInstruction", "tools", "generationConfig")


class VertexOptions(GeminiOptions):
    project: Annotated[str, BeforeValidator(str), Field(pattern=r"^[a-zA-Z0-9][\w.:-]*$")] | None = None
    """The project's id. By default that of `credentials`, or GOOGLE_CLOUD_PROJECT. An `apiKey` needs none."""
    location: Annotated[str, Field(pattern=r"^[a-z0-9-]+$")] | None = None
    """A region such as europe-west4, or us, eu or global. By default the one in `url`, or else global."""
    credentials: Secret | None = None
    """A service account's JSON key. Without this or `apiKey`, Application Default Credentials are used."""
    adaptive_thinking: bool = False
    """For Claude: send `reasoning_effort` as adaptive thinking, for models that take no token budget."""


class Vertex(Gemini):
    """Gemini and Claude on Vertex AI, with OAuth tokens that are renewed in the background, or an API key."""

    name_in_table = "vertex"
    options_type = VertexOptions
    options: VertexOptions
    api_version = "v1"

    def __init__(self, config: BackendConfig, context: PluginContext) -> None:
        super().__init__(config, context)
        options = self.options
        if config.api_key and options.credentials:
            raise ValueError("give either apiKey or options.credentials, not both")
        in_url = _LOCATION_IN_URL.search(config.url or "")
        self._location = options.location or (in_url and (in_url[1] or in_url[2])) or "global"
        self._tokens: Renewer[Token] | None = None
        project = options.project
        if options.credentials or not has_plain_key(config):
            source = TokenSource(options.credentials, offline=context.offline)
            self._tokens = Renewer(source.fetch, config.name, context)
            project = project or source.project or os.environ.get("GOOGLE_CLOUD_PROJECT")
            if not project:
                raise ValueError("vertex needs options.project, or GOOGLE_CLOUD_PROJECT in the environment")
        self._parent = f"/projects/{quote(project, safe=':')}/locations/{self._location}" if project else ""
        claude = AnthropicOptions(version=_SAME_AS_VERSION, adaptive_thinking=options.adaptive_thinking)
        self._claude = Anthropic(config.model_copy(update={"options": claude}), context)

    def default_url(self) -> str | None:
        if self._location in ("us", "eu"):
            return f"https://aiplatform.{self._location}.rep.googleapis.com"
        return f"https://{'' if self._location == 'global' else self._location + '-'}aiplatform.googleapis.com"

    async def start(self) -> None:
        if self._tokens:
            self._tokens.start()

    async def close(self) -> None:
        if self._tokens:
            await self._tokens.close()

    def authorize(self, outgoing: Outgoing) -> Awaitable[None] | None:
        if self._tokens is None:
            return super().authorize(outgoing)
        if token := self._tokens.current:
            token.put(outgoing.headers)
            return None
        return _put_when_there(self._tokens, outgoing.headers)

    def put_key(self, headers: Headers, key: str) -> None:
        if key.startswith(_ACCESS_TOKEN_PREFIX) and not self.config.api_key_header:
            headers["authorization"] = f"Bearer {key}"
        else:
            super().put_key(headers, key)

    def model_path(self, model: str) -> str:
        name = escape_model(short_name(model)).replace("%40", "@")
        return f"{self._parent}/publishers/{'anthropic' if _is_claude(model) else 'google'}/models/{name}"

    def passes_through(self, api: Api, model: str, body: Json) -> bool:
        if _is_claude(model):
            return api in self._claude.native
        if api is Api.GEMINI_EMBED_CONTENT:  # AI Studio has the settings at the top, and Vertex in an object
            return not _embeds_by_predicting(model) and body.keys() <= {"content", "embedContentConfig"}
        return api in (Api.GEMINI, Api.GEMINI_COUNT_TOKENS, Api.GEMINI_PREDICT)

    def reads_turns(self, api: Api) -> bool:
        return api in self._claude.native or super().reads_turns(api)

    def pass_through(self, api: Api, path: str, body: Json, headers: Headers) -> Call:
        if api not in self._claude.native:
            return super().pass_through(api, path, body, headers)
        direct = self._claude.pass_through(api, path, body, headers)
        version = direct.headers["anthropic-version"]
        body = {"anthropic_version": _CLAUDE_VERSION if version <= _SAME_AS_VERSION else version, **direct.body}
        rules = self.model_table.rules(str(body["model"]), translated=False)
        betas, dropped = fit_betas(headers.get_all(BETA_HEADER), body, rules)
        call = self._to_claude(body) if api is Api.MESSAGES else self._to_claude_counter(body)
        return replace(call, headers={BETA_HEADER: betas}, dropped=[*direct.dropped, *dropped])

    def counted_body(self, body: Json, model: str) -> Json:
        inner = field_of(body, "generateContentRequest")
        if not isinstance(inner, dict):
            return body
        return {name: value for name, value in inner.items() if camel_case(name) in _COUNTED_FIELDS}

    def signers(self, model: str) -> Collection[str]:
        return (self._claude.signers if _is_claude(model) else super().signers)(model)

    def chat(self, request: ChatRequest) -> Call:
        return self._to_claude(self._claude.chat(request).body) if _is_claude(request.model) else super().chat(request)

    def _to_claude(self, body: Json) -> Call:
        """Anthropic's own body, except that the model moves to the path and the version into the body."""
        path = f"{self.model_path(str(body.pop('model')))}:{'streamRawPredict' if body.get('stream') else 'rawPredict'}"
        return Call(path, {"anthropic_version": _CLAUDE_VERSION, **body})

    def count_tokens(self, request: ChatRequest) -> Call:
        if _is_claude(request.model):
            return self._to_claude_counter(self._claude.count_tokens(request).body)
        # Without AI Studio's wrapper, as google-genai sends it.
        body = only(self.chat(request).body, *_COUNTED_FIELDS)
        return Call(f"{self.model_path(request.model)}:countTokens", body)

    def _to_claude_counter(self, body: Json) -> Call:
        """One address counts for every model, so the name stays in the body."""
        path = f"{self._parent}/publishers/anthropic/models/count-tokens:rawPredict"
        return Call(path, {"anthropic_version": _CLAUDE_VERSION, **body, "model": short_name(body["model"])})

    def count_field(self, model: str) -> str:
        return (self._claude.count_field if _is_claude(model) else super().count_field)(model)

    def framing(self, request: GenerationRequest, content_type: str) -> FrameDecoder | None:
        return (self._claude.framing if _is_claude(request.model) else super().framing)(request, content_type)

    def normaliser(self, request: GenerationRequest, headers: Headers) -> Normaliser:
        return (self._claude.normaliser if _is_claude(request.model) else super().normaliser)(request, headers)

    def embeddings(self, request: EmbeddingsRequest) -> Call:
        path, settings = self.model_path(request.model), self.embedding_settings(request)
        if _embeds_by_predicting(request.model):
            return Call(f"{path}:predict", _prediction(request.inputs, settings))
        config = {"embedContentConfig": settings} if settings else {}
        requests = [{"content": {"parts": [{"text": text}]}, **config} for text in request.inputs]
        if len(requests) == 1:
            return Call(f"{path}:embedContent", requests[0])
        return Call(f"{path}:batchEmbedContents", {"requests": requests})

    def read_embeddings(self, request: EmbeddingsRequest, body: Any, headers: Headers) -> Embeddings:
        if "predictions" not in body:
            return super().read_embeddings(request, body, headers)
        entries = [prediction["embeddings"] for prediction in body["predictions"]]
        tokens = sum((entry.get("statistics") or {}).get("token_count", 0) for entry in entries)
        return Embeddings([entry["values"] for entry in entries], tokens or None)


def _is_claude(model: str) -> bool:
    return short_name(model).startswith("claude-")


def _embeds_by_predicting(model: str) -> bool:
    return "gemini" not in model and "maas" not in model


def _prediction(texts: list[str], settings: Json) -> Json:
    each = {
        theirs: settings.pop(name)
        for name, theirs in (("taskType", "task_type"), ("title", "title"))
        if name in settings
    }
    return {"instances": [{"content": text, **each} for text in texts]} | ({"parameters": settings} if settings else {})


async def _put_when_there(tokens: Renewer[Token], headers: Headers) -> None:
    (await tokens.get()).put(headers)

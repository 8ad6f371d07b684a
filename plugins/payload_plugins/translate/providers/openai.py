"""OpenAI, and any server that speaks its API: vLLM, llama.cpp, TGI's own /v1."""

import re
from typing import ClassVar, Literal
from urllib.parse import urlsplit

from payload_plugins.translate import (
    Api,
    BackendConfig,
    Call,
    ChatRequest,
    GenerationRequest,
    Json,
    Provider,
    openai_chat_body,
)
from payload_plugins.translate.endpoints import OPENAI_APIS
from payload_plugins.translate.provider import FrameSource
from payload_plugins.translate.providers.compatible import CompatibleChat, DoneAdder, DoneOptional
from payload_processor import Headers, Parameters, PluginContext
from payload_processor.streaming import ChatNormaliser, CompletionsNormaliser, Normaliser

_ENDPOINT_AT_END = re.compile(r"(?:/chat/completions|/completions|/embeddings|/responses)?/*$")


class LimitOptions(Parameters):
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The name of the output limit in translated requests. By default the second for OpenAI and Azure themselves."""


class OpenAIOptions(LimitOptions):
    require_done: bool = True
    """False for a server whose streams end without [DONE], as those of `transformers serve` do."""


class _Chat(DoneOptional, ChatNormaliser):
    pass


class _Completions(DoneOptional, CompletionsNormaliser):
    pass


class OpenAI(Provider):
    """OpenAI's API, or a compatible server. OpenAI clients pass through, and Anthropic clients are translated."""

    name_in_table = "openai"
    options_type: ClassVar[type[Parameters]] = OpenAIOptions
    options: LimitOptions
    native = OPENAI_APIS

    def __init__(self, config: BackendConfig, context: PluginContext) -> None:
        super().__init__(config, context)
        host = urlsplit(config.url or "https://api.openai.com").hostname or ""
        self.is_hosted = host.endswith(".openai.com")
        self._require_done = not isinstance(self.options, OpenAIOptions) or self.options.require_done

    def default_url(self) -> str | None:
        return "https://api.openai.com/v1"

    def base_url(self) -> str | None:
        """As the SDK takes it. A bare host gets /v1, and a whole endpoint's address loses its last part."""
        parts = urlsplit(super().base_url() or "")
        return parts._replace(path=_ENDPOINT_AT_END.sub("", parts.path) if parts.path.strip("/") else "/v1").geturl()

    def path(self, usual: str, model: str) -> str:
        """Where an endpoint such as /v1/embeddings is, below the base URL."""
        return usual[3:] if usual.startswith("/v1/") else usual

    def pass_through(self, api: Api, path: str, body: Json, headers: Headers) -> Call:
        return Call(self.path(path, str(body.get("model", ""))), body)

    def chat(self, request: ChatRequest) -> Call:
        # Compatible servers take back the reasoning that they wrote. OpenAI shows none, and takes none.
        body = openai_chat_body(request, without=("past_reasoning",) if self.is_hosted else ())
        field = self.options.max_tokens_field or ("max_completion_tokens" if self.is_hosted else "max_tokens")
        if "max_tokens" in body:
            body[field] = body.pop("max_tokens")
        return Call(self.path("/v1/chat/completions", request.model), self.take_configured(request) | body)

    def normaliser(self, request: GenerationRequest, headers: Headers) -> Normaliser:
        normaliser = CompatibleChat(request.model, self.limits)
        normaliser.require_done = self._require_done
        return normaliser

    def mend_native_stream(self, api: Api, model: str) -> FrameSource | None:
        if self._require_done or api not in (Api.CHAT, Api.COMPLETIONS):
            return None
        return DoneAdder((_Chat if api is Api.CHAT else _Completions)(model, self.limits))

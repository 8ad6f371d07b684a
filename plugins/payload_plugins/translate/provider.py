"""What a provider implements. Register a subclass in the entry-point group `payload_processor.providers`."""

import re
from collections.abc import Awaitable, Collection, Sequence
from dataclasses import dataclass, field
from http.client import responses
from typing import Any
from urllib.parse import urlsplit

from payload_plugins.translate.config.backends import BackendConfig
from payload_plugins.translate.config.registry import Registered, find_provider
from payload_plugins.translate.endpoints import PATHS, Api
from payload_plugins.translate.guess import Guess
from payload_plugins.translate.models.signatures import UNNAMED
from payload_plugins.translate.models.table import ModelTable
from payload_plugins.translate.neutral import (
    ChatRequest,
    CompletionsRequest,
    Embeddings,
    EmbeddingsRequest,
    GenerationRequest,
    Json,
    Request,
    untranslatable,
)
from payload_processor import Headers, PluginContext, Reject
from payload_processor.streaming import (
    FrameDecoder,
    FrameSource,
    JsonLinesDecoder,
    Normaliser,
    SseDecoder,
    StreamError,
)

_HTML_TITLE = re.compile(r"<title>([^<]{1,200})</title>", re.IGNORECASE)


@dataclass(slots=True)
class Call:
    """A request to a backend. `path`, which may have a query, is added to the backend's URL.

    A header with an empty value is removed.
    """

    path: str
    body: Json
    headers: dict[str, str] = field(default_factory=dict)
    dropped: Sequence[str] = ()  # for `pass_through`, which has no neutral request to report them on
    guess: Guess | None = None  # about the server, on which this call was built


@dataclass(frozen=True, slots=True)
class Outgoing:
    """A request exactly as the backend will receive it. Only `headers` can still change."""

    method: str
    url: str
    headers: Headers
    body: bytes


class Provider(Registered):
    """One instance for each configured backend serves all of its requests.

    A request in one of the `native` APIs goes to `pass_through`. Any other is read into the neutral form and
    goes to `chat`, `completions` or `embeddings`. Raise ValueError in the constructor for a bad config.
    """

    native: frozenset[Api] = frozenset()
    key_header = "authorization"
    name_in_table = ""  # selects the entries that the table of model rules has for a built-in provider

    def __init__(self, config: BackendConfig, context: PluginContext) -> None:
        self.config = config
        self.context = context
        self.options: Any = config.options
        self.limits = context.limits
        self.model_table = ModelTable(self.name_in_table, config.model_rules, self.base_model_name)

    def default_url(self) -> str | None:
        """The public address. None makes `url` required."""
        return None

    def base_url(self) -> str | None:
        """Called once, at load."""
        return self.config.url or self.default_url()

    async def start(self) -> None:
        """Starts background work, such as refreshing credentials. Use no network if `context.offline`."""

    async def close(self) -> None:
        pass

    def base_model_name(self, model: str) -> str:
        """The name under which the table of model rules knows a model, for a deployment or an ARN that hides it."""
        return model

    def signers(self, model: str) -> Collection[str]:
        """Whose signed state this model takes back, by the names in `signatures`. Any other is left out."""
        return (UNNAMED,)

    def passes_through(self, api: Api, model: str, body: Json) -> bool:
        """Override it for a backend that speaks an API only for some models or requests."""
        return api in self.native

    def reads_turns(self, api: Api) -> bool:
        """Whether `passes_through` or `pass_through` looks into the conversation. If not, it may be left unparsed."""
        return not self.name_in_table

    def pass_through(self, api: Api, path: str, body: Json, headers: Headers) -> Call:
        """`path` is the API's usual one, such as /v1/messages, and `headers` are the client's, to read.

        `body` has the backend's model and configured fields. Its top level may be edited, but nothing below.
        """
        return Call(path, body)

    def mend_native_stream(self, api: Api, model: str) -> FrameSource | None:
        """For a server whose streams fall short of the API that it speaks. None passes them on as they are."""
        return None

    def mend_native_body(self, api: Api, raw: bytes) -> bytes:
        """For a reply that has come whole, but neither as one JSON object nor as server-sent events."""
        return raw

    def take_configured(self, request: Request) -> Json:
        """Takes the unknown fields that the backend's own defaults and overrides name, for sending as they are."""
        if not request.extra:
            return {}
        configured = {name.partition(".")[0] for name in (*self.config.defaults, *self.config.overrides)}
        return {name: request.extra.pop(name) for name in list(request.extra) if name in configured}

    def chat(self, request: ChatRequest) -> Call:
        raise untranslatable(f"requests to {PATHS[request.api]}")

    def completions(self, request: CompletionsRequest) -> Call:
        raise untranslatable(f"requests to {PATHS[request.api]}")

    def embeddings(self, request: EmbeddingsRequest) -> Call:
        raise untranslatable(f"requests to {PATHS[request.api]}")

    def count_tokens(self, request: ChatRequest) -> Call | None:
        """The call that counts this request's input tokens. None has the gateway estimate them."""
        return None

    def count_field(self, model: str) -> str:
        """The field that holds the count, in the reply to `count_tokens`."""
        return "input_tokens"

    @property
    def has_credentials(self) -> bool:
        """Whether requests carry any of the gateway's. A provider with an `authorize` of its own finds some."""
        in_headers = any(not isinstance(value, str) for value in self.config.headers.values())
        return bool(self.config.api_key) or in_headers or type(self).authorize is not Provider.authorize

    def authorize(self, outgoing: Outgoing) -> Awaitable[None] | None:
        """Adds the gateway's credentials, after everything else. Return an awaitable only when there is a wait."""
        if self.config.api_key:
            self.put_key(outgoing.headers, self.config.api_key.value)
        return None

    def put_key(self, headers: Headers, key: str) -> None:
        """Sets the configured key, or the client's if that is forwarded."""
        name = self.config.api_key_header or self.key_header
        headers[name] = f"Bearer {key}" if name == "authorization" and " " not in key else key

    def framing(self, request: GenerationRequest, content_type: str) -> FrameDecoder | None:
        """How to cut a successful response into frames. None if it is one JSON value."""
        if content_type in ("application/x-ndjson", "application/jsonl"):
            return JsonLinesDecoder(self.limits)
        if content_type == "text/event-stream" or (request.stream and content_type in ("", "text/plain")):
            return SseDecoder(self.limits)
        return None

    def normaliser(self, request: GenerationRequest, headers: Headers) -> Normaliser:
        """The reader of one reply to `chat` or `completions`, streamed or not. `headers` are the response's."""
        raise NotImplementedError

    def read_embeddings(self, request: EmbeddingsRequest, body: Any, headers: Headers) -> Embeddings:
        """Reads the reply to `embeddings`. A missing field or a wrong type needs no check: it becomes a 502."""
        raise NotImplementedError

    def error(self, status: int, body: Any, headers: Headers) -> Reject:
        """What a response outside 2xx means. `body` is its JSON, or else its text.

        The result's status, type, code and headers (`retry-after`) reach the client.
        """
        if isinstance(body, list) and body:
            body = body[0]
        if isinstance(body, dict) and isinstance(body.get("detail"), list):
            body = {**body, "detail": "; ".join(_validation_problem(item) for item in body["detail"])}
        elif not isinstance(body, dict):
            text = body.strip() if isinstance(body, str) else ""
            if text.startswith("<"):
                text = title[1].strip() if (title := _HTML_TITLE.search(text)) else ""
            body = text or f"The backend answered {status} {responses.get(status, '')}".strip() + "."
        return StreamError.from_provider(body, status)


def provider_for(config: BackendConfig, context: PluginContext) -> Provider:
    if _is_ollama_by_its_port(config):
        config = config.model_copy(update={"provider": "ollama", "options": find_provider("ollama").options_type()})
    provider_type = find_provider(config.provider)
    assert issubclass(provider_type, Provider)
    return provider_type(config, context)


def _is_ollama_by_its_port(config: BackendConfig) -> bool:
    """Its OpenAI routes cut a long prompt, and cannot be told not to (ollama/ollama#16824)."""
    is_plain = config.provider == "openai" and not (config.options.model_fields_set or config.extra_paths)
    return is_plain and urlsplit(config.url or "").port == 11434


def _validation_problem(item: Any) -> str:
    """One entry of FastAPI's list, without the input that it quotes."""
    if not isinstance(item, dict):
        return str(item)
    location = item.get("loc")
    where = ".".join(map(str, location)) + ": " if isinstance(location, list) else ""
    return f"{where}{item.get('msg', 'invalid')}"

"""Which of a client's headers a backend gets."""

import re
from functools import lru_cache

from payload_plugins.common.globs import Globs
from payload_plugins.translate.config.backends import BackendConfig
from payload_processor import Headers, PluginContext
from payload_processor.internal import CREDENTIAL_HEADERS, KEY_HEADERS, assigned_headers

_FOR_EVERY_BACKEND = (
    # HTTP's own. Envoy finds no route without x-forwarded-proto, and does not let us remove x-envoy-*.
    ":* host accept accept-encoding content-* transfer-encoding user-agent x-forwarded-proto x-envoy-*"
    " range if-none-match last-event-id idempotency-key"
    # Tracing: W3C, B3, Jaeger, AWS, Google Cloud, Datadog and Sentry. Not `baggage`, which holds users' data.
    " x-request-id x-client-request-id x-ms-client-request-id x-correlation-id traceparent tracestate b3 x-b3-*"
    " uber-trace-id x-amzn-trace-id x-cloud-trace-context grpc-trace-bin x-datadog-trace-id x-datadog-parent-id"
    " x-datadog-sampling-priority x-datadog-origin x-datadog-tags sentry-trace"
    # What keeps a conversation on the replica that has its cache.
    " session-id session_id thread-id conversation_id x-session-* x-claude-code-* x-grok-conv-id"
    # llm-d's endpoint picker, by its present and its earlier names.
    " x-llm-d-* x-gateway-inference-* x-gateway-model-name-rewrite x-slo-* x-prediction-based-scheduling"
    # The APIs and their SDKs, then Codex and Claude Code, then how OpenRouter names an app.
    " anthropic-* openai-* x-stainless-* x-goog-api-client x-goog-request-params x-vertex-ai-* x-server-timeout"
    " x-amzn-bedrock-* x-use-cache x-wait-for-model x-client-name extra-parameters"
    " originator x-codex-* x-openai-* x-app http-referer x-title x-openrouter-*"
)
# These choose who pays, so they go with the client's key or not at all.
_ACCOUNT_HEADERS = frozenset(
    {"openai-organization", "openai-project", "anthropic-workspace-id", "anthropic-user-profile-id"}
    | {"x-goog-user-project", "x-hf-bill-to"}
)
# These belong to the client's API, and so not to a translated request.
_OF_THE_CLIENTS_API = ("accept", "anthropic-version", "anthropic-beta", "openai-beta")
# These would turn a request that `extraPaths` allows into one that it does not.
_METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
# Spellings of a key that the globs above would take for headers of the API, such as x-openai-api-key.
_NAMES_A_KEY = ("api-key", "authorization")
# llm-d's endpoint picker keeps a pod's name in it, and many web apps a login. The picker is not across the internet.
_SESSION_TOKEN = "x-session-token"


class HeaderRules:
    """Serves all requests to one backend. `key_header` is where its provider takes a key."""

    def __init__(self, config: BackendConfig, key_header: str, context: PluginContext) -> None:
        self._plugins = context.plugins
        self._key_headers = (config.api_key_header or key_header, *KEY_HEADERS)
        self._forwards_key = config.forward_credentials
        self._is_plain_http = (config.url or "").startswith("http:")
        self._named = [name.lower() for name in config.forward_headers]
        self._listed = Globs([*_FOR_EVERY_BACKEND.split(), *self._named])
        self._unlisted = lru_cache(maxsize=64)(self._find_unlisted)  # a client sends the same names each time

    def clients_key(self, headers: Headers) -> str | None:
        if not self._forwards_key:
            return None
        values = (value for name in self._key_headers for value in headers.get_all(name) if value)
        return re.sub(r"(?i)^bearer(?: +|$)", "", next(values, ""))

    def apply(self, headers: Headers, *, is_passed: bool = True) -> str | None:
        """Removes what the backend must not get. Returns the client's key if that is to be forwarded."""
        key = self.clients_key(headers)
        for name in self._unlisted((*headers,), assigned_headers(headers), bool(key), is_passed):
            del headers[name]
        return key

    def _find_unlisted(
        self, names: tuple[str, ...], assigned: tuple[str, ...], has_clients_key: bool, is_passed: bool
    ) -> list[str]:
        foreign = () if is_passed else _OF_THE_CLIENTS_API
        return [name for name in names if name in foreign or not self._is_sent(name, name in assigned, has_clients_key)]

    def _is_sent(self, name: str, is_assigned: bool, has_clients_key: bool) -> bool:
        if name in self._key_headers or name in _METHOD_OVERRIDES:
            return False
        if name in _ACCOUNT_HEADERS:
            return has_clients_key or name in self._named
        if name in CREDENTIAL_HEADERS:  # no glob lets a login out
            return name in self._named
        if name.endswith(_NAMES_A_KEY) or (name == _SESSION_TOKEN and not self._is_plain_http):
            return is_assigned or name in self._named
        return is_assigned or name in self._listed or self._names_the_client(name)

    def _names_the_client(self, name: str) -> bool:
        """The backend's route removes these, after Envoy's rate limits have read them."""
        return any(name in getattr(member.plugin, "private_headers", ()) for member in self._plugins.values())

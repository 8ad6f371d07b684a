"""Anthropic's Messages API."""

import re
from collections.abc import Collection
from operator import attrgetter
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from payload_plugins.translate import Api, Call, ChatRequest, GenerationRequest, Json, Provider
from payload_plugins.translate.endpoints import ANTHROPIC_APIS
from payload_plugins.translate.fitting.thinking import fit_thinking
from payload_plugins.translate.formats.citing import CitingNormaliser, web_citation
from payload_plugins.translate.formats.messages.write import messages_body
from payload_plugins.translate.models.signatures import CLAUDE
from payload_plugins.translate.providers import claude
from payload_plugins.translate.providers.cloud_bodies import merged, only
from payload_processor import Headers, Parameters
from payload_processor.streaming import Frame, MessagesNormaliser, Normaliser, Phase, StreamError, Violation

_VERSION_HEADER = "anthropic-version"
_LAST_WITH_SAMPLING, _FIRST_WITHOUT_SAMPLING = "2023-06-01", "2026-10-21"
_SAMPLING = ("temperature", "top_p", "top_k")
_sampling_of, _NO_SAMPLING = attrgetter(*_SAMPLING), (None,) * len(_SAMPLING)
_COUNTED = ("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config")
_ENDPOINT_AT_END = re.compile(r"/v1/messages/*(?=\?|$)")


class AnthropicOptions(Parameters):
    version: Annotated[str, BeforeValidator(str), Field(pattern=r"^\d{4}-\d\d-\d\d$")] | None = None
    """The `anthropic-version` to send, unless the client gives its own. By default 2026-10-21, or 2023-06-01 for a
    request with temperature, top_p or top_k, which only that one takes."""
    adaptive_thinking: bool = False
    """Send `reasoning_effort` as adaptive thinking with that effort, also to models that take a token budget."""


class _Normaliser(CitingNormaliser, MessagesNormaliser):
    delta_field = MessagesNormaliser.delta_field  # such a frame has no citation

    def on_frame(self, frame: Frame) -> None:
        super().on_frame(frame)
        if frame.payload and b'"citation' in frame.payload:
            match frame.json:
                case {"index": int(index), "delta": {"citation": citation}}:
                    self.cite_part(index, web_citation(citation))
                case {"index": int(index), "content_block": dict(block)}:
                    self._cite_block(index, block)

    def on_reply(self, body: Any) -> None:
        for index, block in enumerate(body.get("content") or ()):
            self._cite_block(index, block)
        super().on_reply(body)

    def _cite_block(self, index: int, block: Json) -> None:
        for citation in block.get("citations") or ():
            self.cite_part(index, web_citation(citation))

    def is_reported_call(self, block: Json) -> bool:
        return bool(block["type"] == "tool_use")  # Anthropic has run the others itself

    def finish_reason(self, reason: str) -> str:
        if reason == "schema_enforcement_failed":  # OpenAI has no word for this, and the calls must not be run
            message = "The model's output did not match the schema."
            raise StreamError(Violation.PROVIDER, Phase.NORMALISING, message, code=reason)
        return super().finish_reason(reason)


class Anthropic(Provider):
    """Anthropic's API. Its own clients pass through, and OpenAI chat clients are translated."""

    name_in_table = "anthropic"
    options_type = AnthropicOptions
    options: AnthropicOptions
    native = ANTHROPIC_APIS
    key_header = "x-api-key"

    def default_url(self) -> str | None:
        return "https://api.anthropic.com"

    def base_url(self) -> str | None:
        return _ENDPOINT_AT_END.sub("", super().base_url() or "")

    def pass_through(self, api: Api, path: str, body: Json, headers: Headers) -> Call:
        """The gateway must not cause a 400: it removes sampling fields if it chose either them or the version."""
        own_version = headers.get(_VERSION_HEADER)
        version = own_version or self._version(has_sampling=not body.keys().isdisjoint(_SAMPLING))
        dropped = []
        if api is Api.MESSAGES and version >= _FIRST_WITHOUT_SAMPLING:
            configured = {*self.config.defaults, *self.config.overrides}
            dropped = [name for name in _SAMPLING if name in body and (name in configured or not own_version)]
            for name in dropped:
                del body[name]
        return Call(path, body, {_VERSION_HEADER: version}, dropped)

    def _version(self, *, has_sampling: bool) -> str:
        return self.options.version or (_LAST_WITH_SAMPLING if has_sampling else _FIRST_WITHOUT_SAMPLING)

    def signers(self, model: str) -> Collection[str]:
        return (CLAUDE,)

    def chat(self, request: ChatRequest) -> Call:
        chosen = fit_thinking(request, prefer_adaptive=self.options.adaptive_thinking)
        claude.trim_prefill(request)
        body = messages_body(request)
        if chosen.setting:
            body["thinking"] = chosen.setting
        if chosen.effort:
            body.setdefault("output_config", {})["effort"] = chosen.effort
        if body["max_tokens"] is None:  # the API insists on a limit
            body["max_tokens"] = claude.output_limit(request, chosen)
        version = self._version(has_sampling=_sampling_of(request) != _NO_SAMPLING)
        if version < _FIRST_WITHOUT_SAMPLING:
            body |= request.take_as(*_SAMPLING)
        if stops := claude.stops(request):
            body["stop_sequences"] = stops
        body = merged(self.take_configured(request), body)
        return Call("/v1/messages", body, {_VERSION_HEADER: version})

    def count_tokens(self, request: ChatRequest) -> Call:
        call = self.chat(request)
        return Call("/v1/messages/count_tokens", only(call.body, *_COUNTED), call.headers)

    def normaliser(self, request: GenerationRequest, headers: Headers) -> Normaliser:
        return _Normaliser(request.model, self.limits)

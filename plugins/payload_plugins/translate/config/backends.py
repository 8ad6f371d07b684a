"""The parameters of `translate`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from payload_plugins.common.upstreams import (
    HeaderValue,
    SentHeader,
    UpstreamName,
    UpstreamUrl,
    check_headers,
    check_names_differ,
    set_headers,
)
from payload_plugins.translate.config.groups import GroupConfig, entries
from payload_plugins.translate.config.registry import find_provider
from payload_plugins.translate.models.rules import ModelRule
from payload_processor import Headers, Parameters, Secret
from payload_processor.internal import suggest_or_list

BACKEND_HEADER = "x-gateway-backend"


def _endpoint(text: str) -> str:
    if not re.fullmatch(r"[A-Z]+ /\S*", text):
        raise ValueError('expected a method and a path, such as "POST /v1/classify"')
    return text


class BackendConfig(Parameters):
    name: UpstreamName
    """Sent to Envoy as x-gateway-backend. Letters, digits, dots, dashes and underscores."""
    provider: str
    """openai, azure, anthropic, gemini, vertex, bedrock, ollama, cohere, mistral, huggingface, or one installed."""
    url: UpstreamUrl | None = None
    """The base address, as the provider's own SDK takes it, or `{env: NAME}`. Optional if it has a public one."""
    models: list[str] = Field(default_factory=lambda: ["*"])
    """The client's model names, as globs. The first backend that matches wins. An empty list is for side calls only."""
    model: str | None = None
    """The name to send upstream, in place of the client's."""
    strip_prefix: str | None = Field(default=None, min_length=1)
    """Taken off the client's model name where no `model` replaces it, so that groq/llama is sent as llama."""
    api_key: Secret | None = None
    """The provider's key."""
    api_key_header: SentHeader | None = None
    """The header for the key, in place of the provider's usual one. Only authorization gets "Bearer " in front."""
    forward_credentials: bool = False
    """Send the client's own key upstream. apiKey then serves clients that send none."""
    forward_headers: list[str] = Field(default_factory=list)
    """Headers of the client, as globs, that this backend gets besides those of its API."""
    share_stored_state: bool = False
    """Lets any client use any response or conversation that this provider stores."""
    headers: dict[SentHeader, HeaderValue] = Field(default_factory=dict)
    """More request headers. A value is text or a secret."""
    remove_response_headers: list[SentHeader] = Field(default_factory=list)
    """Response headers to remove, besides set-cookie."""
    defaults: dict[str, Any] = Field(default_factory=dict)
    """Request fields, by OpenAI's names, to use when the client gives none."""
    overrides: dict[str, Any] = Field(default_factory=dict)
    """Request fields that replace the client's, under any spelling. Null removes a field."""
    model_rules: list[ModelRule] = Field(default_factory=list)
    """Corrections and additions to the built-in table of what each model accepts. A later entry wins."""
    strict: bool | None = None
    """In place of the plugin's strict, for this backend."""
    extra_paths: list[Annotated[str, AfterValidator(_endpoint)]] = Field(default_factory=list)
    """More endpoints to pass through with the key, such as "POST /v1/classify" or "GET /v1/files/*"."""
    max_concurrent: int | None = Field(default=None, ge=1)
    """The most requests that one gateway keeps open to it. More go to a group's next backend, or get a 429."""
    price_list: str | None = None
    """Whose list prices apply, such as groq, or none for a server of your own. By default its address decides."""
    priced_as: str | None = None
    """The model whose list price applies, for a deployment whose name does not say."""
    options: Annotated[Any, Field(json_schema_extra={"type": "object"})] = Field(default={}, validate_default=True)
    """The provider's own settings."""

    @field_validator("provider")
    @classmethod
    def _is_installed(cls, name: str) -> str:
        find_provider(name)
        return name

    @field_validator("price_list")
    @classmethod
    def _is_a_vendor(cls, name: str | None) -> str | None:
        if name is not None and name != "none":
            from payload_plugins.prices.listed import VENDORS  # large, and only for configs that count money

            if name not in VENDORS:
                raise ValueError(f'no price list is named "{name}"{suggest_or_list(name, [*VENDORS, "none"])}')
        return name

    @field_validator("models", "forward_headers", mode="before")
    @classmethod
    def _one_is_a_list(cls, models: Any) -> Any:
        return [models] if isinstance(models, str) else models

    @field_validator("defaults", "overrides")
    @classmethod
    def _leaves_the_model(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if "model" in fields:
            raise ValueError("set the model through the backend's own model key")
        return fields

    @field_validator("options")
    @classmethod
    def _suits_the_provider(cls, options: Any, info: ValidationInfo) -> Any:
        if "provider" not in info.data:
            return options
        name = info.data["provider"]
        kind = find_provider(name).options_type
        keys = [field.alias or key for key, field in kind.model_fields.items()]
        for key in options if isinstance(options, dict) else ():
            if key not in keys and key not in kind.model_fields:
                raise ValueError(f'{name} has no option "{key}"{suggest_or_list(str(key), keys)}')
        return kind.model_validate({} if options is None else options, context=info.context)

    @model_validator(mode="after")
    def _headers_are_legal(self) -> Self:
        check_headers(self.headers, self.api_key)
        return self

    def add_headers(self, headers: Headers) -> None:
        set_headers(headers, self.headers)


class TranslateParameters(Parameters):
    backends: list[BackendConfig] = Field(min_length=1)
    """The model servers, in the order in which their models are matched."""
    groups: list[GroupConfig] = Field(default_factory=list)
    """Models that several backends serve, with weights and fallbacks. These are matched before the backends' models."""
    unmatched: Literal["reject", "pass"] = "reject"
    """For a model that no backend serves: answer 404, or let the request go on untouched."""
    strict: bool = False
    """Answer 400 rather than drop a request field that the backend cannot take."""

    @field_validator("backends")
    @classmethod
    def _names_differ(cls, backends: list[BackendConfig]) -> list[BackendConfig]:
        check_names_differ([backend.name for backend in backends], "backend")
        return backends

    @field_validator("groups")
    @classmethod
    def _name_backends(cls, groups: list[GroupConfig], info: ValidationInfo) -> list[GroupConfig]:
        names = [backend.name for backend in info.data.get("backends", ())]
        for group in groups if names else ():
            for entry in entries([*group.backends, *group.fallbacks]):
                if entry.name not in names:
                    problem = f'the group for {", ".join(group.models)} names "{entry.name}", which is no backend'
                    raise ValueError(problem + suggest_or_list(entry.name, names))
        return groups

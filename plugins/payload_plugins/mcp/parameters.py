"""The parameters of `mcp`."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from payload_plugins.common.upstreams import (
    HeaderValue,
    SentHeader,
    UpstreamName,
    UpstreamUrl,
    check_headers,
    check_names_differ,
    set_headers,
)
from payload_processor import Headers, Parameters, Secret
from payload_processor.internal import config_path


class PinsConfig(Parameters):
    file: Path
    """Where `payload-processor mcp pin` saves the definitions. Until it exists, the server seems to have none."""
    on_change: Literal["serve-pinned", "hide", "log"] = "serve-pinned"
    """For a definition that differs from its pin: list the pinned one, list none, or only count and log it."""

    @field_validator("file")
    @classmethod
    def _beside_the_config(cls, file: Path, info: ValidationInfo) -> Path:
        return config_path(file, info)


class ServerConfig(Parameters):
    name: UpstreamName
    """Clients reach the server at /mcp/NAME. Letters, digits, dots, dashes and underscores."""
    url: UpstreamUrl
    """The server's Streamable HTTP endpoint, with its path, or `{env: NAME}`."""
    api_key: Secret | None = None
    """The server's credential. No client's key is passed on."""
    api_key_header: SentHeader = "authorization"
    """The header for the credential. Only authorization gets "Bearer " in front."""
    headers: dict[SentHeader, HeaderValue] = Field(default_factory=dict)
    """More request headers. A value is text or a secret."""
    forward_headers: list[str] = Field(default_factory=list)
    """Headers of the client, as globs, that the server gets besides those of the protocol."""
    pins: PinsConfig | None = None
    """Holds the server to definitions that you have reviewed."""

    @model_validator(mode="after")
    def _headers_are_legal(self) -> Self:
        check_headers(self.headers, self.api_key)
        return self

    @property
    def secrets(self) -> list[Secret]:
        return [value for value in (self.api_key, *self.headers.values()) if isinstance(value, Secret)]

    def add_headers(self, headers: Headers) -> None:
        if self.api_key is not None:
            key = self.api_key.value
            is_bare = self.api_key_header == "authorization" and not key.lower().startswith("bearer ")
            headers[self.api_key_header] = f"Bearer {key}" if is_bare else key
        set_headers(headers, self.headers)


class McpParameters(Parameters):
    servers: list[ServerConfig] = Field(min_length=1)
    """Each is served at a path of its own."""

    @field_validator("servers")
    @classmethod
    def _differ(cls, servers: list[ServerConfig]) -> list[ServerConfig]:
        check_names_differ([server.name for server in servers], "server")
        files = [server.pins.file for server in servers if server.pins]
        if shared := next((file for file in files if files.count(file) > 1), None):
            raise ValueError(f"two servers keep their pins in {shared}; give each a file of its own")
        return servers

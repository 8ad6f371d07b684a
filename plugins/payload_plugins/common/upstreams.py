"""Parameters of the places that the gateway sends requests to."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Discriminator, Tag, TypeAdapter, ValidationInfo

from payload_processor import HeaderName, Headers, Reject, Secret
from payload_processor.internal import BACKEND_HEADER

_NOT_OURS_TO_SET = ("host", "content-length", "content-encoding", "transfer-encoding", BACKEND_HEADER)


def _fits_a_header_and_a_path(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", name):
        raise ValueError("use letters, digits, dots, dashes and underscores: at most 128, and first a letter or digit")
    return name


def _is_address(url: str) -> str:
    parts = urlsplit(url := url.strip())
    is_plain = re.fullmatch(r"[!-~]+", url) and "@" not in parts.netloc
    if not is_plain or parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected http://host:port or https://host, in ASCII and with no password")
    return url


def _from_variable(url: Any, info: ValidationInfo) -> Any:
    if not isinstance(url, dict):
        return url
    if url.keys() != {"env"}:
        raise ValueError("expected an address, or {env: NAME}")
    value = TypeAdapter(Secret).validate_python(url, context=info.context).value
    # Commands that go without secrets get an address that leads nowhere.
    return f"https://{value}.invalid/v1" if value == f"placeholder-for-{url['env']}" else value


def _editable(name: str) -> str:
    if name in _NOT_OURS_TO_SET or name.startswith((":", "x-envoy-")):
        raise ValueError(f"{name} cannot be changed here")
    return name


def _text_or_secret(value: Any) -> str:
    return "secret" if isinstance(value, dict | Secret) else "text"


def set_headers(headers: Headers, configured: Mapping[str, str | Secret]) -> None:
    for name, value in configured.items():
        headers[name] = value if isinstance(value, str) else value.value


def check_headers(configured: Mapping[str, str | Secret], api_key: Secret | None) -> None:
    """Raises ValueError for a value that no header can have."""
    try:
        set_headers(Headers(), {**configured, "apiKey": api_key or ""})
    except Reject as error:
        raise ValueError(error.message) from None


def check_names_differ(names: Sequence[str], kind: str) -> None:
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f'two {kind}s are named "{repeated}"; rename one')


UpstreamName = Annotated[str, AfterValidator(_fits_a_header_and_a_path)]
UpstreamUrl = Annotated[
    str, AfterValidator(_is_address), BeforeValidator(_from_variable, json_schema_input_type=str | dict[str, str])
]
SentHeader = Annotated[HeaderName, AfterValidator(_editable)]
HeaderValue = Annotated[Annotated[str, Tag("text")] | Annotated[Secret, Tag("secret")], Discriminator(_text_or_secret)]

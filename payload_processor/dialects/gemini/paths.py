"""A request's path names its model and its method: /v1beta/models/MODEL:generateContent."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, quote

from payload_processor.api.errors import Reject
from payload_processor.api.messages.headers import Headers, came_with
from payload_processor.dialects.common.paths import plain_path

# A model's name may hold slashes and colons. On Vertex, google-genai puts the `org` of `org/llama` in the
# publisher's place (t_model in its _transformers.py).
_CALL = re.compile(r"(?:/publishers/([^/]+))?/(models|tunedModels|endpoints)/(.+):([a-z]+)$", re.IGNORECASE | re.DOTALL)
_GOOGLES_OWN = re.compile(r"^[^?]*/(?:v1(?:alpha|beta1?)/models|publishers/google/)")


class Call(NamedTuple):
    model: str
    method: str  # in lower case
    prefix: str  # the path up to the model
    is_vertex: bool


def call_in(path: str) -> Call | None:
    plain = plain_path(path)
    if (found := _CALL.search(plain)) is None:
        return None
    publisher, collection, name, method = found.groups()
    owner = collection if collection.lower() != "models" else "" if publisher in (None, "google") else publisher
    return Call(f"{owner}/{name}" if owner else name, method.lower(), plain[: found.start()], publisher is not None)


def is_from_google_client(headers: Headers) -> bool:
    """For paths that other vendors have too, such as /v1/models."""
    has_header = "x-goog-api-client" in headers or came_with(headers, "x-goog-api-key")
    return has_header or _GOOGLES_OWN.search(headers.get(":path", "")) is not None


def asks_for_events(path: str) -> bool:
    """Without alt=sse, a stream is one growing JSON array."""
    return any(name in ("alt", "$alt") and value == "sse" for name, value in parse_qsl(path.partition("?")[2]))


def with_model(path: str, model: str) -> str:
    call, (_, mark, query) = call_in(path), path.partition("?")
    if call is not None:
        collection = "/publishers/google/models" if call.is_vertex else "/models"
        method = plain_path(path).rpartition(":")[2]
        changed = quote(f"{call.prefix}{collection}/{model}:{method}", safe="/:@", errors="replace") + mark + query
        if (named := call_in(changed)) and named.model == model:  # so it has not left its place
            return changed
    raise Reject(400, f'The model name "{model[:200]}" cannot be used in a path.', code="invalid_model")

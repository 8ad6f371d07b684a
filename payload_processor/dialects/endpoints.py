"""The one table of endpoints."""

import re
from collections.abc import Mapping
from functools import lru_cache
from types import MappingProxyType

from payload_processor.api.content.dialect import Dialect
from payload_processor.api.messages.headers import Headers
from payload_processor.dialects.chat.dialect import Chat, Completions
from payload_processor.dialects.common.base import WireDialect
from payload_processor.dialects.common.paths import plain_path as plain_path
from payload_processor.dialects.gemini import dialect as gemini
from payload_processor.dialects.gemini.paths import is_from_google_client
from payload_processor.dialects.messages.dialect import CountTokens, Messages
from payload_processor.dialects.other import Embeddings, Other, StoredReply
from payload_processor.dialects.responses.dialect import Compact, InputTokens, Responses
from payload_processor.dialects.responses.fetched import FetchedResponse
from payload_processor.dialects.services.dialects import Images, Moderations, Rerank, Speech, Transcriptions

OTHER = Other()
# A POST matches by the end of its path, since gateways and Azure put a prefix before these. The first match wins.
_BY_SUFFIX: dict[str, WireDialect] = {
    "/chat/completions": Chat("/v1/chat/completions"),
    "/completions": Completions("/v1/completions"),
    "/embeddings": Embeddings("/v1/embeddings"),
    "/responses": Responses("/v1/responses"),
    "/responses/input_tokens": InputTokens("/v1/responses/input_tokens"),
    "/responses/compact": Compact("/v1/responses/compact"),
    "/v1/messages": Messages("/v1/messages"),
    "/v1/messages/count_tokens": CountTokens("/v1/messages/count_tokens"),
    "/audio/transcriptions": Transcriptions("/v1/audio/transcriptions", "openai-transcriptions"),
    "/audio/translations": Transcriptions("/v1/audio/translations", "openai-translations"),
    "/audio/speech": Speech("/v1/audio/speech"),
    "/images/generations": Images("/v1/images/generations", "openai-image-generations"),
    "/images/edits": Images("/v1/images/edits", "openai-image-edits"),
    "/images/variations": Images("/v1/images/variations", "openai-image-variations"),
    "/moderations": Moderations("/v1/moderations"),
    "/rerank": Rerank("/v1/rerank"),
}
ENDPOINTS: Mapping[str, Dialect] = MappingProxyType(
    {dialect.endpoint: dialect for dialect in (*_BY_SUFFIX.values(), *gemini.BY_METHOD.values())}
)

_STORED_REPLY, _FETCHED_RESPONSE = StoredReply(), FetchedResponse()
# The calls that answer with what a model wrote for an earlier request.
_STORED_REPLY_PATHS = {
    "GET": re.compile(
        r"/(?:responses/[^/]+(?:/input_items)?|chat/completions(?:/[^/]+(?:/messages)?)?"
        r"|conversations/[^/]+/items(?:/[^/]+)?|messages/batches/[^/]+/results)$"
    ),
    "POST": re.compile(r"/responses/[^/]+/cancel$"),
}
_MAX_CACHED_PATH = 256


def dialect_for(method: str, path: str) -> WireDialect:
    return _look_up(method, path) if len(path) <= _MAX_CACHED_PATH else _look_up.__wrapped__(method, path)


def error_dialect(dialect: WireDialect, headers: Headers) -> WireDialect:
    """All vendors have paths such as /v1/models, and there only a header or a version tells their clients apart."""
    if dialect is not OTHER:
        return dialect
    if "anthropic-version" in headers:
        return _BY_SUFFIX["/v1/messages"]
    return gemini.GENERATE_CONTENT if is_from_google_client(headers) else OTHER


@lru_cache(maxsize=256)
def _look_up(method: str, path: str) -> WireDialect:
    plain = plain_path(path).lower()
    if method == "POST":
        for suffix, dialect in _BY_SUFFIX.items():
            if plain.endswith(suffix):
                return dialect
        if ":" in plain and (of_gemini := gemini.dialect_of(path)):
            return of_gemini
    stored = _STORED_REPLY_PATHS.get(method)
    if not (found := stored and stored.search(plain)):
        return OTHER
    return _FETCHED_RESPONSE if found[0].startswith("/responses/") else _STORED_REPLY

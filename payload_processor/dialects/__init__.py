"""The client APIs: where text, tools, usage and errors live in each, and which path speaks which."""

import posixpath
from functools import lru_cache
from urllib.parse import unquote

from payload_processor.dialects.chat.dialect import Chat, Completions
from payload_processor.dialects.common.base import WireDialect
from payload_processor.dialects.messages.dialect import CountTokens, Messages
from payload_processor.dialects.other import Embeddings, Other
from payload_processor.dialects.responses.dialect import Responses

OTHER = Other()
# By suffix, since gateways and Azure put a prefix before these. The first match wins.
_BY_SUFFIX: tuple[tuple[str, WireDialect], ...] = (
    ("/chat/completions", Chat()),
    ("/completions", Completions()),
    ("/embeddings", Embeddings()),
    ("/responses", Responses()),
    ("/v1/messages", Messages()),
    ("/v1/messages/count_tokens", CountTokens()),
)
_MAX_CACHED_PATH = 256


def dialect_for(method: str, path: str) -> WireDialect:
    if method != "POST":
        return OTHER
    return _by_path(path) if len(path) <= _MAX_CACHED_PATH else _by_path.__wrapped__(path)


@lru_cache(maxsize=256)
def _by_path(path: str) -> WireDialect:
    # Backends decode and tidy a path before they route it, so a disguised one must be seen for what it is.
    plain = posixpath.normpath("/" + unquote(path.partition("?")[0].partition("#")[0])).lower()
    return next((dialect for suffix, dialect in _BY_SUFFIX if plain.endswith(suffix)), OTHER)

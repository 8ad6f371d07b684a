"""What request headers say about the client."""

import re
from collections.abc import Iterable

CREDENTIALS = ("authorization", "proxy-authorization", "cookie", "api-key", "x-api-key", "x-goog-api-key")
_PART_OF_AN_API = re.compile(r":|(host|user-agent|x-request-id)$|accept|(content|anthropic|openai|x-amz|x-goog|x-hf)-")


def private(names: Iterable[str]) -> list[str]:
    """Those of the headers that a provider has no use for. `translate` replaces credentials itself."""
    return [name for name in names if name not in CREDENTIALS and not _PART_OF_AN_API.match(name)]

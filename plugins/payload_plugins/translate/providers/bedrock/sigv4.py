"""Signature Version 4, as botocore's `SigV4Auth` makes it. That class takes a quarter of a request's time.

https://docs.aws.amazon.com/IAM/latest/UserGuide/reference_sigv-create-signed-request.html
"""

import hmac
import time
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from payload_plugins.translate import Outgoing
from payload_processor import Secret

_ALGORITHM = "AWS4-HMAC-SHA256"
_NEVER_SIGNED = "x-amzn-trace-id"  # load balancers add to it


@dataclass(frozen=True, slots=True)
class Keys:
    id: Secret
    secret: Secret
    token: Secret | None = None


class _Start(NamedTuple):
    """All of a signature that does not depend on the body."""

    added: dict[str, str]
    canonical: str  # up to the body's hash
    body_hash: str | None  # if a header gives it
    signer: hmac.HMAC  # has read the text to sign, up to the canonical request's hash
    authorization: str  # up to the signature


class SigV4:
    """Serves all requests to Bedrock in one region, from any thread."""

    def __init__(self, region: str) -> None:
        self._region = region
        self._start = lru_cache(maxsize=32)(self._make_start)  # it holds for a second

    def headers_for(self, outgoing: Outgoing, keys: Keys, now: float) -> dict[str, str]:
        """Covers only the headers that AWS insists on, since proxies on the way may change others."""
        headers = outgoing.headers
        given = [(name, headers[name]) for name in headers if name == "content-type" or name.startswith("x-amz")]
        credentials = keys.id.value, keys.secret.value, keys.token.value if keys.token else ""
        start = self._start(outgoing.method, outgoing.url, tuple(given), credentials, int(now))
        body_hash = sha256(outgoing.body).hexdigest() if start.body_hash is None else start.body_hash
        signer = start.signer.copy()
        signer.update(sha256((start.canonical + body_hash).encode()).hexdigest().encode())
        return {"authorization": start.authorization + signer.hexdigest(), **start.added}

    def _make_start(
        self, method: str, url: str, given: tuple[tuple[str, str], ...], credentials: tuple[str, str, str], now: int
    ) -> _Start:
        key_id, secret, token = credentials
        added = {"x-amz-date": (stamp := time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now)))}
        if token:
            added["x-amz-security-token"] = token
        host, path_and_query = _canonical_url(url)
        signed = {"host": host, **{name: value for name, value in given if name != _NEVER_SIGNED}, **added}
        names = sorted(signed)
        lines = "".join(f"{name}:{' '.join(signed[name].split())}\n" for name in names)
        listed, scope = ";".join(names), f"{stamp[:8]}/{self._region}/bedrock/aws4_request"
        key = f"AWS4{secret}".encode()
        for step in scope.split("/"):
            key = hmac.digest(key, step.encode(), "sha256")
        return _Start(
            added,
            f"{method.upper()}\n{path_and_query}\n{lines}\n{listed}\n",
            signed.get("x-amz-content-sha256"),
            hmac.new(key, f"{_ALGORITHM}\n{stamp}\n{scope}\n".encode(), "sha256"),
            f"{_ALGORITHM} Credential={key_id}/{scope}, SignedHeaders={listed}, Signature=",
        )


@lru_cache(maxsize=64)
def _canonical_url(url: str) -> tuple[str, str]:
    """The host, and the two lines for the path and the query."""
    from botocore.utils import normalize_url_path

    parts = urlsplit(url)
    pairs = sorted(pair.partition("=")[::2] for pair in parts.query.split("&")) if parts.query else []
    query = "&".join(f"{name}={value}" for name, value in pairs)
    return parts.netloc, f"{quote(normalize_url_path(parts.path), safe='/~')}\n{query}"

"""Signature Version 4, as botocore's `SigV4Auth` makes it. That class takes a quarter of a request's time.

https://docs.aws.amazon.com/IAM/latest/UserGuide/reference_sigv-create-signed-request.html
"""

import hmac
import time
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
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


class SigV4:
    """Serves all requests to Bedrock in one region, from any thread."""

    def __init__(self, region: str) -> None:
        self._region = region
        self._derived = ("", "", b"")  # a secret and a scope, and the key that they give

    def headers_for(self, outgoing: Outgoing, keys: Keys, now: float) -> dict[str, str]:
        """Covers only the headers that AWS insists on, since proxies on the way may change others."""
        added = {"x-amz-date": (stamp := time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now)))}
        if keys.token and keys.token.value:
            added["x-amz-security-token"] = keys.token.value
        host, path_and_query = _canonical_url(outgoing.url)
        signed = {"host": host}
        for name in outgoing.headers:
            if name == "content-type" or (name.startswith("x-amz") and name != _NEVER_SIGNED):
                signed[name] = outgoing.headers[name]
        signed |= added
        names = sorted(signed)
        lines = "".join([f"{name}:{' '.join(signed[name].split())}\n" for name in names])
        body_hash = signed.get("x-amz-content-sha256")
        if body_hash is None:
            body_hash = sha256(outgoing.body).hexdigest()
        listed, scope = ";".join(names), f"{stamp[:8]}/{self._region}/bedrock/aws4_request"
        canonical = f"{outgoing.method.upper()}\n{path_and_query}\n{lines}\n{listed}\n{body_hash}"
        text = f"{_ALGORITHM}\n{stamp}\n{scope}\n{sha256(canonical.encode()).hexdigest()}"
        signature = hmac.digest(self._key(keys.secret.value, scope), text.encode(), "sha256").hex()
        credential = f"Credential={keys.id.value}/{scope}, SignedHeaders={listed}, Signature={signature}"
        return {"authorization": f"{_ALGORITHM} {credential}", **added}

    def _key(self, secret: str, scope: str) -> bytes:
        known_secret, known_scope, key = self._derived
        if (known_secret, known_scope) != (secret, scope):
            key = f"AWS4{secret}".encode()
            for step in scope.split("/"):
                key = hmac.digest(key, step.encode(), "sha256")
            self._derived = (secret, scope, key)
        return key


@lru_cache(maxsize=64)
def _canonical_url(url: str) -> tuple[str, str]:
    """The host, and the two lines for the path and the query."""
    from botocore.utils import normalize_url_path

    parts = urlsplit(url)
    pairs = sorted(pair.partition("=")[::2] for pair in parts.query.split("&")) if parts.query else []
    query = "&".join(f"{name}={value}" for name, value in pairs)
    return parts.netloc, f"{quote(normalize_url_path(parts.path), safe='/~')}\n{query}"

"""Who may read /metrics, as Kubernetes sees it: a TokenReview, and then a SubjectAccessReview."""

import hashlib
import http.client
import logging
import threading
from http import HTTPStatus
from time import monotonic

from payload_processor.server.admin.api_server import ApiServer, find_api_server

log = logging.getLogger(__name__)
ALLOWED_SECONDS = 60
REFUSED_SECONDS = 10
MAX_REMEMBERED = 1024
MAX_TOKEN_CHARS = 16_384
MAX_REVIEWS_AT_ONCE = 4  # whoever reaches the port must not be able to flood the API server through us
_WAIT_SECONDS = 5


class MetricsAuth:
    """Called from the metrics port's threads."""

    def __init__(self, api: ApiServer | None = None) -> None:
        self._api = api or find_api_server()
        self._verdicts: dict[bytes, tuple[HTTPStatus, float]] = {}
        self._lock = threading.Lock()
        self._reviews = threading.Semaphore(MAX_REVIEWS_AT_ONCE)

    def check(self, authorization: str) -> HTTPStatus:
        scheme, _, token = authorization.strip().partition(" ")
        if scheme.lower() != "bearer" or not 0 < len(token := token.strip()) <= MAX_TOKEN_CHARS:
            return HTTPStatus.UNAUTHORIZED
        key = hashlib.sha256(token.encode()).digest()
        verdict, until = self._verdicts.get(key, (HTTPStatus.UNAUTHORIZED, 0))
        if monotonic() < until:
            return verdict
        if not self._reviews.acquire(timeout=_WAIT_SECONDS):
            return HTTPStatus.TOO_MANY_REQUESTS
        try:
            verdict = self._review(token)
        except (OSError, ValueError, http.client.HTTPException) as error:
            log.error("cannot check a token for /metrics: %s", error)
            return HTTPStatus.SERVICE_UNAVAILABLE
        finally:
            self._reviews.release()
        self._remember(key, verdict)
        return verdict

    def _review(self, token: str) -> HTTPStatus:
        identity = self._api.review("authentication.k8s.io", "TokenReview", {"token": token})
        if identity.get("authenticated") is not True:
            return HTTPStatus.UNAUTHORIZED
        user = identity.get("user", {})
        question = {
            "user": user.get("username"),
            **{name: user[name] for name in ("uid", "groups", "extra") if name in user},
            "nonResourceAttributes": {"path": "/metrics", "verb": "get"},
        }
        access = self._api.review("authorization.k8s.io", "SubjectAccessReview", question)
        return HTTPStatus.OK if access.get("allowed") is True else HTTPStatus.FORBIDDEN

    def _remember(self, key: bytes, verdict: HTTPStatus) -> None:
        with self._lock:
            self._verdicts.pop(key, None)
            if len(self._verdicts) >= MAX_REMEMBERED:
                del self._verdicts[next(iter(self._verdicts))]
            seconds = ALLOWED_SECONDS if verdict == HTTPStatus.OK else REFUSED_SECONDS
            self._verdicts[key] = (verdict, monotonic() + seconds)

"""Who made a response. A later filter's refusal looks like a backend's, and must never be retried into a success."""

from payload_processor.api.attempts import FindOrigin, Origin, from_backend
from payload_processor.api.messages.response import InferenceResponse

FROM_BACKEND = "via_upstream"
SERVICE_TIME_HEADER = "x-envoy-upstream-service-time"  # the router adds it to a backend's response, unless told not to
# Envoy's `response.code_details`, by how they start. Its router gives them, so every filter has agreed.
_DETAILS: dict[str, Origin] = {
    FROM_BACKEND: "backend",
    "upstream_reset_before_response_started": "unreachable",
    "no_healthy_upstream": "unreachable",
    "response_timeout": "timeout",
    "upstream_response_timeout": "timeout",
    "upstream_per_try": "timeout",
    "stream_idle_timeout": "idle",  # except this one, which a filter that hangs gives too
}
# The same by the body, for an Envoy that does not send the attribute.
_BODIES: dict[bytes, Origin] = {
    b"upstream connect error": "unreachable",
    b"no healthy upstream": "unreachable",
    b"upstream request timeout": "timeout",
}
_MAY_BE_NO_ROUTE = (None, "cluster_not_found", "direct_response")
_NO_ROUTE_CODE = b'"code":"no_route"'


def origin_by(details: str | None) -> FindOrigin:
    """`details` are Envoy's `response.code_details`, if it gave them."""
    if details == FROM_BACKEND:
        return from_backend
    return lambda response: (_origin_of(response, details), details or "")


def _origin_of(response: InferenceResponse, details: str | None) -> Origin:
    """When in doubt, it was a filter."""
    if details is None and SERVICE_TIME_HEADER in response.headers:
        return "backend"
    if details is not None and (start := next(filter(details.startswith, _DETAILS), None)):
        return _DETAILS[start]
    if response.status < 500:
        return "filter"
    body = response.raw[:1024]
    if details in _MAY_BE_NO_ROUTE and _NO_ROUTE_CODE in body:
        return "no_route"
    opening = next(filter(body.startswith, _BODIES), None)
    return _BODIES[opening] if opening and details is None else "filter"

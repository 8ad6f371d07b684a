"""Envoy's routes, and the wording of its refusals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from payload_processor.api.contracts.translation import BACKEND_HEADER, Upstream
from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.api.network.waits import DEFAULT_WAIT_SECONDS
from payload_processor.server.envoy.clusters import EXTENSIONS, with_scheme
from payload_processor.server.envoy.egress import Egress, added_headers
from payload_processor.server.envoy.options import EnvoyOptions, Json

_MARGIN_SECONDS = 30  # so that a group gives up, and says why, before Envoy does


@dataclass(frozen=True)
class Routing:
    routes: list[Json]
    clusters: list[Json]
    refusals: list[Json]  # mappers of Envoy's own replies


def idle_timeout(backends: Sequence[Upstream]) -> str:
    """How long a request may go without a byte in either direction."""
    return f"{math.ceil(max([DEFAULT_WAIT_SECONDS, *(one.wait_seconds for one in backends)])) + _MARGIN_SECONDS}s"


def routing(backends: Sequence[Upstream], upstream: str, options: EnvoyOptions, egress: Egress) -> Routing:
    routes: list[Json] = []
    clusters = []

    def lead(match: Json, cluster: str, url: str, *, prefix: str = "") -> None:
        way = egress.way_to(cluster, url)
        clusters.append(way.cluster)
        action: Json = {"cluster": cluster, "timeout": "0s", "host_rewrite_literal": urlsplit(with_scheme(url)).netloc}
        action |= {"retry_policy": way.retry_policy} | ({"prefix_rewrite": prefix + "/"} if prefix else {})
        headers = {"request_headers_to_add": added_headers(way.headers)} if way.headers else {}
        routes.append({"match": match, "route": action, **headers})

    identities = list(_identity_headers(options.http_filters))
    # A key must reach only its own backend: one route each, and a refusal for any other name.
    for backend in backends:
        lead(_header_is(BACKEND_HEADER, backend.name), f"backend.{backend.name}", backend.url)
        routes[-1]["name"] = backend.name
        routes[-1]["request_headers_to_remove"] = sorted({BACKEND_HEADER, *backend.withheld, *identities})
    routes.append(_dead_end({"prefix": "/", "headers": [{"name": BACKEND_HEADER, "present_match": True}]}))
    refusals = [_refusal(502, f"No route leads to the backend in {BACKEND_HEADER}.", names_backend=True)]
    for index, route in enumerate(options.routes):
        lead(_header_is(route.header, route.model), f"route.{index}", route.url, prefix=_path_prefix(route.url))
    if upstream:
        lead({"prefix": "/"}, "upstream", upstream, prefix=_path_prefix(upstream))
    else:
        routes.append(_dead_end({"prefix": "/"}))
        unclaimed = "No backend claims this request, and the gateway has no --upstream."
        refusals.append(_refusal(404, unclaimed, names_backend=False))
    if (idle := idle_timeout(backends)) != idle_timeout(()):  # a reload can change routes, but not their listener
        for one in routes:
            one["route"]["idle_timeout"] = idle
    return Routing(routes, clusters, [*refusals, _broken_reply()])


def _identity_headers(filters: list[Json]) -> Iterator[str]:
    """The headers in which Envoy's own authentication filters name the client."""
    for config in (entry.get("typed_config") or {} for entry in filters):
        providers = (config.get("providers") or {}).values()
        names = [
            (config.get("forwarding") or {}).get("header"),
            *(provider.get("forward_payload_header") for provider in providers),
            *(claim.get("header_name") for provider in providers for claim in provider.get("claim_to_headers") or ()),
        ]
        yield from (str(name).lower() for name in names if name)


def _header_is(name: str, value: str) -> Json:
    return {"prefix": "/", "headers": [{"name": name, "string_match": {"exact": value}}]}


def _path_prefix(url: str) -> str:
    """With /v1 at its end, the URL is a base as the OpenAI SDK takes it, and clients send /v1 themselves."""
    return urlsplit(with_scheme(url)).path.rstrip("/").removesuffix("/v1")


def _dead_end(match: Json) -> Json:
    """A route to no cluster, which `_refusal` words.

    Envoy lifts its 1 MiB body limit only if the first match, before the processor has chosen a backend, is a real
    route. A `direct_response` is not.
    """
    return {"match": match, "route": {"cluster": "none"}}


def _refusal(status: int, message: str, *, names_backend: bool) -> Json:
    body = dump_json({"error": {"message": message, "type": "gateway_error", "param": None, "code": "no_route"}})
    no_cluster = {"response_flag_filter": {"flags": ["NC"]}}
    backend = {"header_filter": {"header": {"name": BACKEND_HEADER, "present_match": names_backend}}}
    return {
        "filter": {"and_filter": {"filters": [no_cluster, backend]}},
        "status_code": status,
        "body": {"inline_string": body.decode()},
        "body_format_override": {
            "text_format_source": {"inline_string": "%LOCAL_REPLY_BODY%"},
            "content_type": "application/json",
        },
    }


def _broken_reply() -> Json:
    """Words the error for a connection that breaks after the headers, which Envoy sends past the processor.

    It cannot know the client's API, so the body has the fields of both OpenAI's and Anthropic's errors.
    """
    expression = {
        "@type": EXTENSIONS + "access_loggers.filters.cel.v3.ExpressionFilter",
        "expression": "response.code_details.startsWith('upstream_reset_after_response_started')"
        " && xds.cluster_name.startsWith('backend.')",
    }
    is_broken = {"extension_filter": {"name": "envoy.access_loggers.extension_filters.cel", "typed_config": expression}}
    message = 'The backend "%ROUTE_NAME%" dropped the connection before its reply was complete.'
    error = {"message": message, "type": "api_error", "code": "backend_unreachable"}
    return {
        "filter": is_broken,
        "body_format_override": {"json_format": {"type": "error", "error": error}},
    }

"""Where Envoy sends a request to which the processor has added a provider's key."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from payload_processor.api.contracts.translation import BACKEND_HEADER, Upstream
from payload_processor.server.doctor.clusters import check_backend_tls, check_keepalive, leads_elsewhere
from payload_processor.server.doctor.findings import Finding, Level
from payload_processor.server.doctor.matching import admits, takes_all
from payload_processor.server.doctor.needs import Needs
from payload_processor.server.doctor.node import Node
from payload_processor.server.doctor.proxy import Listener, Proxy, Route, VirtualHost
from payload_processor.server.envoy.clusters import is_ip
from payload_processor.server.envoy.egress import BEFORE_SENDING

_NO_BACKEND = "_processor"  # what a group sends when it makes every attempt itself
_REFUSAL = '"code":"no_route"'
_HOST_REWRITES = ("host_rewrite_literal", "auto_host_rewrite", "host_rewrite_header", "host_rewrite")
_COPY = "`payload-processor envoy-config` prints"


def check_keys(proxy: Proxy, listener: Listener, host: VirtualHost, needs: Needs) -> Iterator[Finding]:
    for backend in needs.backends:
        yield from _check_backend(proxy, host, backend, needs)
    candidates = _candidates(host, _NO_BACKEND)
    if takers := [route for route in candidates if _forwards(proxy, route, _NO_BACKEND)]:
        problem = f"No route refuses an unknown {BACKEND_HEADER} first, so a new or removed backend's key goes here."
        fix = f"After the backends' routes and above all others, add the refusing route that {_COPY}."
        yield from (Finding(route.where, "routes", problem, fix) for route in takers)
    elif needs.groups and not (candidates and _words_refusal(listener, candidates[-1])):
        yield Finding(
            host.where,
            "direct_response",
            f"Groups need the refusal of an unknown {BACKEND_HEADER} to have a body that they know.",
            f"Have that route answer 502 with a body that contains {_REFUSAL}.",
            "an HTTPRouteFilter's directResponse",
        )


def _candidates(host: VirtualHost, backend: str) -> list[Route]:
    """The routes that a request for this backend can take, whatever its path and other headers are."""
    routes = []
    for route in host.routes:
        if admits(route, backend):
            routes.append(route)
            if takes_all(route, backend):
                break
    return routes


def _targets(route: Route, backend: str) -> list[str]:
    return [backend] if _cluster_is_named_by_processor(route) else route.clusters


def _cluster_is_named_by_processor(route: Route) -> bool:
    return route.action["cluster_header"].text.lower() == BACKEND_HEADER


def _forwards(proxy: Proxy, route: Route, backend: str) -> bool:
    """A route to a cluster that does not exist is a refusal."""
    targets = _targets(route, backend)
    return bool(route.action) and (not targets or any(name in proxy.clusters for name in targets))


def _check_backend(proxy: Proxy, host: VirtualHost, backend: Upstream, needs: Needs) -> Iterator[Finding]:
    name, is_routed = json.dumps(backend.name), False
    for route in _candidates(host, backend.name):
        if not _forwards(proxy, route, backend.name):
            continue
        if _cluster_is_named_by_processor(route) or not (admits(route, None) or admits(route, _NO_BACKEND)):
            is_routed = True
            yield from _check_own_route(proxy, route, backend, needs)
        else:
            yield Finding(
                route.where,
                "routes",
                f"A route that is not for the backend {name} can take its requests, and so its key.",
                f"Above it, put a route for every path that matches {BACKEND_HEADER}: {name}.",
                "a matter of using PathPrefix in your HTTPRoutes, and the chart's provider.envoyGateway.hostnames",
            )
    if not is_routed:
        fix = f"Add the route for {BACKEND_HEADER}: {name} and the cluster that {_COPY}."
        yield Finding(host.where, "routes", f"No route leads to the backend {name}.", fix)


def _check_own_route(proxy: Proxy, route: Route, backend: Upstream, needs: Needs) -> Iterator[Finding]:
    name, url, targets = json.dumps(backend.name), urlsplit(backend.url), _targets(route, backend.name)
    clusters = [proxy.clusters[target] for target in targets if target in proxy.clusters]
    if not targets or any(leads_elsewhere(proxy, cluster, backend) for cluster in clusters):
        problem = f"The route for the backend {name} can send its key to another server than {url.hostname}."
        yield Finding(route.where, "cluster", problem, "Name one cluster, with the host and port of the backend's URL.")
    for cluster in clusters:
        yield from check_backend_tls(cluster, backend)
        yield from check_keepalive(proxy, cluster)
    if list(route.inherited("request_mirror_policies")):
        problem = f"Requests for the backend {name} are copied to another cluster, with their key."
        yield Finding(
            route.where, "request_mirror_policies", problem, "Mirror only other routes.", "a RequestMirror filter"
        )
    if (
        url.scheme == "https"
        and not is_ip(url.hostname or "")
        and not any(route.action[way].value for way in _HOST_REWRITES)
    ):
        problem = f"The backend {name} would be sent the gateway's host name, and refuse the request."
        yield Finding(route.where, "host_rewrite_literal", problem, f"Set it to {url.hostname}.", "a URLRewrite filter")
    retries = route.inherited("retry_policy")
    triggers = set(retries["retry_on"].text.replace(",", " ").split()).difference(BEFORE_SENDING)
    if needs.groups and triggers and retries["num_retries"].number(1):
        problem = "Envoy repeats a failed attempt before the group can go on to its next backend."
        fix = f"On the backends' routes, retry only on {', '.join(BEFORE_SENDING)}."
        yield Finding(route.where, "retry_policy", problem, fix, "a BackendTrafficPolicy's retry")
    elif not retries and not needs.groups:
        problem = "A request fails if its connection to the backend does, even before anything was sent."
        fix = f"On the backends' routes, retry on {', '.join(BEFORE_SENDING)}."
        yield Finding(route.where, "retry_policy", problem, fix, "a BackendTrafficPolicy's retry", Level.ADVICE)


def _words_refusal(listener: Listener, route: Route) -> bool:
    if direct := route.node["direct_response"]:
        bodies = (direct["body"], direct["body_format"]["text_format_source"])
        return direct["status"].number() >= 500 and any(_REFUSAL in _content(body) for body in bodies)
    return any(_REFUSAL in _content(one["body"]) for one in listener.manager["local_reply_config"]["mappers"])


def _content(source: Node) -> str:
    with suppress(ValueError):
        return source["inline_string"].text or base64.b64decode(source["inline_bytes"].text).decode()
    return ""

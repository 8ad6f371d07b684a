"""The config of an Envoy that stands in front of this processor."""

import ipaddress
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from payload_processor.api.jsoncodec import dump_json
from payload_processor.api.translation import BACKEND_HEADER, Upstream
from payload_processor.extproc.wire import METADATA_NAMESPACE
from payload_processor.server.settings import Settings, SettingsError, setting

Json = dict[str, Any]
_TYPE = "type.googleapis.com/envoy.extensions."
# Each open stream takes a slot, and Envoy's default is 1,024.
_BREAKERS = {
    "thresholds": [dict.fromkeys(("max_connections", "max_requests", "max_pending_requests", "max_retries"), 100_000)]
}
# Envoy resets each call that we end. Past 1,000 queued resets, or 10,000 frames, it would close the connection.
_FLOOD_LIMITS = dict.fromkeys(("max_outbound_control_frames", "max_outbound_frames"), 1_000_000)
# Envoy retries a stream only until the processor's first reply. These waits add up to about four seconds, in which
# a request finds another worker, or a processor that has restarted.
_RETRIES = {
    "retry_on": "connect-failure,refused-stream,reset,cancelled,unavailable",
    "num_retries": 20,
    "retry_back_off": {"base_interval": "0.025s", "max_interval": "0.5s"},
}
# Workers that share a port are dealt connections at random, so Envoy needs several, and must keep renewing them.
_CONNECTIONS_PER_WORKER = 4
_REQUESTS_PER_CONNECTION = 100
_IDLE_TIMEOUT = "600s"  # the official SDKs wait this long for a reply


@dataclass(frozen=True)
class Gateway:
    """What `run` and `envoy-config` can be told beyond `serve`'s settings."""

    port: int = setting(8080, "port that clients connect to")
    upstream: str = setting("", "URL that gets the requests which no configured backend claims")


def bootstrap(settings: Settings, gateway: Gateway, upstreams: Sequence[Upstream]) -> Json:
    clusters = [_processor_cluster(settings), *(_backend_cluster(f"backend.{u.name}", u.url) for u in upstreams)]
    # A key must reach only its own backend: one route each, and a refusal for any other name.
    routes = [_route({"string_match": {"exact": u.name}}, f"backend.{u.name}", u.url) for u in upstreams]
    routes.append(_dead_end({"present_match": True}))
    refusals = [_refusal(502, f"No route leads to the backend in {BACKEND_HEADER}.", names_backend=True)]
    if gateway.upstream:
        clusters.append(_backend_cluster("upstream", gateway.upstream))
        routes.append(_route(None, "upstream", gateway.upstream))
        # With /v1 at its end, the URL is a base as the OpenAI SDK takes it, and clients send /v1 themselves.
        if prefix := urlsplit(with_scheme(gateway.upstream)).path.rstrip("/").removesuffix("/v1"):
            routes[-1]["route"]["prefix_rewrite"] = prefix + "/"
    else:
        routes.append(_dead_end(None))
        unclaimed = "No backend claims this request, and the gateway has no --upstream."
        refusals.append(_refusal(404, unclaimed, names_backend=False))
    manager = {
        "@type": _TYPE + "filters.network.http_connection_manager.v3.HttpConnectionManager",
        "stat_prefix": "gateway",
        "stream_idle_timeout": _IDLE_TIMEOUT,
        "local_reply_config": {"mappers": refusals},
        "route_config": {
            "validate_clusters": False,
            "virtual_hosts": [
                {
                    "name": "gateway",
                    "domains": ["*"],
                    "request_body_buffer_limit": settings.max_message_bytes,
                    "routes": routes,
                }
            ],
        },
        "http_filters": [
            {"name": "envoy.filters.http.ext_proc", "typed_config": _ext_proc_filter(settings)},
            {"name": "envoy.filters.http.router", "typed_config": {"@type": _TYPE + "filters.http.router.v3.Router"}},
        ],
    }
    listener = {
        "name": "gateway",
        "address": _socket(_ip(settings.host), gateway.port),
        "enable_reuse_port": False,  # or a second gateway would silently share the port
        "filter_chains": [
            {"filters": [{"name": "envoy.filters.network.http_connection_manager", "typed_config": manager}]}
        ],
    }
    return {"static_resources": {"listeners": [listener], "clusters": clusters}}


def _ext_proc_filter(settings: Settings) -> Json:
    return {
        "@type": _TYPE + "filters.http.ext_proc.v3.ExternalProcessor",
        "grpc_service": {"envoy_grpc": {"cluster_name": "payload_processor"}, "retry_policy": _RETRIES},
        "processing_mode": {
            "request_header_mode": "SEND",
            "request_body_mode": "BUFFERED",
            "request_trailer_mode": "SEND",
            "response_header_mode": "SEND",
            "response_body_mode": "NONE",
        },
        "allow_mode_override": True,
        "failure_mode_allow": False,
        "message_timeout": f"{settings.limits.hook_timeout + 2:g}s",
        "mutation_rules": {"disallow_is_error": True},
        "metadata_options": {"receiving_namespaces": {"untyped": [METADATA_NAMESPACE]}},
    }


def _match(backend: Json | None) -> Json:
    return {"prefix": "/", "headers": [{"name": BACKEND_HEADER, **backend}]} if backend else {"prefix": "/"}


def _route(backend: Json | None, cluster: str, url: str) -> Json:
    authority = urlsplit(with_scheme(url)).netloc
    return {"match": _match(backend), "route": {"cluster": cluster, "timeout": "0s", "host_rewrite_literal": authority}}


def _dead_end(backend: Json | None) -> Json:
    """A route to no cluster, which `_refusal` words.

    Envoy lifts its 1 MiB body limit only if the first match, before the processor has chosen a backend, is a real
    route. A `direct_response` is not.
    """
    return {"match": _match(backend), "route": {"cluster": "none"}}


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


def _processor_cluster(settings: Settings) -> Json:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.ext_proc_host) or _ip(settings.ext_proc_host)
    options: Json = {
        "@type": _TYPE + "upstreams.http.v3.HttpProtocolOptions",
        "explicit_http_config": {"http2_protocol_options": _FLOOD_LIMITS},
    }
    places = [{"pipe": {"path": str(path)}} for path in settings.worker_sockets] or [_socket(host, settings.grpc_port)]
    if settings.shares_port:
        places *= _CONNECTIONS_PER_WORKER * settings.worker_count
        options["common_http_protocol_options"] = {"max_requests_per_connection": _REQUESTS_PER_CONNECTION}
    cluster = _cluster("payload_processor", *places)
    cluster["typed_extension_protocol_options"] = {"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": options}
    if settings.uses_tls:  # unverified, since the certificate is self-signed and the peer is on this machine
        cluster["transport_socket"] = _tls({"common_tls_context": {"alpn_protocols": ["h2"]}})
    return cluster


def _backend_cluster(name: str, url: str) -> Json:
    parts = urlsplit(with_scheme(url))
    try:
        host, port = parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        host, port = None, 0
    if not host or parts.scheme not in ("http", "https") or "@" in parts.netloc:
        raise SettingsError(f"the URL of {name} must look like http://host:port or https://host, with no password")
    cluster = _cluster(name, _socket(host, port))
    if not _is_ip(host):
        cluster |= {"type": "STRICT_DNS", "dns_lookup_family": "V4_PREFERRED"}
    if parts.scheme == "https":
        identity = {"san_type": "IP_ADDRESS" if _is_ip(host) else "DNS", "matcher": {"exact": host}}
        trust = {"trusted_ca": {"filename": _trusted_authorities()}, "match_typed_subject_alt_names": [identity]}
        context = {"tls_params": {"tls_maximum_protocol_version": "TLSv1_3"}, "validation_context": trust}
        cluster["transport_socket"] = _tls({"common_tls_context": context} | ({} if _is_ip(host) else {"sni": host}))
    return cluster


def _cluster(name: str, *places: Json) -> Json:
    endpoints = [{"endpoint": {"address": place}} for place in places]
    return {
        "name": name,
        "connect_timeout": "5s",
        "circuit_breakers": _BREAKERS,
        "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": endpoints}]},
    }


def _socket(host: str, port: int) -> Json:
    return {"socket_address": {"address": host, "port_value": port}}


def _tls(context: Json) -> Json:
    typed = {"@type": _TYPE + "transport_sockets.tls.v3.UpstreamTlsContext", **context}
    return {"name": "envoy.transport_sockets.tls", "typed_config": typed}


def _trusted_authorities() -> str:
    file = ssl.get_default_verify_paths().cafile  # honours SSL_CERT_FILE
    if file is None:
        raise SettingsError("found no certificate authorities to check https backends with; set SSL_CERT_FILE")
    return file


def with_scheme(url: str) -> str:
    return url if "://" in url else f"http://{url}"


def _ip(host: str) -> str:
    return "127.0.0.1" if host == "localhost" else host


def _is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True

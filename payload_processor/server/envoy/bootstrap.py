"""The config of an Envoy that stands in front of this processor: `run`'s, `envoy-config`'s and the sidecar's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from payload_processor.api.contracts.translation import Upstream
from payload_processor.extproc.wire import METADATA_NAMESPACE
from payload_processor.server.envoy.access_log import REQUEST_ID_HEADER, access_loggers, request_id_without_route
from payload_processor.server.envoy.clusters import EXTENSIONS, PROCESSOR_CLUSTER, own_address, processor_cluster
from payload_processor.server.envoy.cors import allow_origins
from payload_processor.server.envoy.egress import Egress
from payload_processor.server.envoy.options import NO_OPTIONS, EnvoyOptions, Json, ListenerTls
from payload_processor.server.envoy.routes import idle_timeout, routing
from payload_processor.server.settings import Settings, SettingsError, setting

# Envoy retries a stream only until the processor's first reply. These waits add up to about four seconds, in which
# a request finds another worker, or a processor that has restarted.
_RETRIES = {
    "retry_on": "connect-failure,refused-stream,reset,cancelled,unavailable",
    "num_retries": 20,
    "retry_back_off": {"base_interval": "0.025s", "max_interval": "0.5s"},
}
_ROUTER = {
    "name": "envoy.filters.http.router",
    # Or x-envoy-original-host would tell providers the gateway's own address.
    "typed_config": {"@type": EXTENSIONS + "filters.http.router.v3.Router", "suppress_envoy_headers": True},
}


@dataclass(frozen=True)
class Gateway:
    """What `run` and `envoy-config` can be told beyond `serve`'s settings."""

    port: int = setting(8080, "port that clients connect to")
    upstream: str = setting("", "URL that gets the requests which no configured backend claims")


def bootstrap(
    settings: Settings, gateway: Gateway, upstreams: Sequence[Upstream], options: EnvoyOptions = NO_OPTIONS
) -> Json:
    for upstream in upstreams:
        if unset := re.match(r"https://placeholder-for-(.+)\.invalid/", upstream.url):
            raise SettingsError(f'Envoy needs the address of "{upstream.name}": set the variable {unset[1]}')
    egress = Egress(options.trusted_ca_file)
    routed = routing(upstreams, gateway.upstream, options, egress)
    ext_proc = {"name": "envoy.filters.http.ext_proc", "typed_config": _ext_proc_filter(settings) | options.ext_proc}
    manager = {
        "stream_idle_timeout": idle_timeout(upstreams),
        "scheme_header_transformation": {"match_upstream": True},  # a proxy reads the scheme
        "local_reply_config": {"mappers": [*routed.refusals, request_id_without_route()]},
        "route_config": {
            "validate_clusters": False,
            "response_headers_to_add": [REQUEST_ID_HEADER],
            "virtual_hosts": [
                {
                    "name": "gateway",
                    "domains": ["*"],
                    "request_body_buffer_limit": settings.max_message_bytes,
                    "routes": routed.routes,
                }
            ],
        },
        "http_filters": [*options.http_filters, ext_proc, _ROUTER],
    }
    if settings.web_origins:
        allow_origins(manager, settings.web_origins)
    if settings.access_log:
        manager["access_log"] = access_loggers()
    listeners = [_listener("gateway", own_address(settings.host, gateway.port), manager, options)]
    if options.health_port:
        listeners.append(_listener("health", own_address(settings.host, options.health_port), _health(), options))
    clusters = [processor_cluster(settings), *routed.clusters, *options.extra_clusters]
    config: Json = {"static_resources": {"listeners": listeners, "clusters": clusters}}
    egress.complete(config)
    if options.admin_port:
        config["admin"] = {"address": own_address("127.0.0.1", options.admin_port)}
    return config


def serve_over_tls(config: Json, tls: ListenerTls, secret_file: Path) -> Json:
    """Puts TLS on the clients' port, and returns what `secret_file` must hold.

    Envoy follows a certificate's files only if it learns of them by discovery, here from a second file.
    """
    source = {"name": "gateway", "sds_config": {"path_config_source": {"path": str(secret_file.absolute())}}}
    config["node"] = {"id": "gateway", "cluster": "gateway"}  # discovery needs one
    config["static_resources"]["listeners"][0]["filter_chains"][0]["transport_socket"] = {
        "name": "envoy.transport_sockets.tls",
        "typed_config": {
            "@type": EXTENSIONS + "transport_sockets.tls.v3.DownstreamTlsContext",
            "common_tls_context": {
                "alpn_protocols": ["h2", "http/1.1"],
                "tls_certificate_sds_secret_configs": [source],
            },
        },
    }
    files = {"certificate_chain": tls.cert_file, "private_key": tls.key_file}
    certificate = {part: {"filename": str(file)} for part, file in files.items()}
    secret = {"@type": EXTENSIONS + "transport_sockets.tls.v3.Secret", "name": "gateway"}
    return {"resources": [secret | {"tls_certificate": certificate}]}


def _listener(name: str, address: Json, manager: Json, options: EnvoyOptions) -> Json:
    kind = EXTENSIONS + "filters.network.http_connection_manager.v3.HttpConnectionManager"
    typed = {"@type": kind, "stat_prefix": name, **manager}
    return {
        "name": name,
        "address": address,
        "enable_reuse_port": options.reuse_port,
        "filter_chains": [
            {"filters": [{"name": "envoy.filters.network.http_connection_manager", "typed_config": typed}]}
        ],
    }


def _health() -> Json:
    check = {"@type": EXTENSIONS + "filters.http.health_check.v3.HealthCheck", "pass_through_mode": False}
    return {
        "route_config": {},
        "http_filters": [{"name": "envoy.filters.http.health_check", "typed_config": check}, _ROUTER],
    }


def _ext_proc_filter(settings: Settings) -> Json:
    return {
        "@type": EXTENSIONS + "filters.http.ext_proc.v3.ExternalProcessor",
        "grpc_service": {"envoy_grpc": {"cluster_name": PROCESSOR_CLUSTER}, "retry_policy": _RETRIES},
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
        "response_attributes": ["response.code_details"],  # tells a backend's failure from a later filter's refusal
        "metadata_options": {"receiving_namespaces": {"untyped": [METADATA_NAMESPACE]}},
    }

"""The processor's cluster, and those that requests go to."""

import json
from collections.abc import Iterator
from functools import partial
from urllib.parse import urlsplit

from payload_processor.api.contracts.translation import Upstream
from payload_processor.server.doctor.findings import Finding, Level
from payload_processor.server.doctor.needs import Needs
from payload_processor.server.doctor.node import Node
from payload_processor.server.doctor.proxy import Proxy
from payload_processor.server.envoy.clusters import is_ip, with_scheme

_DEFAULT_SLOTS = 1024
_DEFAULT_FRAMES = {"max_outbound_control_frames": 1000, "max_outbound_frames": 10_000}
_SAFE_STREAMS = 500
# Fields of Envoy's CertificateValidationContext.
_PINS = ("verify_certificate_spki", "verify_certificate_hash", "custom_validator_config")
_AUTHORITIES = ("trusted_ca", "system_root_certs", "ca_certificate_provider_instance")
_NAMES = ("match_typed_subject_alt_names", "match_subject_alt_names")
_MESH_NAME = "outbound_."  # how the server names of Istio's own mutual TLS begin
_SETTINGS = "the EnvoyExtensionPolicy's backendSettings."


def _where(cluster: Node) -> str:
    return f"cluster {json.dumps(cluster['name'].text)}"


def check_processor_cluster(proxy: Proxy, config: Node, where: str, needs: Needs) -> Iterator[Finding]:
    if config["grpc_service"]["google_grpc"]:
        return
    name = config["grpc_service"]["envoy_grpc"]["cluster_name"].text
    if (cluster := proxy.clusters.get(name)) is None:
        problem = f"The cluster {json.dumps(name)} does not exist, so every request fails."
        yield Finding(where, "grpc_service", problem, "Name the processor's cluster in envoy_grpc.cluster_name.")
        return
    found = partial(Finding, _where(cluster))
    yield from check_breakers(cluster, _SETTINGS + "circuitBreaker")
    yield from _check_connection(proxy, cluster, needs)
    options = _http_options(cluster)
    chosen = options["explicit_http_config"] or options["auto_config"] or options["use_downstream_protocol_config"]
    http2 = (chosen or cluster)["http2_protocol_options"]
    if not http2 and not options["auto_config"]:
        fix = "Add http2_protocol_options to explicit_http_config, in the cluster's HttpProtocolOptions."
        yield found("http2_protocol_options", "The cluster does not speak HTTP/2, which gRPC needs.", fix)
        return
    requests = (options["common_http_protocol_options"] or cluster)["max_requests_per_connection"]
    if not any(0 < limit.number() <= _SAFE_STREAMS for limit in (http2["max_concurrent_streams"], requests)):
        for setting, default in _DEFAULT_FRAMES.items():
            if http2[setting].number() <= default:
                yield found(
                    setting,
                    "When many calls end at once, Envoy takes its own resets for a flood and fails other requests.",
                    f"In http2_protocol_options, set it to 1000000 or max_concurrent_streams to {_SAFE_STREAMS}.",
                    _SETTINGS + "http2.maxConcurrentStreams",
                    Level.ADVICE,
                )


def _http_options(cluster: Node) -> Node:
    return cluster["typed_extension_protocol_options"]["envoy.extensions.upstreams.http.v3.HttpProtocolOptions"].fields


def _check_connection(proxy: Proxy, cluster: Node, needs: Needs) -> Iterator[Finding]:
    found = partial(Finding, _where(cluster))
    sockets = {address["pipe"]["path"].text for address in proxy.addresses(cluster) if address["pipe"]}
    if 0 < len(sockets) < (workers := len(needs.settings.worker_sockets)):
        problem = f"Each of the {workers} workers has its own socket, and the cluster lists {len(sockets)}."
        yield found("lb_endpoints", problem, "List every socket, or the other workers stay idle.", level=Level.ADVICE)
    if cluster["transport_socket_matches"]:  # Istio lists TLS as one choice among several, whether or not it uses it
        return
    has_tls = bool(_tls_contexts(cluster))
    if needs.tls is not None and needs.tls != has_tls:
        problem = f"The processor serves {'' if needs.tls else 'no '}TLS, and the cluster does not agree."
        yield found("transport_socket", problem, "Change the cluster, or --secure-serving.")
    elif needs.tls is None and not (has_tls or sockets):
        problem = "The cluster has no TLS, but `serve` takes only TLS unless a flag says otherwise."
        fix = "Add an UpstreamTlsContext, or give both `serve` and the doctor --secure-serving=false."
        yield found("transport_socket", problem, fix, level=Level.WARNING)


def check_breakers(cluster: Node, on_envoy_gateway: str) -> Iterator[Finding]:
    thresholds = cluster["circuit_breakers"]["thresholds"]
    default = next((one for one in thresholds if one["priority"].enum(("DEFAULT", "HIGH")) == "DEFAULT"), Node())
    limits = ("max_connections", "max_requests", "max_pending_requests")
    if low := [name for name in limits if default[name].number(_DEFAULT_SLOTS) <= _DEFAULT_SLOTS]:
        problem = f"Each open request takes a slot, and there are at most {_DEFAULT_SLOTS}."
        fix = f"Set {', '.join(low)} to 100000."
        yield Finding(_where(cluster), "circuit_breakers", problem, fix, on_envoy_gateway, Level.ADVICE)


def check_keepalive(proxy: Proxy, cluster: Node) -> Iterator[Finding]:
    """For a backend's cluster. One that goes through a tunnel has no socket of its own."""
    has_socket = any(address["socket_address"] for address in proxy.addresses(cluster))
    if has_socket and not cluster["upstream_connection_options"]["tcp_keepalive"]:
        problem = "A firewall may drop a connection that is quiet while a model thinks, and Envoy would not notice."
        fix = "Copy the upstream_connection_options that `payload-processor envoy-config` prints."
        yield Finding(
            _where(cluster), "tcp_keepalive", problem, fix, "a BackendTrafficPolicy's tcpKeepalive", Level.ADVICE
        )


def leads_elsewhere(proxy: Proxy, cluster: Node, backend: Upstream) -> bool:
    """Whether the cluster is known not to be the backend. Nothing is resolved, so a name and an IP tell nothing."""
    url = urlsplit(with_scheme(backend.url))
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    if _http_options(cluster)["explicit_http_config"]["http_protocol_options"]["send_fully_qualified_url"].is_true:
        return False  # it is a proxy
    server_names = {context["sni"].text.lower() for context in _tls_contexts(cluster)}
    if names := {name for name in server_names if name and not name.startswith(_MESH_NAME)}:
        return not all(_is_same_host(name, host) for name in names)
    for place in filter(None, (address["socket_address"] for address in proxy.addresses(cluster))):
        theirs = place["address"].text.lower()
        if is_ip(theirs) == is_ip(host) and not (_is_same_host(theirs, host) and place["port_value"].number() == port):
            return True
    return False


def _is_same_host(name: str, host: str) -> bool:
    """`host` may be the short name of a Kubernetes Service."""
    return name.rstrip(".") == host or (name.startswith(f"{host}.") and ".svc" in name)


def check_backend_tls(cluster: Node, backend: Upstream) -> Iterator[Finding]:
    if urlsplit(backend.url).scheme != "https":
        return
    name, contexts = json.dumps(backend.name), _tls_contexts(cluster)
    if not contexts:
        problem = f"The URL of the backend {name} is https, but its key would be sent without TLS."
        yield Finding(_where(cluster), "transport_socket", problem, "Add an UpstreamTlsContext.", "the Backend's tls")
    elif not all(map(_checks_issuer, contexts)):
        problem = f"The certificate of the backend {name} is not checked, so an impostor would get its key."
        fix = "Give it trusted_ca and the backend's host in match_typed_subject_alt_names, and no ACCEPT_UNTRUSTED."
        yield Finding(_where(cluster), "validation_context", problem, fix, "the Backend's tls")
    elif not all(_checks_name(cluster, context) for context in contexts):
        problem = f"Any host's certificate from a trusted authority passes for that of the backend {name}."
        fix = "List the backend's host there, unless the authority signs for no other."
        yield Finding(_where(cluster), "match_typed_subject_alt_names", problem, fix, level=Level.WARNING)


def _validation(context: Node) -> Node:
    common = context["common_tls_context"]
    return common["validation_context"] or common["combined_validation_context"]["default_validation_context"]


def _checks_issuer(context: Node) -> bool:
    common, rules = context["common_tls_context"], _validation(context)
    if rules["trust_chain_verification"].enum(("VERIFY_TRUST_CHAIN", "ACCEPT_UNTRUSTED")) == "ACCEPT_UNTRUSTED":
        return False
    secret = (common["combined_validation_context"] or common)["validation_context_sds_secret_config"]
    return bool(secret) or any(rules[way] and rules[way].value != [] for way in (*_AUTHORITIES, *_PINS))


def _checks_name(cluster: Node, context: Node) -> bool:
    protocol = _http_options(cluster)["upstream_http_protocol_options"] or cluster["upstream_http_protocol_options"]
    return (
        any(_validation(context)[way].value for way in (*_NAMES, *_PINS))
        or bool(context["common_tls_context"]["validation_context_sds_secret_config"])  # the secret may list names
        or context["auto_sni_san_validation"].is_true
        or protocol["auto_san_validation"].is_true
    )


def _tls_contexts(cluster: Node) -> list[Node]:
    """Each of `transport_socket_matches` wins over the cluster's own socket."""
    holders = list(cluster["transport_socket_matches"]) or [cluster]
    configs = (holder["transport_socket"]["typed_config"] for holder in holders)
    inner = (config.fields["transport_socket"]["typed_config"] or config for config in configs)  # in a tunnel
    return [config.fields for config in inner if config.kind.endswith(".UpstreamTlsContext")]

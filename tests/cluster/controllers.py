"""What Istio and Envoy Gateway would make of a release, as an Envoy config that can run here.

The controllers themselves cannot, so these follow their documented rules for the fields that the chart sets.
Each gateway also has what a user's has: authentication, and a route of its own that competes with ours.
"""

from urllib.parse import urlsplit

TYPE = "type.googleapis.com/envoy.extensions."
PASS = {"x-pass": "friend"}
AUTHENTICATION = {
    "name": "envoy.filters.http.rbac",
    "typed_config": {
        "@type": TYPE + "filters.http.rbac.v3.RBAC",
        "rules": {
            "policies": {
                "pass": {
                    "permissions": [{"any": True}],
                    "principals": [{"header": {"name": "x-pass", "string_match": {"exact": PASS["x-pass"]}}}],
                }
            }
        },
    },
}
ROUTER = {"name": "envoy.filters.http.router", "typed_config": {"@type": TYPE + "filters.http.router.v3.Router"}}


def _loopback(port):
    return {"socket_address": {"address": "127.0.0.1", "port_value": port}}


def _cluster(name, *addresses, grpc=False, requests_per_connection=0):
    endpoints = [{"lb_endpoints": [{"endpoint": {"address": address}} for address in addresses]}]
    cluster = {"name": name, "load_assignment": {"cluster_name": name, "endpoints": endpoints}}
    if grpc:
        options = {
            "explicit_http_config": {"http2_protocol_options": {}},
            "common_http_protocol_options": {"max_requests_per_connection": requests_per_connection},
        }
        cluster["typed_extension_protocol_options"] = {
            "envoy.extensions.upstreams.http.v3.HttpProtocolOptions": {
                "@type": TYPE + "upstreams.http.v3.HttpProtocolOptions",
                **options,
            }
        }
    return cluster


class _Gateway:
    def __init__(self, port, users_url):
        self.host = {"name": "all", "domains": ["*"], "routes": []}
        self.filters = [AUTHENTICATION, ROUTER]
        self.manager = {
            "@type": TYPE + "filters.network.http_connection_manager.v3.HttpConnectionManager",
            "stat_prefix": "gateway",
            "route_config": {"virtual_hosts": [self.host]},
            "http_filters": self.filters,
        }
        network = {"name": "envoy.filters.network.http_connection_manager", "typed_config": self.manager}
        self.listener = {"address": _loopback(port), "filter_chains": [{"filters": [network]}]}
        self.clusters = [_cluster("users", _loopback(urlsplit(users_url).port))]
        self.config = {"static_resources": {"listeners": [self.listener], "clusters": self.clusters}}


def istio(manifest, port, users_url):
    gateway = _Gateway(port, users_url)
    # Istio turns off Envoy's timeouts, and lifts the circuit breakers of the clusters that it makes.
    gateway.manager["stream_idle_timeout"] = "0s"
    users = {"match": {"path": "/v1/chat/completions"}, "route": {"cluster": "users", "timeout": "0s"}}
    gateway.host["routes"].append(users)

    rule = manifest.one("DestinationRule")["spec"]
    (service_port,) = manifest.one("Service", "payload-processor")["spec"]["ports"]
    name = f"outbound|{service_port['port']}||{rule['host']}"
    reuse = rule["trafficPolicy"]["connectionPool"]["http"]["maxRequestsPerConnection"]
    gateway.clusters.append(
        _cluster(name, _loopback(service_port["targetPort"]), grpc=True, requests_per_connection=reuse)
    )
    limits = dict.fromkeys(("max_connections", "max_pending_requests", "max_requests"), 2**32 - 1)
    for cluster in gateway.clusters:
        cluster["circuit_breakers"] = {"thresholds": [limits]}
    if rule["trafficPolicy"].get("tls") == {"mode": "SIMPLE", "insecureSkipVerify": True}:
        context = {"common_tls_context": {"alpn_protocols": ["h2"]}}
        tls = {"@type": TYPE + "transport_sockets.tls.v3.UpstreamTlsContext", **context}
        gateway.clusters[-1]["transport_socket"] = {"name": "tls", "typed_config": tls}

    for entry in manifest.one("EnvoyFilter")["spec"]["configPatches"]:
        value = entry["patch"]["value"]
        match entry["applyTo"], entry["patch"]["operation"]:
            case "HTTP_FILTER", "INSERT_FIRST":
                gateway.filters.insert(0, value)
            case "HTTP_FILTER", "INSERT_BEFORE":
                anchor = entry["match"]["listener"]["filterChain"]["filter"]["subFilter"]["name"]
                gateway.filters.insert([found["name"] for found in gateway.filters].index(anchor), value)
            case "HTTP_FILTER", "MERGE":
                position = [found["name"] for found in gateway.filters].index(value["name"])
                merged = gateway.filters[position]["typed_config"] | value["typed_config"]
                gateway.filters[position] = {**value, "typed_config": merged}
            case "HTTP_ROUTE", "INSERT_FIRST":
                gateway.host["routes"].insert(0, value)
            case "VIRTUAL_HOST", "MERGE":
                gateway.host.update(value)
            case "LISTENER", "MERGE":
                gateway.listener.update(value)
            case "CLUSTER", "ADD":
                gateway.clusters.append(value)
            case unknown:
                raise NotImplementedError(unknown)
    return gateway.config


def envoy_gateway(manifest, port, users_url, moved):
    gateway = _Gateway(port, users_url)
    client = manifest.one("ClientTrafficPolicy")["spec"]
    gateway.listener["per_connection_buffer_limit_bytes"] = client.get("connection", {}).get("bufferLimit", 32_768)
    gateway.manager["http2_protocol_options"] = {
        "initial_stream_window_size": client.get("http2", {}).get("initialStreamWindowSize", 65_536),
        "initial_connection_window_size": client.get("http2", {}).get("initialConnectionWindowSize", 2**20),
    }

    def addresses(reference):
        if reference.get("kind") != "Backend":
            return [_loopback(manifest.one("Service", reference["name"])["spec"]["ports"][0]["targetPort"])]
        endpoints = manifest.one("Backend", reference["name"])["spec"]["endpoints"]
        return [
            {"pipe": {"path": moved(end["unix"]["path"])}} if "unix" in end else _loopback(end["ip"]["port"])
            for end in endpoints
        ]

    (policy,) = manifest.one("EnvoyExtensionPolicy")["spec"]["extProc"]
    gateway.clusters.append(_cluster("processor", *addresses(policy["backendRefs"][0]), grpc=True))
    modes = {}
    for side in ("request", "response"):
        wanted = policy["processingMode"].get(side)
        modes[f"{side}_header_mode"] = "SKIP" if wanted is None else "SEND"
        modes[f"{side}_body_mode"] = {"Buffered": "BUFFERED", None: "NONE"}[(wanted or {}).get("body")]
    processor = {
        "@type": TYPE + "filters.http.ext_proc.v3.ExternalProcessor",
        "grpc_service": {"envoy_grpc": {"cluster_name": "processor"}},
        "processing_mode": modes,
        "allow_mode_override": policy["processingMode"]["allowModeOverride"],
        "message_timeout": policy["messageTimeout"],
        "response_attributes": policy["processingMode"].get("response", {}).get("attributes", []),
    }
    # Envoy Gateway hides Envoy's own headers unless a policy asks for them.
    gateway.filters[-1] = {**ROUTER, "typed_config": {**ROUTER["typed_config"], "suppress_envoy_headers": True}}
    gateway.filters.insert(1, {"name": "envoy.filters.http.ext_proc", "typed_config": processor})

    users = {"matches": [{"path": {"type": "PathPrefix", "value": "/v1/chat/completions"}}]}
    ours = [rule for route in manifest.all("HTTPRoute") for rule in route["spec"]["rules"]]
    for rule in sorted([users, *ours], key=_precedence, reverse=True):
        route = {"match": _match(rule["matches"][0])}
        if rule is users:
            route["route"] = {"cluster": "users"}
        elif references := rule.get("backendRefs"):
            route["route"] = {"cluster": references[0]["name"]}
            route["request_headers_to_remove"] = rule["filters"][0]["requestHeaderModifier"]["remove"]
            gateway.clusters.append(_cluster(references[0]["name"], *addresses(references[0])))
        elif filters := rule.get("filters"):
            given = manifest.one("HTTPRouteFilter", filters[0]["extensionRef"]["name"])["spec"]["directResponse"]
            route["direct_response"] = {
                "status": given["statusCode"],
                "body": {"inline_string": given["body"]["inline"]},
            }
        else:
            route["direct_response"] = {"status": 500}
        gateway.host["routes"].append(route)
    return gateway.config


def _precedence(rule):
    (match,) = rule["matches"]
    kind = ["PathPrefix", "RegularExpression", "Exact"].index(match["path"]["type"])
    return kind, len(match["path"]["value"]), len(match.get("headers", ()))


def _match(match):
    def matcher(given):
        if given["type"] == "RegularExpression":
            return {"safe_regex": {"regex": given["value"]}}
        return {{"Exact": "exact", "PathPrefix": "prefix"}[given["type"]]: given["value"]}

    headers = [{"name": header["name"], "string_match": matcher(header)} for header in match.get("headers", ())]
    return {**matcher(match["path"]), "headers": headers}

"""A release as Envoy Gateway's own translator sees it, and the result as a config that can run here."""

import copy
import json

import yaml

from tests.cluster.control_plane import run
from tests.support import require_program

# Envoy Gateway refuses backends on loopback. This address for examples is replaced before Envoy starts.
STAND_IN = "192.0.2.1"
CLIENT = {"authorization": "Bearer client-key"}
_GATEWAY = {"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "inference-gateway"}
_API = "gateway.networking.k8s.io/v1"


def _object(api_version, kind, name, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "llm"}, "spec": spec}


def users_objects(models_port, path="PathPrefix"):
    """A Gateway that allows one client, and a route of the user's that competes with the chart's."""
    rule = {
        "matches": [{"path": {"type": path, "value": "/v1/chat/completions"}}],
        "backendRefs": [{"name": "models", "port": models_port}],
        "timeouts": {"request": "0s"},
    }
    principal = {"headers": [{"name": name, "values": [value]} for name, value in CLIENT.items()]}
    authorization = {"defaultAction": "Deny", "rules": [{"action": "Allow", "principal": principal}]}
    listeners = [{"name": "http", "port": 8080, "protocol": "HTTP"}]
    return [
        _object(_API, "GatewayClass", "eg", controllerName="gateway.envoyproxy.io/gatewayclass-controller"),
        _object(_API, "Gateway", _GATEWAY["name"], gatewayClassName="eg", listeners=listeners),
        _object(_API, "HTTPRoute", "models", parentRefs=[_GATEWAY], rules=[rule]),
        _object("v1", "Service", "models", ports=[{"port": models_port, "protocol": "TCP"}]),
        _object(
            "gateway.envoyproxy.io/v1alpha1",
            "SecurityPolicy",
            "one",
            targetRefs=[_GATEWAY],
            authorization=authorization,
        ),
    ]


def translate_to_xds(objects):
    """What egctl prints. The API server would have given each Service an address, and each port a protocol."""
    read = [one for one in copy.deepcopy(objects) if "gateway" in one["apiVersion"] or one["kind"] == "Service"]
    for service in (one["spec"] for one in read if one["kind"] == "Service"):
        service.update(clusterIP=STAND_IN, ports=[{"protocol": "TCP", **port} for port in service["ports"]])
    command = (require_program("egctl"), "x", "translate", "--from=gateway-api", "--to=xds", "--output=json", "-f", "-")
    return json.loads(run(*command, stdin=yaml.safe_dump_all(read)).stdout)


def on_this_machine(translated, port, moved):
    """A static bootstrap of the translated listener, routes and clusters, with every address on loopback."""
    (dump,) = copy.deepcopy(translated["xds"]).values()
    parts = {name: entries for part in dump["configs"] for name, entries in part.items()}
    endpoints = {one["endpointConfig"]["clusterName"]: one["endpointConfig"] for one in parts["dynamicEndpointConfigs"]}
    tables = {one["routeConfig"]["name"]: _untyped(one["routeConfig"]) for one in parts["dynamicRouteConfigs"]}

    clusters = [_untyped(one["cluster"]) for one in parts["dynamicActiveClusters"]]
    for cluster in clusters:
        assignment = cluster.get("loadAssignment") or _untyped(endpoints[cluster["name"]])
        for discovery in ("edsClusterConfig", "clusterType"):
            cluster.pop(discovery, None)
        cluster.update(type="STATIC", loadAssignment=assignment)
        for address in (
            one["endpoint"]["address"] for group in assignment["endpoints"] for one in group["lbEndpoints"]
        ):
            if "pipe" in address:
                address["pipe"]["path"] = moved(address["pipe"]["path"])
            else:
                address["socketAddress"]["address"] = "127.0.0.1"

    listeners = (_untyped(one["activeState"]["listener"]) for one in parts["dynamicListeners"])
    (listener,) = (one for one in listeners if one["name"].startswith("llm/"))
    listener["address"] = {"socketAddress": {"address": "127.0.0.1", "portValue": port}}
    manager = listener["defaultFilterChain"]["filters"][0]["typedConfig"]
    manager["routeConfig"] = tables[manager.pop("rds")["routeConfigName"]]
    return {"static_resources": {"listeners": [listener], "clusters": clusters}}


def _untyped(resource):
    return {name: value for name, value in resource.items() if name != "@type"}

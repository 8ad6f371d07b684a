"""The settings of the processor's ext_proc filter."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from payload_processor.api.contracts.translation import BACKEND_HEADER
from payload_processor.extproc.wire import METADATA_NAMESPACE
from payload_processor.server.doctor.findings import Finding, Level, fault_if
from payload_processor.server.doctor.needs import Needs
from payload_processor.server.doctor.node import Node
from payload_processor.server.doctor.proxy import Listener

FULL_DUPLEX = "FULL_DUPLEX_STREAMED"
_BODY_MODES = ("NONE", "STREAMED", "BUFFERED", "BUFFERED_PARTIAL", "GRPC", FULL_DUPLEX)
_HEADER_MODES = ("DEFAULT", "SEND", "SKIP")
_POLICY = "the EnvoyExtensionPolicy's "
# What must stay off: why, and Envoy Gateway's field for it.
_SWITCHES = {
    "failure_mode_allow": ("traffic passes unprocessed while the processor is down", _POLICY + "failOpen"),
    "observability_mode": ("Envoy ignores whatever the plugins decide", _POLICY + "shadowMode"),
    "disable_immediate_response": ("a request that a plugin refuses goes on to the backend", ""),
}
Found = Callable[..., Finding]


def body_mode(config: Node, side: str) -> str:
    return config["processing_mode"][f"{side}_body_mode"].enum(_BODY_MODES)


def check_filter(config: Node, where: str, needs: Needs, *, envoy_gateway: bool) -> Iterator[Finding]:
    found = partial(Finding, where)
    for setting, (effect, field) in _SWITCHES.items():
        if config[setting].is_true:
            yield found(setting, f"It is true, so {effect}.", "Set it to false.", field)
    yield from _request_modes(config, found, needs, envoy_gateway=envoy_gateway)
    yield from _response_modes(config, found, needs)
    yield from _calls(config, found, needs)
    yield from _effects(config, found, needs)


def check_metadata(listener: Listener, config: Node, where: str, needs: Needs) -> Iterator[Finding]:
    if METADATA_NAMESPACE in (one.text for one in config["metadata_options"]["receiving_namespaces"]["untyped"]):
        return
    limits = [(route.inherited("rate_limits"), route.inherited("typed_per_filter_config")) for route in listener.routes]
    is_limited = re.search(f"(?:'key': '|METADATA\\(){METADATA_NAMESPACE}", str(limits))
    if is_limited or needs.writes_metadata:
        yield Finding(
            where,
            "metadata_options.receiving_namespaces",
            "Envoy drops the plugins' metadata, so access logs and rate limits never see it.",
            f"Add {METADATA_NAMESPACE} to its list `untyped`.",
            _POLICY + "metadata.writableNamespaces",
            fault_if(is_limited, Level.ADVICE),
        )


def _header_mode(config: Node, part: str) -> str:
    return config["processing_mode"][f"{part}_mode"].enum(_HEADER_MODES)


def _request_modes(config: Node, found: Found, needs: Needs, *, envoy_gateway: bool) -> Iterator[Finding]:
    mode, field = body_mode(config, "request"), _POLICY + "processingMode.request"
    if _header_mode(config, "request_header") == "SKIP":
        yield found("request_header_mode", "It is SKIP, so no plugin can run.", "Set it to SEND.", field)
    if mode not in ("BUFFERED", FULL_DUPLEX):
        if needs.request_body is not False:
            problem = f"It is {mode}, so a request gets a 500 if a plugin reads its body."
            yield found(
                "request_body_mode", problem, "Set it to BUFFERED.", field + ".body", fault_if(needs.request_body)
            )
    elif _header_mode(config, "request_trailer") != "SEND":
        if not envoy_gateway:
            problem = "It is not SEND, so a request with trailers and no body can get past the plugins."
            is_needed = mode == FULL_DUPLEX or not needs.only_routes
            yield found("request_trailer_mode", problem, "Set it to SEND.", level=fault_if(is_needed))
        elif not config["allow_mode_override"].is_true:  # Envoy Gateway has no field for trailers
            problem = "The processor cannot ask for trailers, so a request with trailers and no body gets past it."
            yield found("allow_mode_override", problem, "Set it to true.", _POLICY + "processingMode.allowModeOverride")


def _response_modes(config: Node, found: Found, needs: Needs) -> Iterator[Finding]:
    mode, field = body_mode(config, "response"), _POLICY + "processingMode.response"
    selects = needs.response_body and mode not in (FULL_DUPLEX, "BUFFERED", "STREAMED")
    if selects:
        yield from _override(config, found)
    elif needs.response_headers and _header_mode(config, "response_header") == "SKIP":
        yield found("response_header_mode", "It is SKIP, but plugins need the response.", "Set it to SEND.", field)
    relays = mode == FULL_DUPLEX or (mode == "STREAMED" and needs.response_body)
    if relays and _header_mode(config, "response_trailer") != "SEND":
        problem = "It is not SEND, so the processor never sees the end of a response that has trailers."
        yield found("response_trailer_mode", problem, "Set it to SEND.")
    effects = {"BUFFERED": "clients get each stream in one burst", "STREAMED": "headers leave before a body is checked"}
    if mode in effects and needs.response_body:
        problem = f"It is {mode}, so {'groups cannot fall back' if needs.groups else effects[mode]}."
        fix = "Set it to NONE, with allow_mode_override: true."
        yield found("response_body_mode", problem, fix, field + ".body", fault_if(needs.groups))


def _override(config: Node, found: Found) -> Iterator[Finding]:
    """Whatever makes Envoy ignore the processor when it asks for a response's body."""
    problem = "Plugins need response bodies, and Envoy would ignore the processor when it asks for one."
    if body_mode(config, "request") == FULL_DUPLEX:
        fix = f"Set it to {FULL_DUPLEX} like request_body_mode, or set request_body_mode to BUFFERED."
        yield found("response_body_mode", problem, fix, _POLICY + "processingMode.response.body")
    elif not config["allow_mode_override"].is_true:
        yield found("allow_mode_override", problem, "Set it to true.", _POLICY + "processingMode.allowModeOverride")
    if config["send_body_without_waiting_for_header_response"].is_true:
        yield found("send_body_without_waiting_for_header_response", problem, "Set it to false.")
    allowed = [one["response_body_mode"].enum(_BODY_MODES) for one in config["allowed_override_modes"]]
    if allowed and FULL_DUPLEX not in allowed:
        yield found("allowed_override_modes", problem, "Remove it.")


def _calls(config: Node, found: Found, needs: Needs) -> Iterator[Finding]:
    timeout, hooks = config["message_timeout"].seconds(0.2), needs.settings.limits.hook_timeout
    is_timed = body_mode(config, "request") != FULL_DUPLEX or body_mode(config, "response") != FULL_DUPLEX
    if is_timed and timeout <= hooks:
        problem = f"It is {timeout:g}s, but plugins may take {hooks:g}s (--hook-timeout), so Envoy gives up first."
        level = fault_if(not needs.only_routes, Level.ADVICE)
        yield found("message_timeout", problem, f"Set it to {hooks + 2:g}s.", _POLICY + "messageTimeout", level)
    service = config["grpc_service"]
    if service["envoy_grpc"] and not (service["retry_policy"] and service["retry_policy"]["num_retries"].number(1)):
        yield found(
            "grpc_service.retry_policy",
            "Calls are not retried, so new requests fail while a worker restarts.",
            "Copy the retry_policy that `payload-processor envoy-config` prints.",
            _POLICY + "backendSettings.retry",
            Level.ADVICE,
        )
    if 0 < service["envoy_grpc"]["max_receive_message_length"].number() < needs.settings.limits.max_request_bytes:
        yield found("max_receive_message_length", "A large request that a plugin changes would fail.", "Remove it.")


def _effects(config: Node, found: Found, needs: Needs) -> Iterator[Finding]:
    """Whether Envoy tells the processor enough, and acts on its replies."""
    if needs.groups and "response.code_details" not in (one.text for one in config["response_attributes"]):
        yield found(
            "response_attributes",
            "Groups must guess whether a failure is a backend's or the refusal of a later filter.",
            "Add response.code_details to it.",
            _POLICY + "processingMode.response.attributes",
        )
    stale = "Envoy keeps the route that a request first matched"
    stale += ", and sends providers' keys along it." if needs.backends else ", whatever headers the plugins set."
    if config["disable_clear_route_cache"].is_true:
        yield found("disable_clear_route_cache", stale, "Remove it.")
    if config["route_cache_action"].enum(("DEFAULT", "CLEAR", "RETAIN")) == "RETAIN":
        yield found("route_cache_action", stale, "Remove it.")
    rules = config["mutation_rules"]
    if rules["disallow_all"].is_true or (needs.backends and _forbids_translation(rules)):
        problem = "They forbid changes to headers that the plugins set."
        yield found("mutation_rules", problem, "Keep only disallow_is_error: true.")
    if config["forward_rules"]["allowed_headers"] or config["forward_rules"]["disallowed_headers"]:
        problem = "Plugins cannot see every header, so they cannot remove a client's key or a forged routing header."
        yield found("forward_rules", problem, "Remove them.", level=fault_if(needs.backends))


def _forbids_translation(rules: Node) -> bool:
    forbidden = rules["disallow_expression"]["regex"].text
    try:
        return rules["disallow_system"].is_true or any(
            re.fullmatch(forbidden, name) for name in (":path", "authorization", BACKEND_HEADER)
        )
    except re.error:  # RE2 has a few forms of its own
        return True

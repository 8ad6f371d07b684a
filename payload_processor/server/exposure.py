"""Keeping a gateway that authenticates nobody from the network, and from web pages."""

import re
from fnmatch import fnmatchcase
from ipaddress import ip_address

from payload_processor.api.contracts.pinning import PinsServers
from payload_processor.api.errors import Reject
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.api.state import CycleState
from payload_processor.config.document import ConfigError
from payload_processor.pipeline.capacity.threads import ThreadPool
from payload_processor.pipeline.chain.pipeline import Pipeline
from payload_processor.pipeline.chain.plugin import ARRIVAL, Plugin
from payload_processor.pipeline.chain.runtime import Runtime
from payload_processor.server.settings import Settings

# Pages on this machine, and the schemes of desktop apps, as in Ollama's envconfig/config.go.
_LOCAL_ORIGIN = re.compile(
    r"https?://(([a-z0-9-]+\.)*localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(:\d+)?"
    r"|(app|file|tauri|vscode-webview|vscode-file)://[^,]*"
)


class WebOrigins:
    """A browser sends a page's plain POST anywhere without asking, but always says whose it is."""

    def __init__(self, allowed: list[str], *, only_mcp: bool) -> None:
        self._only_mcp = only_mcp
        self._allowed = [origin.replace("[", "[[]") for origin in allowed]  # brackets hold an IPv6 address

    def process_request_headers(self, state: CycleState, request: InferenceRequest) -> None:
        if self._only_mcp and not request.mcp:
            return
        origin = request.headers.get("origin")
        if origin is None:
            if request.headers.get("sec-fetch-site") != "cross-site":
                return
            # An image or a link has no origin, only a referrer.
            origin = "/".join(request.headers.get("referer", "null").split("/")[:3])
        origin = origin.lower()
        if not (_LOCAL_ORIGIN.fullmatch(origin) or any(fnmatchcase(origin, glob) for glob in self._allowed)):
            message = f'Pages of "{origin[:200]}" may not call this gateway, unless its --allowed-origins lists them.'
            raise Reject(403, message, code="origin_not_allowed")


def refuse_open_keys(pipeline: Pipeline, settings: Settings, host: str, risk: str) -> None:
    """`risk` says what someone who reaches `host` could do with the keys."""
    if (holders := _open_keys(pipeline)) and not (settings.allow_anonymous or _is_loopback(host)):
        raise ConfigError(
            f"with --host {host} and no authentication, anyone who reaches {risk} the keys of {holders}; "
            "add client-keys with keys to the config, listen on 127.0.0.1, "
            "or give --allow-anonymous if only your clients can get there"
        )


def refuse_opening(old: Pipeline, new: Pipeline, settings: Settings) -> None:
    """Behind another's Envoy we cannot tell who may connect, and a config that is half written can still be valid."""
    if (holders := _open_keys(new)) and _authenticates(old) and not (settings.allow_anonymous or settings.client_host):
        raise ConfigError(
            f"it no longer authenticates clients, so anyone who reaches the gateway could spend the keys of {holders}; "
            "if that is meant, restart with --allow-anonymous"
        )


def guard_keys(pipeline: Pipeline, settings: Settings, runtime: Runtime) -> Pipeline:
    """Refuses a config whose keys anyone could spend, and adds the check of origins to one without client keys.

    MCP asks for that check always, and a server behind us sees no origin.
    """
    if host := settings.client_host:
        refuse_open_keys(pipeline, settings, host, "the gateway could spend")
    elif not (settings.unix_socket or settings.tls_client_ca_file):
        refuse_open_keys(pipeline, settings, settings.host, "the ext_proc port could read")
    checks_all = bool(_open_keys(pipeline) or (host and not _authenticates(pipeline)))
    if checks_all or any(isinstance(plugin.instance, PinsServers) for plugin in pipeline.plugins):
        name = "web-origins"
        origins = WebOrigins(settings.web_origins, only_mcp=not checks_all)
        gate = Plugin(name, name, origins, runtime.metrics, ThreadPool(name, 1, 1))
        pipeline.gates = (gate.steps[ARRIVAL], *pipeline.gates)
    return pipeline


def _authenticates(pipeline: Pipeline) -> bool:
    return any(plugin.declares("authenticates") for plugin in pipeline.plugins)


def _open_keys(pipeline: Pipeline) -> str:
    """The names of the backends and plugins whose keys a request without a key would get."""
    holders = [upstream.name for upstream in pipeline.upstreams if upstream.has_key]
    holders += [plugin.name for plugin in pipeline.plugins if plugin.declares("holds_keys")]
    return "" if _authenticates(pipeline) else ", ".join(holders)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"

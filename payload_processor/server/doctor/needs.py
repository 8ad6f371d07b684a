"""What a config and its flags ask of Envoy."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from payload_processor.api.contracts.translation import Upstream
from payload_processor.config.document import Document
from payload_processor.pipeline.chain.pipeline import Pipeline
from payload_processor.pipeline.chain.plugin import ENCODE, Plugin
from payload_processor.server.settings import Settings

_CHARGING = ("TokenBudget", "ClientKeys")
_HEADERS_ONLY = ("set-headers", "single-profile-picker")
_WRITE_METADATA = ("translate", "token-usage", "client-keys", "response-cache", "mcp", "semantic-profile-picker")
_ROUTERS = (
    "body-field-to-header",
    "base-model-to-header",
    "model-alias",
    "single-profile-picker",
    "match-profile-picker",
)


@dataclass(frozen=True)
class Needs:
    settings: Settings
    tls: bool | None  # on the ext_proc port; None unless a flag says
    request_body: bool | None  # None if only plugins that we do not know could read it
    response_headers: bool
    response_body: bool
    backends: Sequence[Upstream]
    groups: bool
    spends: bool  # a plugin adds a credential or charges a budget
    caches: bool
    only_routes: bool  # its plugins choose a model or a route, and neither guard, wait nor spend
    writes_metadata: bool


def needs_of(document: Document, pipeline: Pipeline, settings: Settings, *, tls: bool | None) -> Needs:
    written = document.data.get("plugins") or ()
    parameters = {
        entry.get("name") or entry.get("type"): entry.get("parameters") or {}
        for entry in written
        if isinstance(entry, dict)
    }

    def spends(plugin: Plugin) -> bool:
        may_send = plugin.type == "set-headers" or not plugin.is_built_in
        has_secret = re.search(r'\{"(env|file)":', json.dumps(parameters.get(plugin.name)))
        return type(plugin.instance).__name__ in _CHARGING or bool(may_send and has_secret)

    readers = [plugin for plugin in pipeline.plugins if plugin.type not in _HEADERS_ONLY]
    translators = (plugin for plugin in pipeline.plugins if plugin.has(ENCODE))
    return Needs(
        settings=settings,
        tls=tls,
        request_body=(any(plugin.is_built_in for plugin in readers) or None) if readers else False,
        response_headers=any(chain.needs_response for chain in pipeline.chains.values()),
        response_body=pipeline.needs_response_body,
        backends=pipeline.upstreams,
        groups=any(parameters.get(plugin.name, {}).get("groups") for plugin in translators),
        spends=bool(pipeline.upstreams) or any(map(spends, pipeline.plugins)),
        caches=pipeline.recalls,
        only_routes=all(map(_only_routes, pipeline.plugins)),
        writes_metadata=any(plugin.type in _WRITE_METADATA or not plugin.is_built_in for plugin in pipeline.plugins),
    )


def _only_routes(plugin: Plugin) -> bool:
    return plugin.type in _ROUTERS or type(plugin.instance).__module__.startswith("payload_plugins.selection.")

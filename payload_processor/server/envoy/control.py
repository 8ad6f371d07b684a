"""Steering the Envoy that `run` starts: its routes through files that it watches, and its end through its admin socket.

Both lie in a directory that only this user can enter.
"""

import asyncio
import json
import logging
import socket
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import quote, urlsplit

from payload_processor.api.contracts.translation import Upstream
from payload_processor.observability.logs import logs_json
from payload_processor.server.envoy.bootstrap import Gateway, bootstrap
from payload_processor.server.envoy.clusters import with_scheme
from payload_processor.server.envoy.options import Json
from payload_processor.server.settings import Settings, SettingsError
from payload_processor.server.workers.reload import ROUTING_SECONDS

log = logging.getLogger(__name__)
UPDATE_SECONDS = 30  # includes the first DNS answer for a new backend
_POLL_SECONDS = 0.05
_ADMIN_SECONDS = 10
_TYPE = "type.googleapis.com/envoy.config."
_JSON_LOG = {"time": "%Y-%m-%dT%T.%e%z", "level": "%l", "logger": "envoy", "message": "%j"}


class EnvoyControl:
    """Implements `Routes`."""

    def __init__(self, settings: Settings, gateway: Gateway, directory: Path) -> None:
        self._settings = settings
        self._gateway = gateway
        self._directory = directory
        self._admin_socket = directory / "admin"
        self._routed: dict[str, Upstream] = {}
        self._version = self._confirmed_version = 0

    def first_config(self, upstreams: Sequence[Upstream]) -> Json:
        """What `bootstrap` gives, with the backends' clusters and the routes moved out into files."""
        config, clusters, routes = self._split(upstreams)
        self._routed = {upstream.name: upstream for upstream in upstreams}
        config["dynamic_resources"] = {"cds_config": self._write_clusters(clusters)}
        _manager(config)["rds"] = {"route_config_name": "gateway", "config_source": self._write_routes(routes)}
        config["node"] = {"id": "gateway", "cluster": "gateway"}
        config["admin"] = {"address": {"pipe": {"path": str(self._admin_socket)}}}
        if logs_json(self._settings.log_format):
            config["application_log_config"] = {"log_format": {"json_format": _JSON_LOG}}
        return config

    async def add(self, upstreams: Sequence[Upstream]) -> None:
        for upstream in upstreams:
            # Old and new requests would overlap on one route, and one side's key would reach the other's host.
            if _origin(self._routed.get(upstream.name, upstream)) != _origin(upstream):
                raise SettingsError(
                    f'the backend "{upstream.name}" has moved to another address, which open requests must not '
                    "follow with their keys; give it a new name too, or restart"
                )
        new = [upstream for upstream in upstreams if upstream.name not in self._routed]
        # While both configs serve, a route withholds what either of them does.
        withheld = tuple(sorted({name for one in (*self._routed.values(), *upstreams) for name in one.withheld}))
        wait = max((one.wait_seconds for one in (*self._routed.values(), *upstreams)), default=0)
        both = (*self._routed.values(), *new)
        await self.keep_only([replace(one, withheld=withheld, wait_seconds=wait) for one in both])
        if new:  # a request keeps the routes that Envoy had when it arrived, so let those reach the old config
            await asyncio.sleep(ROUTING_SECONDS)

    async def keep_only(self, upstreams: Sequence[Upstream]) -> None:
        wanted = {upstream.name: upstream for upstream in upstreams}
        if _routes_of(wanted) == _routes_of(self._routed) and self._version == self._confirmed_version:
            return
        _, clusters, routes = self._split(upstreams)
        self._version += 1
        version = f'"{self._version}"'
        try:
            async with asyncio.timeout(UPDATE_SECONDS):
                self._write_clusters(clusters)
                await self._until(r"cds\.version_text|warming_clusters", lambda values: values == {version, "0"})
                self._write_routes(routes)
                await self._until(r"rds\.gateway\.version_text", lambda values: values == {version})
        except OSError as error:
            raise SettingsError(f"Envoy did not take the new routes: {str(error) or 'it timed out'}") from None
        self._routed, self._confirmed_version = wanted, self._version

    async def shed_connections(self) -> None:
        """From now on Envoy closes each client's connection after a response, so that the client goes elsewhere."""
        with suppress(OSError):
            await self._admin("POST", "/healthcheck/fail")

    async def drain(self, grace: float) -> None:
        """Takes no new connections, and waits until every response has left. A signal would end Envoy at once."""
        try:
            async with asyncio.timeout(grace):
                await self._admin("POST", "/drain_listeners")
                busy = r"^http\.gateway\.downstream_(rq_active|cx_tx_bytes_buffered)$"
                # Twice, since a connection that was just accepted has no request yet.
                for _ in range(2):
                    await asyncio.sleep(2 * _POLL_SECONDS)
                    await self._until(busy, lambda values: values == {"0"})
        except TimeoutError:
            log.warning("cutting the requests that outlasted --grace-period")
        except OSError:
            log.error("Envoy stopped before its requests had finished")

    def _split(self, upstreams: Sequence[Upstream]) -> tuple[Json, list[Json], Json]:
        config = bootstrap(self._settings, self._gateway, upstreams)
        processor, *backends = config["static_resources"]["clusters"]
        config["static_resources"]["clusters"] = [processor]
        return config, backends, _manager(config).pop("route_config")

    def _write_clusters(self, clusters: list[Json]) -> Json:
        return self._write("clusters.json", [{"@type": _TYPE + "cluster.v3.Cluster", **one} for one in clusters])

    def _write_routes(self, routes: Json) -> Json:
        resource = {"@type": _TYPE + "route.v3.RouteConfiguration", "name": "gateway", **routes}
        return self._write("routes.json", [resource])

    def _write(self, name: str, resources: list[Json]) -> Json:
        draft, file = self._directory / "draft", self._directory / name
        draft.write_text(json.dumps({"version_info": str(self._version), "resources": resources}))
        draft.replace(file)  # Envoy notices only a move
        return {"path_config_source": {"path": str(file)}}

    async def _until(self, statistics: str, holds: Callable[[set[str]], bool]) -> None:
        while True:
            lines = (await self._admin("GET", f"/stats?filter={quote(statistics)}")).splitlines()
            if holds({line.rpartition(": ")[2] for line in lines if ": " in line}):
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _admin(self, method: str, path: str) -> str:
        def ask() -> str:
            with closing(HTTPConnection("admin")) as connection:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(_ADMIN_SECONDS)
                connection.sock.connect(str(self._admin_socket))
                connection.request(method, path)
                return connection.getresponse().read().decode()

        try:
            return await asyncio.to_thread(ask)
        except HTTPException as error:
            raise ConnectionError("Envoy's admin answer broke off") from error


def _manager(config: Json) -> Json:
    manager: Json = config["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"]
    return manager


def _routes_of(upstreams: dict[str, Upstream]) -> dict[str, tuple[tuple[str, ...], float]]:
    return {name: (upstream.withheld, upstream.wait_seconds) for name, upstream in upstreams.items()}


def _origin(upstream: Upstream) -> tuple[str, str]:
    url = urlsplit(with_scheme(upstream.url))
    return url.scheme, url.netloc

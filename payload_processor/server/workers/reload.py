"""Taking up a changed config or certificate while serving."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Protocol

from payload_processor.api.contracts.translation import Upstream
from payload_processor.api.resources.background import in_background
from payload_processor.api.resources.files import FileChanges, looks
from payload_processor.config.document import ConfigError, Document, EmptyConfig
from payload_processor.config.loader import read_config
from payload_processor.observability.metrics import ServiceMetrics
from payload_processor.server.settings import Settings
from payload_processor.server.transports.tls import load_tls
from payload_processor.server.workers.channel import REFUSALS
from payload_processor.server.workers.worker import Workers

log = logging.getLogger(__name__)
# Envoy has a request a moment before its pipeline does, and routes it a moment after.
ROUTING_SECONDS = 1


class Routes(Protocol):
    """The routes of an Envoy that we manage."""

    async def add(self, upstreams: Sequence[Upstream]) -> None:
        """Returns once Envoy routes to these too, or raises SettingsError."""

    async def keep_only(self, upstreams: Sequence[Upstream]) -> None: ...


class Reloader:
    """Made before the files are first read, so that no change goes unnoticed."""

    def __init__(self, settings: Settings, metrics: ServiceMetrics) -> None:
        self._settings = settings
        self._metrics = metrics
        self._config_files = FileChanges(None if settings.config_text else settings.config_file)
        self._tls_files = FileChanges(settings.tls_cert_file, settings.tls_key_file, settings.tls_client_ca_file)
        self._refused: set[str] = set()
        self._pruning: asyncio.Task[None] | None = None
        self.document = read_config(settings.config_file, settings.config_text)
        self.tls = load_tls(settings)
        self.upstreams: list[Upstream] = []
        self.routes: Routes | None = None

    async def watch(self, workers: Workers, hangup: asyncio.Event) -> None:
        try:
            async for forced in looks(hangup):
                await self._look(workers, forced=forced)
        finally:
            if self._pruning:
                self._pruning.cancel()

    async def _look(self, workers: Workers, *, forced: bool) -> None:
        # Each on its own: a bad config must not keep an expiring certificate in use.
        results = []
        if self._tls_files and self._tls_files.take_change(forced=forced):
            results.append(await self._attempt("certificate", self._reload_tls, workers))
        if self._config_files.take_change(forced=forced):
            results.append(await self._attempt("config", self._reload_config, workers))
        if results:
            self._metrics.reloads.labels("success" if all(results) else "failure").inc()

    @property
    def is_up_to_date(self) -> bool:
        return not self._refused

    async def _attempt(self, what: str, reload: Callable[[Workers], Awaitable[None]], workers: Workers) -> bool:
        self._refused.add(what)
        try:
            async with workers.changing:
                await reload(workers)
        except REFUSALS as error:
            log.error("the new %s is refused, and the old one stays: %s", what, error)
        except Exception:
            log.exception("the new %s is refused, and the old one stays", what)
        else:
            log.info("reloaded the %s", what)
            self._refused.remove(what)
        return what not in self._refused

    async def _reload_tls(self, workers: Workers) -> None:
        self.tls = load_tls(self._settings, self.tls)
        assert self.tls is not None
        await workers.use_tls(self.tls)

    async def _reload_config(self, workers: Workers) -> None:
        try:
            document = await in_background(self._read_again)
            upstreams = await workers.prepare(document)
            if self.routes:
                await self.routes.add(upstreams)
        except Exception as error:
            await workers.discard()
            with suppress(ValueError):  # a file that is unreadable, gone or empty says nothing about its keys
                if self._config_files and not isinstance(error, EmptyConfig) and (text := self._config_files.text()):
                    await workers.revoke(text)
            raise
        await workers.commit()
        self.document, self.upstreams = document, upstreams
        if self.routes:
            if self._pruning:
                self._pruning.cancel()
            self._pruning = asyncio.create_task(self._prune(workers, self.routes))

    def _read_again(self) -> Document:
        file = self._settings.config_file
        if file is None or not self._config_files:
            return self.document
        if file.exists() and not file.is_file():
            raise ConfigError(f"{file}: cannot be read again, since it is not a regular file")
        return read_config(file)

    async def _prune(self, workers: Workers, routes: Routes) -> None:
        await workers.settled()
        await asyncio.sleep(ROUTING_SECONDS)
        async with workers.changing:
            try:
                await routes.keep_only(self.upstreams)
            except REFUSALS as error:
                log.error("Envoy keeps the routes of removed backends: %s", error)

"""One loaded config: its plugins, profiles and their lifetime."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

from payload_processor.api.contracts.translation import Upstream
from payload_processor.dialects.common.base import WireDialect
from payload_processor.dialects.endpoints import OTHER, dialect_for, plain_path
from payload_processor.pipeline.capacity.recollection import Recollection
from payload_processor.pipeline.chain.chain import Chain, steps_of
from payload_processor.pipeline.chain.plugin import ARRIVAL, ENCODE, Plugin, Step
from payload_processor.pipeline.chain.trace import Tracer

log = logging.getLogger(__name__)


class StartError(Exception):
    pass


class Pipeline:
    """Requests keep the pipeline that they began on, so an old one closes only after its last request."""

    def __init__(
        self,
        plugins: Sequence[Plugin],
        pre: Sequence[Step],
        picker: Step | None,
        chains: Mapping[str, Chain],
        http_ready: Callable[[], Awaitable[None]],
    ) -> None:
        self.plugins = plugins
        self.http_ready = http_ready
        self.gates = steps_of(plugins, ARRIVAL)
        self.tracers: list[Tracer] = []
        self.pre = pre
        self.picker = picker  # None if there is one profile and nothing to ask
        self.chains = chains
        self.first_chain = next(iter(chains.values()))
        self.profiles = MappingProxyType({name: chain.profile for name, chain in chains.items()})
        self.needs_response_body = any(chain.needs_body for chain in chains.values())
        self.private_headers = tuple(
            sorted({name for plugin in plugins for name in getattr(plugin.instance, "private_headers", ())})
        )
        self.upstreams: list[Upstream] = [
            replace(upstream, withheld=self.private_headers)
            for plugin in plugins
            if plugin.has(ENCODE)
            for upstream in plugin.instance.upstreams
        ]
        # A plugin's `dialects` give the API that is spoken at each of its own paths, by any method.
        self._dialects: dict[str, WireDialect] = {
            path: dialect for plugin in plugins for path, dialect in getattr(plugin.instance, "dialects", {}).items()
        }
        self.called_backends: set[str] = set()  # by side calls, as far as plugins have said so
        self.recollection: Recollection | None = None  # if a plugin remembers conversations
        self.recalls = any(chain.recalls for chain in chains.values())
        self.on_close: list[Callable[[], Awaitable[None]]] = []  # after the plugins have closed
        self._started: list[Plugin] = []
        self._users = 0
        self._idle: asyncio.Event | None = None
        for plugin in plugins:
            if isinstance(plugin.instance, Tracer):
                self.add_tracer(plugin.instance)

    def add_tracer(self, tracer: Tracer) -> None:
        """It is shown every response, so each must come through the processor, and readable."""
        self.tracers.append(tracer)
        self.needs_response_body = True
        for chain in self.chains.values():
            chain.reads_body = chain.needs_body = chain.needs_response = True

    @property
    def ready(self) -> bool:
        return all(getattr(plugin.instance, "ready", True) for plugin in self.plugins)

    def dialect_at(self, method: str, path: str, earlier: WireDialect | None = None) -> WireDialect:
        """`earlier` is the request's dialect, if a plugin has changed its path.

        That stays if the new path says nothing of an API, or if a plugin chose it: the new path is then its server's.
        """
        if self._dialects and (configured := self._dialects.get(plain_path(path))):
            return configured
        dialect = dialect_for(method, path)
        if earlier is not None and (dialect is OTHER or any(earlier is own for own in self._dialects.values())):
            return earlier
        return dialect

    def acquire(self) -> None:
        self._users += 1

    def release(self) -> None:
        self._users -= 1
        if self._idle is not None and not self._users:
            self._idle.set()

    async def start(self) -> None:
        for plugin in self.plugins:
            try:
                await _call(plugin, "start")
            except Exception as error:
                await self.close()
                raise StartError(f'plugin "{plugin.name}" failed to start: {type(error).__name__}: {error}') from error
            self._started.append(plugin)

    async def drained(self) -> None:
        """Waits until no request, and no `on_finish` of one, uses this pipeline."""
        if self._users:
            self._idle = asyncio.Event()
            await self._idle.wait()

    async def close(self) -> None:
        while self._started:
            plugin = self._started.pop()
            try:
                await _call(plugin, "close")
            except Exception:
                log.exception("a plugin failed to close", extra={"plugin": plugin.name})
        for plugin in self.plugins:
            plugin.threads.close()
        for close in self.on_close:
            await close()


async def _call(plugin: Plugin, name: str) -> None:
    method = getattr(plugin.instance, name, None)
    if callable(method):
        result = await plugin.threads.run(method, may_refuse=False) if plugin.runs_in_thread(method) else method()
        if inspect.isawaitable(result):
            await result

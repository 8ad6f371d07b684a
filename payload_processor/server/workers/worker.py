"""One worker: a pipeline behind a transport. It is the whole service, or one of a supervisor's children."""

import asyncio
import gc
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from prometheus_client import Metric

from payload_processor.api.contracts.translation import Upstream
from payload_processor.api.network.envoy_gaps import EnvoyGaps
from payload_processor.api.resources.background import in_background
from payload_processor.api.resources.files import refused_files
from payload_processor.config.document import Document
from payload_processor.config.loader import Caller, load_pipeline
from payload_processor.extproc import ext_proc_pb2 as pb
from payload_processor.extproc.modes import Modes
from payload_processor.extproc.session import Processor
from payload_processor.observability.metrics import add_process_metrics
from payload_processor.pipeline.capacity.admission import Admission
from payload_processor.pipeline.chain.pipeline import Pipeline, StartError
from payload_processor.pipeline.chain.runtime import Runtime
from payload_processor.server.admin.health import Health
from payload_processor.server.exposure import guard_keys, refuse_opening
from payload_processor.server.response_events import check_response_events
from payload_processor.server.settings import Settings, SettingsError
from payload_processor.server.transports.grpcio import GrpcioTransport
from payload_processor.server.transports.interface import Transport
from payload_processor.server.transports.tls import TlsMaterial
from payload_processor.server.workers.watchdog import Watchdog

if TYPE_CHECKING:
    from payload_processor.server.workers.tracing import Tracing

REFUSED_FILES = "payload_processor_refused_files"
READY_SECONDS = 30  # for a new pipeline to start and become ready, while the old one serves
CLOSE_SECONDS = 5  # for `on_finish` hooks after the last stream, and again for plugins to close
# An agent's request makes thousands, which go by themselves. At Python's 700 or 2,000, each would be walked first.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


@runtime_checkable
class Revoker(Protocol):
    """A plugin that admits clients whom the config lists."""

    def revoke_unlisted(self, refused: str) -> None: ...


class Workers(Protocol):
    """What the service needs of one worker, or of a pool of them."""

    changing: asyncio.Lock  # held throughout a reload

    @property
    def ready(self) -> bool: ...

    async def start(self) -> list[Upstream]:
        """Loads the config and listens. Gives the config's backends."""

    async def prepare(self, document: Document) -> list[Upstream]:
        """Gets a new config ready beside the one that serves. `commit` or `discard` follows, even if this raises."""

    async def commit(self) -> None: ...

    async def discard(self) -> None: ...

    async def revoke(self, refused: str) -> None:
        """Lets the config that serves take away the keys that are gone from the text of a refused one."""

    async def settled(self) -> None:
        """Waits until no request is on an earlier config."""

    async def use_tls(self, tls: TlsMaterial) -> None: ...

    async def collect(self) -> list[Metric]: ...

    async def announce_stop(self) -> None:
        """Reports not ready from now on, and goes on serving."""

    async def stop(self, grace: float) -> None:
        """May be called again, to finish a stop that was cancelled."""


class Worker:
    """`give_up` is called, from another thread, if a hook blocks the event loop past `--hook-timeout`."""

    def __init__(
        self, settings: Settings, document: Document, tls: TlsMaterial | None, give_up: Callable[[], None] | None = None
    ) -> None:
        self.changing = asyncio.Lock()
        self._runtime = runtime = Runtime(settings.limits, workers=settings.worker_count)
        runtime.state = settings.state_folder(writes=True)
        runtime.access_log = settings.access_log
        runtime.shared[EnvoyGaps] = EnvoyGaps(settings.envoy_lacks)
        runtime.admission = Admission(settings.limits, runtime.metrics.queue_seconds)
        add_process_metrics(runtime.registry.registry)
        self._refused_files = runtime.registry.gauge(
            REFUSED_FILES, "Files that plugins follow and have refused."
        ).labels()
        self._settings = settings
        runtime.pipeline = self._load(document)
        self._tracing = _start_tracing() if settings.tracing else None
        runtime.tracer = self._tracing
        assumed = Modes(pb.BUFFERED, pb.NONE) if settings.assume_body_mode == "buffered" else Modes()
        if settings.response_events != "all":
            assumed = Modes(assumed.request, pb.NONE)
        # Under `run` the Envoy is our own, which allows overrides.
        processor = Processor(runtime, assumed, settings.early_end, override_works=bool(settings.client_port))
        self._transport = _transport(settings, processor, tls, Health(lambda: self.ready))
        self._watchdog = Watchdog(runtime.metrics.loop_lag, settings.limits.hook_timeout, give_up)
        self._listening = self._stopping = False
        self._prepared: Pipeline | None = None
        self._retiring: set[asyncio.Task[None]] = set()

    def _load(self, document: Document, call_foreign: Caller = operator.call) -> Pipeline:
        pipeline = load_pipeline(document, self._runtime, call_foreign=call_foreign)
        check_response_events(pipeline, self._settings.response_events)
        return guard_keys(pipeline, self._settings, self._runtime)

    @property
    def ready(self) -> bool:
        return self._listening and not self._stopping and self._runtime.pipeline.ready

    async def start(self, *, once_ready: bool = False) -> list[Upstream]:
        pipeline = self._runtime.pipeline
        await (_start_until_ready(pipeline) if once_ready else pipeline.start())
        await self._transport.start()
        self._listening = True
        gc.collect()
        gc.freeze()  # what start-up made is never garbage, so collections need not walk it
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        self._watchdog.start()
        return pipeline.upstreams

    async def prepare(self, document: Document) -> list[Upstream]:
        call_foreign = partial(_on_loop, asyncio.get_running_loop())
        # In a thread, since thousands of clients or a local model take seconds, and open streams must flow.
        self._prepared = await in_background(partial(self._load, document, call_foreign))
        refuse_opening(self._runtime.pipeline, self._prepared, self._settings)
        await _start_until_ready(self._prepared)
        return self._prepared.upstreams

    async def commit(self) -> None:
        assert self._prepared is not None
        old, self._runtime.pipeline, self._prepared = self._runtime.pipeline, self._prepared, None
        self._retire(old)

    async def discard(self) -> None:
        if self._prepared is not None:
            self._retire(self._prepared)
            self._prepared = None

    async def revoke(self, refused: str) -> None:
        for plugin in self._runtime.pipeline.plugins:
            if isinstance(plugin.instance, Revoker):
                await in_background(partial(plugin.instance.revoke_unlisted, refused))

    def _retire(self, pipeline: Pipeline) -> None:
        async def close_when_unused() -> None:
            await pipeline.drained()
            await pipeline.close()

        task = asyncio.create_task(close_when_unused())
        self._retiring.add(task)
        task.add_done_callback(self._retiring.discard)

    async def settled(self) -> None:
        if self._retiring:
            await asyncio.wait(self._retiring)

    async def use_tls(self, tls: TlsMaterial) -> None:
        self._transport.use_tls(tls)

    async def collect(self) -> list[Metric]:
        self._refused_files.set(len(refused_files))
        return list(self._runtime.registry.registry.collect())

    async def announce_stop(self) -> None:
        self._stopping = True

    async def stop(self, grace: float) -> None:
        self._stopping = True
        if self._listening:
            try:
                await self._transport.stop(grace)
            finally:
                self._watchdog.stop()
            self._listening = False
        await self.discard()
        pipeline = self._runtime.pipeline
        with suppress(TimeoutError):
            await asyncio.wait_for(pipeline.drained(), CLOSE_SECONDS)
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(pipeline.close(), self.settled()), CLOSE_SECONDS)
        if self._tracing is not None:
            tracing, self._tracing = self._tracing, None
            await asyncio.to_thread(tracing.close)


def _on_loop(loop: asyncio.AbstractEventLoop, function: Callable[[], Any]) -> Any:
    async def call() -> Any:
        return function()

    return asyncio.run_coroutine_threadsafe(call(), loop).result()


async def _start_until_ready(pipeline: Pipeline) -> None:
    try:
        async with asyncio.timeout(READY_SECONDS):
            await pipeline.start()
            while not pipeline.ready:  # noqa: ASYNC110 (a plugin's `ready` is a plain attribute)
                await asyncio.sleep(0.02)
    except TimeoutError:
        late = [f'"{plugin.name}"' for plugin in pipeline.plugins if not getattr(plugin.instance, "ready", True)]
        raise StartError(f"not ready within {READY_SECONDS} seconds: {', '.join(late) or 'a plugin'}") from None


def _transport(settings: Settings, processor: Processor, tls: TlsMaterial | None, health: Health) -> Transport:
    if settings.transport == "direct":
        from payload_processor.server.transports.direct import DirectTransport

        return DirectTransport(processor, settings, tls, health)
    return GrpcioTransport(processor, settings, tls, health)


def _start_tracing() -> "Tracing":
    try:
        from payload_processor.server.workers.tracing import Tracing
    except ImportError:
        raise SettingsError("--tracing needs OpenTelemetry: install this package with its extra `tracing`") from None
    return Tracing()

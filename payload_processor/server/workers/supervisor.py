"""Several worker processes that behave as one. A worker that ends is replaced."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from prometheus_client import Metric

from payload_processor.api.context import Series
from payload_processor.api.contracts.translation import Upstream
from payload_processor.config.document import Document
from payload_processor.observability.merge import cumulative, merge
from payload_processor.observability.metrics import MetricRegistry, add_process_metrics
from payload_processor.pipeline.chain.pipeline import StartError
from payload_processor.server.envoy.process import check_port_is_free
from payload_processor.server.settings import Settings
from payload_processor.server.transports.tls import TlsMaterial
from payload_processor.server.workers.channel import REFUSALS, WorkerGone
from payload_processor.server.workers.worker import READY_SECONDS
from payload_processor.server.workers.worker_process import WorkerProcess

log = logging.getLogger(__name__)
RETRY_SECONDS = (0, 0.5, 1, 2, 5, 10)  # before each try to start a replacement; the last repeats
TRIES_WITH_NO_WORKER = 3


@dataclass
class _Slot:
    """A place for one worker after another."""

    settings: Settings
    worker: WorkerProcess | None = None
    earlier: list[Metric] = field(default_factory=list)  # what its former workers counted

    @property
    def metrics(self) -> list[Metric]:
        # Added up slot by slot, so that a replacement does not reorder a float sum and lower its last digit.
        return merge([self.earlier, self.worker.metrics if self.worker else []])

    async def vacate(self) -> int | None:
        worker, self.earlier, self.worker = self.worker, cumulative(self.metrics), None
        return await worker.end() if worker else None


class Supervisor:
    """Implements `Workers`. It calls `give_up` when no worker is left and none can be started."""

    def __init__(
        self,
        settings: Settings,
        document: Document,
        tls: TlsMaterial | None,
        restarts: Series,
        give_up: Callable[[], None],
    ) -> None:
        self.changing = asyncio.Lock()
        self._settings = settings
        # A replacement gets what the others serve, whatever the files hold by then.
        self._document = self._prepared = document
        self._refused: list[str] = []  # the edits since then, which may have revoked keys
        self._tls = tls
        self._restarts = restarts
        self._give_up = give_up
        own_sockets = [replace(settings, unix_socket=path) for path in settings.worker_sockets]
        self._slots = [_Slot(own) for own in own_sockets or [settings] * settings.worker_count]
        self._keepers: list[asyncio.Task[None]] = []
        self._stopping = False
        own = MetricRegistry(max_label_values=1)
        self._stalled = own.gauge("payload_processor_workers_stalled", "Workers whose event loop is blocked.").labels()
        self._own_metrics = own.registry
        add_process_metrics(self._own_metrics)

    @property
    def _present(self) -> list[WorkerProcess]:
        return [slot.worker for slot in self._slots if slot.worker]

    @property
    def _serving(self) -> list[WorkerProcess]:
        return [worker for worker in self._present if worker.serving]

    @property
    def ready(self) -> bool:
        serving = self._serving
        return not self._stopping and any(not w.stalled for w in serving) and all(w.ready for w in serving)

    async def start(self) -> list[Upstream]:
        if self._settings.shares_port:  # or we would silently share it with another processor's workers
            check_port_is_free(self._settings.host, self._settings.grpc_port, "--grpc-port")
        upstreams: list[list[Upstream]] = await _all(self._fill(slot, once_ready=False) for slot in self._slots)
        self._keepers = [asyncio.create_task(self._keep_filled(slot)) for slot in self._slots]
        return upstreams[0]

    async def _fill(self, slot: _Slot, *, once_ready: bool) -> Any:
        worker = slot.worker = await WorkerProcess.spawn()
        level = log.getEffectiveLevel()
        upstreams = await worker.call(
            "start", slot.settings, self._document, self._refused, self._tls, level, once_ready
        )
        worker.ready, _ = await worker.call("status")
        worker.started = worker.serving = True
        return upstreams

    async def _keep_filled(self, slot: _Slot) -> None:
        while worker := slot.worker:
            terminated = await worker.watch()
            if self._stopping and terminated:
                return
            if terminated:
                async with self.changing:
                    worker.serving = False
                await worker.stop(self._settings.grace_period)
            status = await slot.vacate()
            level = logging.INFO if terminated else logging.ERROR
            log.log(level, "a worker stopped", extra={"pid": worker.pid, "status": status})
            await self._replace(slot)

    async def _replace(self, slot: _Slot) -> None:
        tries = 0
        while not self._stopping:
            await asyncio.sleep(RETRY_SECONDS[min(tries, len(RETRY_SECONDS) - 1)])
            tries += 1
            try:
                # Others are taking the traffic, so this one listens only once its plugins are ready.
                async with self.changing, asyncio.timeout(2 * READY_SECONDS):
                    await self._fill(slot, once_ready=True)
            except (*REFUSALS, OSError) as error:
                log.error("a worker could not be replaced: %s", str(error) or "it took too long to start")
                self._restarts.inc()
                await slot.vacate()
                if tries >= TRIES_WITH_NO_WORKER and not self._serving:
                    self._give_up()
                    return
            else:
                self._restarts.inc()
                log.info("a worker was replaced")
                return

    async def _tell(self, method: str, *arguments: Any) -> list[Any]:
        """The answers of the workers that lived to give one."""

        async def ask(worker: WorkerProcess) -> list[Any]:
            with suppress(WorkerGone):
                return [await worker.call(method, *arguments)]
            return []

        return [answer for answers in await _all(ask(worker) for worker in self._serving) for answer in answers]

    async def prepare(self, document: Document) -> list[Upstream]:
        self._prepared = document
        # A worker that dies of the new config refuses it too.
        answers: list[list[Upstream]] = await _all(worker.call("prepare", document) for worker in self._serving)
        if not answers:
            raise StartError("no worker is running to load it")
        return answers[0]

    async def commit(self) -> None:
        self._document, self._refused = self._prepared, []
        await self._tell("commit")

    async def discard(self) -> None:
        await self._tell("discard")

    async def revoke(self, refused: str) -> None:
        self._refused = [*(text for text in self._refused if text != refused), refused]
        await self._tell("revoke", refused)

    async def settled(self) -> None:
        await self._tell("settled")

    async def use_tls(self, tls: TlsMaterial) -> None:
        self._tls = tls
        await self._tell("use_tls", tls)

    async def collect(self) -> list[Metric]:
        await asyncio.gather(*(worker.collect() for worker in self._present if worker.started))
        self._stalled.set(sum(worker.stalled for worker in self._serving))
        return merge([*(slot.metrics for slot in self._slots), self._own_metrics.collect()])

    async def announce_stop(self) -> None:
        self._stopping = True
        with suppress(TimeoutError):  # a stuck worker must not hold up the rest
            await asyncio.wait_for(self._tell("announce_stop"), 1)

    async def stop(self, grace: float) -> None:
        self._stopping = True
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)
        await asyncio.gather(*(worker.stop(grace) for worker in self._present if worker.started))
        await asyncio.gather(*(slot.vacate() for slot in self._slots))


async def _all(calls: Iterable[Awaitable[Any]]) -> list[Any]:
    """Waits for every call, even if one has failed, and then raises the first failure."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results

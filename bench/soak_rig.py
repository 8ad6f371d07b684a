"""A gateway under soak, and a client that judges every reply it gets."""

import asyncio
import io
import itertools
import json
import signal
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from bench.configs import PROFILE_HEADER, config_of_all
from bench.lab import Failure, Lab, Product, processor_endpoints
from bench.traffic import (
    CHAT,
    COMPLETIONS,
    Script,
    Verdict,
    completion_request,
    judge,
    judge_error,
    stuffed_request,
    tag_of,
)

GAUGES = (
    "payload_processor_requests_in_flight",
    "payload_processor_buffered_bytes",
    "payload_processor_body_overhead_bytes",
)
PATIENCE_SECONDS = 60
MB = 1e6
SHORT = Script(tokens=6)
SMALL_STREAM = Script(tokens=20, gap_ms=25)
ReadHook = Callable[[], Awaitable[object]]


class Leave(Exception):
    """Raised by a read hook to have the client hang up."""


@dataclass(frozen=True)
class Scenario:
    """`run` takes the scale, and says what it saw."""

    run: Callable[["Rig", float], Awaitable[str]]
    workers: int = 1
    replicas: int = 1
    envoys: int = 1
    mode: str = "shipped"
    unix_sockets: bool = False
    config: Callable[[Lab], dict[str, Any]] = lambda lab: config_of_all(lab.backend_url, 0)
    flags: tuple[str, ...] = ()
    overloads: bool = False  # so a refusal is no fault


def some(full: int, scale: float) -> int:
    return max(2, round(full * scale))


class Rig:
    """Envoy in front of one or more replicas of the product."""

    def __init__(self, lab: Lab, http: aiohttp.ClientSession, scenario: Scenario, transport: str) -> None:
        self.lab = lab
        self.http = http
        self.verdicts: Counter[Verdict] = Counter()
        self.first_trouble = ""
        self.revisions: set[str] = set()
        self._numbers = itertools.count()
        flags = [f"--transport={transport}", f"--workers={scenario.workers}", *scenario.flags]
        if scenario.unix_sockets:
            flags.append(f"--unix-socket={lab.directory / 'ext_proc.sock'}")
        self.replicas = [Product(lab, scenario.config(lab), flags) for _ in range(scenario.replicas)]
        config, *others = (replica.envoy_config(scenario.mode) for replica in self.replicas)
        for other in others:
            processor_endpoints(config).extend(processor_endpoints(other))
        for replica in self.replicas:
            replica.start()
        self.envoys, self._ports = zip(*(lab.start_envoy(config) for _ in range(scenario.envoys)), strict=True)
        self.port = self._ports[0]

    def write_config(self, revision: int, extra: dict[str, Any] | None = None) -> None:
        for replica in self.replicas:
            fresh = replica.config_file.with_suffix(".new")
            fresh.write_text(json.dumps(config_of_all(self.lab.backend_url, revision, extra)))
            fresh.replace(replica.config_file)
            replica.process.popen.send_signal(signal.SIGHUP)

    async def add_plugin(self, kind: str, parameters: dict[str, Any]) -> None:
        """Puts it in the profile "extra"."""
        self.write_config(1, {kind: parameters})

        async def in_use() -> bool:
            return await self.metric("payload_processor_config_reloads_total", result="success") > 0

        await until(in_use, f"a config with {kind}")

    async def ask(
        self,
        script: Script,
        *,
        chain: str = "guard",
        stream: bool = True,
        after_read: ReadHook | None = None,
        more: str = "",
        stuffing: bytes = b"",
        headers: dict[str, str] | None = None,
    ) -> Verdict | None:
        """Sends a request like no other, and judges its reply. None if the client left with all well so far.

        It is a completion with `more` in its prompt, or else a chat with `stuffing` beside its messages.
        """
        number = next(self._numbers)
        script = replace(script, tag=tag_of(number))
        headers = {"content-type": "application/json", PROFILE_HEADER: chain, **(headers or {})}
        url = f"http://127.0.0.1:{self._ports[number % len(self._ports)]}{CHAT if stuffing else COMPLETIONS}"
        body = stuffed_request(script, stuffing) if stuffing else completion_request(script, stream=stream, more=more)
        status, retry_after, pieces, error = 0, "", [], None
        try:
            async with self.http.post(
                url, data=io.BytesIO(body) if len(body) > 2**20 else body, headers=headers
            ) as response:
                status, retry_after = response.status, response.headers.get("retry-after", "")
                self.revisions.add(response.headers.get("x-revision", ""))
                async for piece in response.content.iter_any():
                    pieces.append(piece)
                    if after_read:
                        await after_read()
        except TimeoutError:
            raise Failure(f"a reply hung for {PATIENCE_SECONDS} seconds") from None
        except (aiohttp.ClientError, Leave) as raised:
            error = raised
        received = b"".join(pieces)
        if status == 200:
            verdict = judge(script.text, received, stream=stream, aborted=bool(error))
        else:
            verdict = judge_error(status, retry_after, received)
        if isinstance(error, Leave) and verdict is Verdict.FAILED and status == 200:
            return None
        self.verdicts[verdict] += 1
        if verdict is Verdict.WRONG or (verdict is Verdict.FAILED and not self.first_trouble):
            self.first_trouble = f"{script}: status {status}, {error!r}, ending in {received[-500:]!r}"
        return verdict

    @asynccontextmanager
    async def busy(
        self, clients: int, script: Script, after_read: Callable[[], ReadHook] | None = None, chain: str = "guard"
    ) -> AsyncIterator[None]:
        """Has `clients` ask again and again until the block ends, and then lets them finish."""
        ending = False

        async def keep_asking(number: int) -> None:
            await asyncio.sleep(number / clients * script.tokens * script.gap_ms / 1000)  # out of step
            while not ending:
                await self.ask(script, chain=chain, after_read=after_read() if after_read else None)

        async with asyncio.TaskGroup() as group:
            for number in range(clients):
                group.create_task(keep_asking(number))
            await self.answered(clients)
            yield
            ending = True

    async def answered(self, more: int) -> None:
        goal = self.verdicts.total() + more

        async def reached() -> bool:
            return self.verdicts.total() >= goal

        await until(reached, f"{more} more replies")

    async def backend_streams(self, which: str) -> int:
        """How many are `open`, or `blocked` by back-pressure for over a second."""
        async with self.http.get(f"{self.lab.backend_url}/streams") as response:
            return int((await response.json())[which])

    async def until_idle(self) -> None:
        async def idle() -> bool:
            return not await self.backend_streams("open") and not any([await self._gauges(r) for r in self.replicas])

        await until(idle, "the gauges and the backend's open streams to return to zero")

    async def metric(self, name: str, **labels: str) -> float:
        """The sum of the first replica's samples that have these labels."""
        samples = await self._samples(self.replicas[0])
        return sum(
            sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
        )

    async def _samples(self, replica: Product) -> list[Sample]:
        async with self.http.get(f"http://127.0.0.1:{replica.metrics_port}/metrics") as response:
            families = text_string_to_metric_families(await response.text())
        return [sample for family in families for sample in family.samples]

    async def _gauges(self, replica: Product) -> float:
        samples = [sample for sample in await self._samples(replica) if sample.name in GAUGES]
        if {sample.name for sample in samples} != set(GAUGES):
            raise Failure(f"/metrics lacks one of {GAUGES}")
        return sum(abs(sample.value) for sample in samples)


async def until(condition: Callable[[], Awaitable[bool]], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not await condition():
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting for {what}")
        await asyncio.sleep(0.05)


def noting_gaps(gaps: list[float]) -> ReadHook:
    """For one stream: adds the time between each two of its reads to `gaps`."""
    last = 0.0

    async def note() -> None:
        nonlocal last
        now = time.monotonic()
        if last:
            gaps.append(now - last)
        last = now

    return note

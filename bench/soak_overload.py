"""Soak scenarios that give a worker more than it can do or hold."""

import asyncio
import resource
import statistics
import time
from collections import Counter
from typing import Any

import psutil
import yaml

from bench.configs import PROFILE_HEADER
from bench.lab import Failure, memory_bytes
from bench.load import Load, flood
from bench.prompts import spaced_digits, text_of
from bench.soak_rig import MB, SHORT, Leave, Rig, Scenario, noting_gaps, some, until
from bench.traffic import Script, Verdict
from tests.support import ROOT

LONGEST_GAP_SECONDS = 0.45  # what grpcio alone, without a scheduler, does to open streams in such a burst
PROBE_SECONDS = 1  # Kubernetes' default timeout
LEAST_SHARE_SERVED = 0.8
REFUSALS = "payload_processor_overload_refusals_total"


async def burst(rig: Rig, scale: float) -> str:
    """One burst, which fits in time and so must be served whole. Then as many clients ask again and again."""
    clients, gaps, probes = some(1500, scale), list[float](), list[float]()
    over = False

    async def watch_a_stream() -> None:
        note = noting_gaps(gaps)

        async def note_or_leave() -> None:
            await note()
            if over:
                raise Leave

        await rig.ask(Script(tokens=10_000, gap_ms=40), after_read=note_or_leave)

    async def probe() -> None:
        while not over:
            began = time.monotonic()
            async with rig.http.get(f"http://127.0.0.1:{rig.replicas[0].metrics_port}/readyz") as response:
                if response.status != 200:
                    raise Failure(f"a readiness probe got {response.status}")
            probes.append(time.monotonic() - began)
            await asyncio.sleep(0.1)

    async def flowing() -> bool:
        return len(gaps) > 30

    async with asyncio.TaskGroup() as group:
        for watch in (probe, *[watch_a_stream] * 3):
            group.create_task(watch())
        await until(flowing, "the watched streams")
        gaps.clear()
        once = await flood(rig.lab, rig.port, Load(SHORT, clients, clients), {PROFILE_HEADER: "guard"})
        lasting = await flood(rig.lab, rig.port, Load(SHORT, 2 * clients, clients), {PROFILE_HEADER: "guard"})
        over = True
    seen = f"open streams paused for at most {max(gaps) * 1000:.0f} ms; probes took at most {max(probes) * 1000:.0f} ms"
    if once.keys() != {"200"} or lasting.keys() - {"200", "503"}:
        raise Failure(f"the burst got {dict(once)}, and the lasting load {dict(lasting)}; {seen}")
    if max(gaps) > LONGEST_GAP_SECONDS or max(probes) > PROBE_SECONDS:
        raise Failure(seen)
    return f"{clients:,} at once were all served; {seen}"


def _dear_text(size: int) -> str:
    """Guards read prose so quickly that the clients, which share the machine, would be overloaded before the worker."""
    return text_of(spaced_digits, size, 0)


async def twice_capacity(rig: Rig, scale: float) -> str:
    more, seconds = _dear_text(48_000), 10 * min(1, scale**0.25)
    served_at, refusals = list[float](), list[float]()

    async def ask() -> None:
        if await _timed(rig, refusals, more=more) is Verdict.COMPLETE:
            served_at.append(time.monotonic())

    async def ask_until(end: float) -> None:
        while time.monotonic() < end:
            await ask()

    def rate_between(start: float, end: float) -> float:
        return sum(start <= moment < end for moment in served_at) / (end - start)

    began = time.monotonic()
    await asyncio.gather(*(ask_until(began + 3.5) for _ in range(16)))
    capacity, began = rate_between(began + 0.5, began + 3.5), time.monotonic()
    async with asyncio.TaskGroup() as group:
        for number in range(round(2 * capacity * seconds)):
            await asyncio.sleep(began + number / (2 * capacity) - time.monotonic())
            group.create_task(ask())
    share = rate_between(began + seconds / 2, began + seconds) / capacity  # when the queue is full
    seen = f"capacity {capacity:.0f} a second, of which {share:.0%} was served; {await _refused(rig, refusals, 0.5)}"
    if scale >= 1 and (share < LEAST_SHARE_SERVED or not refusals):
        raise Failure(seen)
    return seen


async def heavy_scans(rig: Rig, scale: float) -> str:
    count, more, refusals = some(150, scale), _dear_text(1_000_000), list[float]()
    verdicts = Counter(await asyncio.gather(*(_timed(rig, refusals, more=more) for _ in range(count))))
    if not verdicts[Verdict.COMPLETE]:
        raise Failure("none was served")
    return f"{verdicts[Verdict.COMPLETE]} of {count} finished; {await _refused(rig, refusals, 2.5)}"


async def _timed(rig: Rig, refusals: list[float], more: str) -> Verdict | None:
    began = time.monotonic()
    verdict = await rig.ask(SHORT, stream=False, more=more)
    if verdict is Verdict.REFUSED:
        refusals.append(time.monotonic() - began)
    return verdict


async def _refused(rig: Rig, seconds: list[float], most_seconds: float) -> str:
    """Checks that the refusals, which took `seconds`, were quick, logged and counted."""
    if not seconds:
        return "none was refused"
    seen = f"{len(seconds):,} got a 503, after {statistics.median(seconds) * 1000:,.0f} ms at the median"
    counted, is_logged = await rig.metric(REFUSALS), "requests are refused" in rig.replicas[0].process.log
    if statistics.median(seconds) > most_seconds or counted != len(seconds) or not is_logged:
        raise Failure(f"{seen}; the metric says {counted:.0f}, and the log {'agrees' if is_logged else 'nothing'}")
    return seen


async def memory(rig: Rig, scale: float) -> str:
    """The kernel refuses the worker any memory past the chart's limit."""
    process, count, size, cap = rig.replicas[0].process, some(45, scale), round(10 * MB), _charts_memory_limit()
    psutil.Process(process.popen.pid).rlimit(resource.RLIMIT_DATA, (cap, cap))
    wide = "word " * (size // 5) + "\N{GRINNING FACE}"
    waves: dict[str, dict[str, Any]] = {
        "text": {"chain": "meter", "stuffing": f'"{wide}"'.encode()},
        "translated text": {"chain": "translate", "more": wide},
        "token ids": {"chain": "meter", "stuffing": b"[%b1]" % (b"1234," * (size // 5))},
        "tiny objects": {"chain": "meter", "stuffing": b"[%b{}]" % (b'{"a":{}},' * (size // 9))},
    }
    served = {}
    for name, request in waves.items():
        slow = Script(tokens=3, gap_ms=1000)
        verdicts = await asyncio.gather(*(rig.ask(slow, **request) for _ in range(count)))
        served[name] = verdicts.count(Verdict.COMPLETE)
    if process.popen.poll() is not None:
        raise Failure(f"the worker ended with status {process.popen.returncode}")
    peak, counts = memory_bytes(process, peak=True), ", ".join(f"{number} of {name}" for name, number in served.items())
    seen = f"peak {peak / MB:,.0f} MB under a cap of {cap / MB:,.0f} MB; of {count} each, served {counts}"
    if peak > cap or not all(served.values()):
        raise Failure(seen)
    return seen


def _charts_memory_limit() -> int:
    values = yaml.safe_load((ROOT / "deploy/k8s/payload-processor/values.yaml").read_text())
    return int(values["payloadProcessor"]["resources"]["limits"]["memory"].removesuffix("Gi")) * 2**30


SCENARIOS = {
    "burst": Scenario(burst),
    "burst-full-duplex": Scenario(burst, mode="full-duplex"),
    "twice-capacity": Scenario(twice_capacity, overloads=True),
    "heavy-scans": Scenario(heavy_scans, overloads=True),
    # Its limits on memory are the defaults. A slow machine needs longer just to move the bodies.
    "memory": Scenario(memory, flags=("--hook-timeout=60s",), overloads=True),
}

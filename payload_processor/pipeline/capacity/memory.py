"""Counting the memory that bodies take in a worker, against `--max-held-bytes`.

The bodies' own bytes may reach that limit. With their overhead, which is what they take once parsed and what waits
in a transport, they may reach the ceiling.
"""

from collections.abc import Callable

from payload_processor.observability.metrics import MetricRegistry
from payload_processor.pipeline.capacity.overload import Overloaded

# A small limit on bodies must not keep those that it allows from being parsed.
_LOWEST_CEILING_BYTES = 256 * 1024 * 1024


class MemoryBudget:
    """What all requests of one worker hold together."""

    __slots__ = ("cache_clearers", "ceiling", "held", "limit", "overhead", "remembered")

    def __init__(self, limit: int, metrics: MetricRegistry) -> None:
        self.limit = limit
        self.ceiling = max(2 * limit, _LOWEST_CEILING_BYTES)
        self.held = self.overhead = 0
        self.remembered = 0  # the part of the overhead that no request's end gives back
        self.cache_clearers: set[Callable[[], None]] = set()  # which give that back
        metrics.reading("payload_processor_buffered_bytes", "Body bytes held in memory.", lambda: self.held)
        metrics.reading(
            "payload_processor_body_overhead_bytes",
            "Estimated memory of parsed bodies, and of transport queues.",
            lambda: self.overhead - self.remembered,
        )
        metrics.reading(
            "payload_processor_remembered_bytes", "Estimated memory of remembered turns.", lambda: self.remembered
        )

    @property
    def free(self) -> int:
        return self.ceiling - self.held - self.overhead

    def take(self, size: int) -> None:
        """Raises a 503 if `size` more bytes do not fit. A negative size gives bytes back."""
        held = self.held + size
        if size > 0 and (held > self.limit or held + self.overhead > self.ceiling):
            raise self.refusal()
        self.held = held

    def add_overhead(self, size: int) -> None:
        """Never refuses, but leaves less for the next request. A negative size gives bytes back."""
        self.overhead += size

    def add_remembered(self, size: int) -> None:
        self.remembered += size
        self.overhead += size

    def clear_caches(self) -> None:
        for clear in list(self.cache_clearers):
            clear()

    def refusal(self) -> Overloaded:
        return Overloaded("memory", f"The gateway is holding too many bodies (--max-held-bytes, {self.limit}).")


class MemoryAccount:
    """One request's share of the budget. Once closed it counts nothing, since nobody would give it back."""

    __slots__ = ("_open", "budget", "held", "overhead")

    def __init__(self, budget: MemoryBudget) -> None:
        self.budget = budget
        self.held = self.overhead = 0
        self._open = True

    def hold(self, size: int) -> None:
        """Raises a 503 if `size` more bytes do not fit. A negative size gives bytes back."""
        if self._open:
            self.budget.take(size)
            self.held += size

    def set_overhead(self, size: int) -> None:
        if self._open and size != self.overhead:
            self.budget.add_overhead(size - self.overhead)
            self.overhead = size

    def release_all(self) -> None:
        if self.held:
            self.budget.held -= self.held
            self.held = 0
        if self.overhead:
            self.set_overhead(0)

    def close(self) -> None:
        self.release_all()
        self._open = False

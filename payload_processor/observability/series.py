"""Time series that cost an addition to update.

prometheus_client's own take a lock for each value, several times a request. These are updated
from the event loop, and the library still checks and writes them out.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.utils import floatToGoString


class Counter:
    __slots__ = ("_value",)

    def __init__(self) -> None:
        self._value = 0.0

    def inc(self, amount: float = 1) -> None:
        if not amount >= 0:
            raise ValueError("a counter can only go up")
        self._value += amount

    def write(self, family: Metric, labels: dict[str, str]) -> None:
        family.add_sample(f"{family.name}_total", labels, self._value)


class Gauge:
    __slots__ = ("_value",)

    def __init__(self) -> None:
        self._value = 0.0

    def inc(self, amount: float = 1) -> None:
        self._value += amount

    def dec(self, amount: float = 1) -> None:
        self._value -= amount

    def set(self, value: float) -> None:
        self._value = float(value)

    def write(self, family: Metric, labels: dict[str, str]) -> None:
        family.add_sample(family.name, labels, self._value)


class Reading:
    """A gauge of something that is counted anyway, and that is read when the metrics are."""

    def __init__(self, read: Callable[[], float]) -> None:
        self._read = read

    def write(self, family: Metric, labels: dict[str, str]) -> None:
        family.add_sample(family.name, labels, float(self._read()))


class Histogram:
    __slots__ = ("_bounds", "_counts", "_least", "_sum")

    def __init__(self, bounds: Sequence[float]) -> None:
        """`bounds` ascend, and the last is infinite."""
        self._bounds, self._least = bounds, bounds[0]
        self._counts = [0] * len(bounds)
        self._sum = 0.0

    def observe(self, amount: float) -> None:
        # A hook's time on one token is nearly always in the first bucket.
        self._counts[bisect_left(self._bounds, amount) if amount > self._least else 0] += 1
        self._sum += amount

    def write(self, family: Metric, labels: dict[str, str]) -> None:
        totals = list(accumulate(self._counts))
        for bound, total in zip(self._bounds, totals, strict=True):
            family.add_sample(f"{family.name}_bucket", {**labels, "le": floatToGoString(bound)}, total)  # type: ignore[no-untyped-call]
        family.add_sample(f"{family.name}_count", labels, totals[-1])
        family.add_sample(f"{family.name}_sum", labels, self._sum)

"""Counting the body bytes that a worker holds, against `--max-held-bytes`."""

from payload_processor.api.context import Series
from payload_processor.api.errors import Reject


class MemoryBudget:
    """What all requests of one worker hold together."""

    __slots__ = ("_gauge", "held", "limit")

    def __init__(self, limit: int, gauge: Series) -> None:
        self.limit = limit
        self.held = 0
        self._gauge = gauge

    def take(self, size: int) -> None:
        """Raises a 503 if `size` more bytes do not fit. A negative size gives bytes back."""
        if size > 0 and self.held + size > self.limit:
            message = f"The gateway is holding too many bodies (--max-held-bytes, {self.limit})."
            raise Reject(503, message, code="gateway_overloaded", headers={"retry-after": "1"})
        self.held += size
        self._gauge.set(self.held)


class MemoryAccount:
    """One request's share of the budget. Once closed it counts nothing, since nobody would give it back."""

    __slots__ = ("_budget", "held")

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget: MemoryBudget | None = budget
        self.held = 0

    def hold(self, size: int) -> None:
        """Raises a 503 if `size` more bytes do not fit. A negative size gives bytes back."""
        if self._budget is not None:
            self._budget.take(size)
            self.held += size

    def release_all(self) -> None:
        if self.held:
            self.hold(-self.held)

    def close(self) -> None:
        self.release_all()
        self._budget = None

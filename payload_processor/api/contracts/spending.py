"""What a ledger tells those who report on it. These names are not public."""

from dataclasses import dataclass
from datetime import date
from typing import Protocol, runtime_checkable


@dataclass(frozen=True, slots=True)
class DailyTotal:
    """`unpriced` are those of the requests whose model had no price, and so added nothing to `cost`."""

    day: str
    client: str
    user: str | None
    model: str
    requests: int
    input_tokens: int
    output_tokens: int
    cost: float
    unpriced: int


@dataclass(frozen=True, slots=True)
class Standing:
    """One budget in its current period. `resets_at` is in seconds since 1970."""

    client: str
    user: str | None
    unit: str
    per: str
    limit: float
    spent: float
    resets_at: float


@dataclass(frozen=True, slots=True)
class Spending:
    first: date
    last: date
    totals: list[DailyTotal]
    standings: list[Standing]


@runtime_checkable
class KeepsLedger(Protocol):
    async def read_spending(self, first: date | None, last: date | None) -> Spending:
        """For a plugin that was not started. Without `last` it is up to the end of this month, and without `first`
        from the start of the month of `last`. Raises OSError or ValueError with a message that is fit to show.
        """

"""A budget's counters, and how they are kept in memory.

A key's period begins with its first request. A reservation is admitted if it fits beside what the period has spent
and what running requests have reserved. Tokens are spent in the period in which their request ends.
"""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic


class LedgerUnavailable(Exception):
    """The counters cannot answer. The message says why, and is safe to show."""


@dataclass(slots=True, eq=False)
class Reservation:
    """`account` is a digest of the client's name. `tokens` may also count requests or money."""

    account: str
    tokens: int


@dataclass(slots=True)
class Balance:
    """An account just after a reservation was tried. `reserved` includes it if it was admitted."""

    admitted: bool
    spent: int
    reserved: int
    resets_in: float


@dataclass(slots=True)
class _Account:
    ends_at: float
    spent: int = 0
    reserved: int = 0


class MemoryLedger:
    """Serves one worker. An account is forgotten only once that loses nothing."""

    def __init__(self, period: float, clock: Callable[[], float] = monotonic) -> None:
        self._period = period
        self._clock = clock
        self._accounts: OrderedDict[str, _Account] = OrderedDict()  # in the order in which their periods end

    def __len__(self) -> int:
        return len(self._accounts)

    def reserve(self, reservation: Reservation, limit: int, max_accounts: int) -> Balance:
        now = self._end_periods()
        account = self._accounts.get(reservation.account) or _Account(now + self._period)
        admitted = account.spent + account.reserved + reservation.tokens <= limit
        if admitted:
            if len(self._accounts) >= max_accounts and reservation.account not in self._accounts:
                raise LedgerUnavailable(f"it already counts for maxKeys ({max_accounts}) keys")
            self._accounts[reservation.account] = account
            account.reserved += reservation.tokens
        return Balance(admitted, account.spent, account.reserved, min(account.ends_at - now, self._period))

    def settle(self, reservation: Reservation, used: int) -> None:
        """Call once for each admitted reservation."""
        self._end_periods()
        account = self._accounts[reservation.account]
        account.reserved -= reservation.tokens
        account.spent += used

    def _end_periods(self) -> float:
        now, accounts = self._clock(), self._accounts
        while accounts and next(iter(accounts.values())).ends_at <= now:
            name, account = accounts.popitem(last=False)
            if account.reserved:
                accounts[name] = _Account(now + self._period, 0, account.reserved)
        return now

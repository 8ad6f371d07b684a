"""Where a plugin's budgets are counted: in this worker's memory, or in Redis."""

from typing import TYPE_CHECKING, Annotated, TypeAlias

from pydantic import AfterValidator, ValidationInfo
from pydantic.alias_generators import to_camel

from payload_plugins.tokens.ledger import MemoryLedger
from payload_processor import Duration, PluginContext, Secret

if TYPE_CHECKING:
    from payload_plugins.tokens.redis_ledger import RedisLedger

Ledger: TypeAlias = "MemoryLedger | RedisLedger"


def _can_be_kept(seconds: float, info: ValidationInfo) -> float:
    if not 1 <= seconds <= 366 * 86400:
        raise ValueError(f"{to_camel(info.field_name or '')} must be from 1s to 366d")
    return seconds


Period = Annotated[Duration, AfterValidator(_can_be_kept)]


class Store:
    """A ledger for each length of period. Counters outlive a config reload."""

    def __init__(self, context: PluginContext, redis: Secret | None, reservation_ttl: float) -> None:
        self._context = context
        self._has_redis = redis is not None
        self._url = None if context.offline else redis
        self._ttl = reservation_ttl
        self._ledgers: dict[float, Ledger] = {}
        self._started = False
        self.is_remote = self._url is not None
        if self.is_remote:
            self._open(1)  # a bad URL is a config error, also before any client has a budget

    def require_one_count(self) -> None:
        workers = self._context.workers
        if workers > 1 and not self._has_redis:
            raise ValueError(
                f"each of the {workers} workers would grant the whole budget from its own memory; "
                "set redis, or run with --workers 1"
            )

    def ledger(self, period: float) -> Ledger:
        ledger = self._ledgers.get(period)
        if ledger is None:
            ledger = self._ledgers[period] = self._open(period)
            if self._started and not isinstance(ledger, MemoryLedger):
                ledger.start()
        return ledger

    def start(self) -> None:
        self._started = True
        for ledger in self._remote():
            ledger.start()

    async def close(self) -> None:
        for ledger in self._remote():
            await ledger.close()

    def _remote(self) -> "list[RedisLedger]":
        return [ledger for ledger in self._ledgers.values() if not isinstance(ledger, MemoryLedger)]

    def _open(self, period: float) -> Ledger:
        context = self._context
        if self._url is None:
            return context.shared((MemoryLedger, context.name, period), lambda: MemoryLedger(period))
        try:
            from payload_plugins.tokens.redis_ledger import RedisLedger
        except ImportError:
            raise ValueError("redis needs an extra: pip install 'payload-processor[redis]'") from None
        return RedisLedger(self._url, period, self._ttl, context)

"""The rows of an `ExpiringTable` on their way to other replicas.

Each owner has a sorted set. A member is a row, and its score is the microsecond at which it was added. No two have the
same score, so a replica can ask for all after the last that it has. This is a stored format.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from payload_plugins.common.redis_link import DispensableLink, RedisUnavailable
from payload_processor import PluginContext, Secret

PREFIX = "payload-processor:turns:v1"
ROWS_PER_TRIP = 1000
MAX_ROWS = 100_000  # of one owner, so that no client can fill the Redis that budgets need
_TIMEOUT_SECONDS = 1.0
# ARGV: the seconds that a row lasts, the most rows, and the new ones.
_ADD = """
local log, seconds, most = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local last = math.max(now, tonumber(redis.call('ZRANGE', log, -1, -1, 'WITHSCORES')[2] or 0))
for number = 3, #ARGV do
  redis.call('ZADD', log, string.format('%.0f', last + number), ARGV[number])
end
redis.call('ZREMRANGEBYSCORE', log, '-inf', string.format('%.0f', now - seconds * 1000000))
redis.call('ZREMRANGEBYRANK', log, 0, -most - 1)
redis.call('EXPIRE', log, seconds)
"""


class RedisLog:
    """While Redis is down, it takes nothing and has nothing."""

    def __init__(self, url: Secret, table: str, holds: str, context: PluginContext) -> None:
        self._prefix = f"{PREFIX}:{table}:"
        self._link = DispensableLink(url, _TIMEOUT_SECONDS, context.logger, f"replicas do not share {holds}")

    async def add(self, owner: bytes, rows: Sequence[bytes], seconds: int) -> None:
        def add_from(start: int, client: Any) -> Any:
            some = rows[start : start + ROWS_PER_TRIP]
            return client.eval(_ADD, 1, self._prefix + owner.hex(), seconds, MAX_ROWS, *some)

        with suppress(RedisUnavailable):
            for start in range(0, len(rows), ROWS_PER_TRIP):
                await self._link.run(partial(add_from, start))

    async def after(self, owner: bytes, microsecond: int) -> tuple[list[tuple[bytes, float]], bool]:
        """The next rows, each with its microsecond, and whether they are the last."""
        key = self._prefix + owner.hex()
        with suppress(RedisUnavailable):
            rows = await self._link.run(
                lambda client: client.zrangebyscore(key, microsecond + 1, "+inf", 0, ROWS_PER_TRIP, withscores=True)
            )
            return rows, len(rows) < ROWS_PER_TRIP
        return [], True

    async def close(self) -> None:
        await self._link.close()

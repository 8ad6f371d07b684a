"""Replies in Redis, shared by all workers and replicas."""

from collections.abc import Awaitable, Callable
from math import ceil
from typing import Any
from urllib.parse import quote

from payload_plugins.cache.entry import VERSION, Entry, StoreUnavailable
from payload_plugins.common.redis_link import DispensableLink, RedisUnavailable
from payload_processor import PluginContext, Secret

PREFIX = f"payload-processor:cache:v{VERSION}"


class RedisStore:
    def __init__(self, url: Secret, timeout: float, context: PluginContext) -> None:
        self._link = DispensableLink(url, timeout, context.logger, "requests go on uncached")
        self._prefix = f"{PREFIX}:{quote(context.name, safe='')}:"

    async def get(self, key: str) -> Entry | None:
        stored = await self._run(lambda client: client.get(self._prefix + key))
        return None if stored is None else Entry.from_bytes(stored)

    async def put(self, key: str, entry: Entry) -> None:
        milliseconds = max(1, ceil((entry.expires_at - entry.stored_at) * 1000))
        await self._run(lambda client: client.set(self._prefix + key, entry.to_bytes(), px=milliseconds))

    async def close(self) -> None:
        await self._link.close()

    async def _run(self, command: Callable[[Any], Awaitable[Any]]) -> Any:
        try:
            return await self._link.run(command)
        except RedisUnavailable:
            raise StoreUnavailable from None

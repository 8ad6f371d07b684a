"""A plugin's way to Redis, through rotated passwords, failovers and outages. It needs the extra `redis`."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from math import ceil
from time import monotonic
from typing import Any, TypeVar

from payload_plugins.common.lean_imports import without
from payload_processor import Secret

with without("opentelemetry", is_optional=True):  # for metrics of its own, which are off
    from redis.asyncio import Redis
    from redis.asyncio.cluster import RedisCluster
    from redis.asyncio.sentinel import Sentinel
    from redis.exceptions import ConnectionError as RedisConnectionError
    from redis.exceptions import ReadOnlyError, RedisClusterException, RedisError, ResponseError

    from payload_plugins.common.redis_urls import Node, RedisAddress

_T = TypeVar("_T")
Client = Redis | RedisCluster
_FAILURES = (RedisError, RedisClusterException, OSError)
_CLOSE_SECONDS = 0.5
_SENTINEL_POLL_SECONDS = 0.25
_CLOCK_STEP_SECONDS = 0.025
_MAX_CONNECTIONS = 16
_RETRY_SECONDS = 1.0


class RedisUnavailable(Exception):
    """The link has logged why."""


def check_url(url: Secret) -> None:
    if not url.missing:
        RedisAddress.parse(url.value)


class RedisLink:
    """Connects when first needed. Callers limit their own concurrency, so that `timeout` measures Redis alone."""

    def __init__(self, url: Callable[[], Secret], timeout: float, logger: logging.Logger, consequence: str) -> None:
        self._url = url
        self._timeout = timeout
        self._logger = logger
        self._consequence = consequence
        self._url_in_use = ""
        self._address: RedisAddress | None = None
        self._client: Client | None = None
        self._connecting = asyncio.Lock()
        self._cluster_nodes: tuple[Node, ...] = ()
        self._following: asyncio.Task[None] | None = None
        self._last_refusal = ""
        self.is_down = False  # it gave no answer; one that is full or read-only is not down

    async def run(self, command: Callable[[Any], Awaitable[_T]]) -> _T:
        """`command` takes the client. It may be called twice, so it must do no harm when repeated."""
        try:
            async with _patience(self._timeout):
                result = await self._run_twice(command)
        except ResponseError as error:
            self.is_down = False
            if (refusal := type(error).__name__) != self._last_refusal:
                self._last_refusal = refusal
                self._logger.error("Redis refused a command: %s", str(error).rpartition("caused error: ")[2][:300])
            raise RedisUnavailable from None
        except _FAILURES as error:
            if not self.is_down:
                self.is_down = True
                cause = str(error) or f"no answer in {self._timeout:g}s"
                self._logger.error("Redis is unavailable, so %s: %s", self._consequence, cause)
            await self.close()  # a primary that is silent may have been replaced
            raise RedisUnavailable from None
        if self.is_down:
            self.is_down, self._last_refusal = False, ""
            self._logger.info("Redis is available again")
        return result

    async def _run_twice(self, command: Callable[[Any], Awaitable[_T]]) -> _T:
        """New connections replace those from before a restart, or those to a primary that has become a replica."""
        client = await self._current()
        try:
            return await command(client)
        except (RedisConnectionError, ResponseError) as error:
            # Redis 6 wraps the error of a script in one of its own.
            if not (isinstance(error, RedisConnectionError | ReadOnlyError) or "READONLY" in str(error)):
                raise
        if client is self._client:
            await self.close()
        return await command(await self._current())

    async def _current(self) -> Client:
        if (url := self._url().value) != self._url_in_use:
            self._url_in_use = url
            try:
                self._address, self._cluster_nodes = RedisAddress.parse(url), ()
            except ValueError as error:
                self._logger.error("keeping the last Redis URL: %s", error)
            else:
                await self.close()
        if self._client is None:
            async with self._connecting:
                self._client = self._client or await self._connect()
        return self._client

    async def _connect(self) -> Client:
        address = self._address
        if address is None:
            raise RedisError("its URL cannot be used")
        if address.kind == "sentinel":
            client, finder = address.sentinel()
            self._following = asyncio.create_task(_follow_primary(client, finder), context=Context())
            return client
        if address.kind == "server" and not self._cluster_nodes:
            client, is_kept = address.server(), False
            try:
                if is_kept := not await _is_clustered(client):
                    return client
            finally:
                if not is_kept:
                    await _disconnect(client)
        return address.cluster(self._cluster_nodes)

    async def close(self) -> None:
        """The next command connects again."""
        client, following, self._client, self._following = self._client, self._following, None, None
        if isinstance(client, RedisCluster):
            found = tuple((node.host, int(node.port)) for node in client.get_nodes())
            self._cluster_nodes = found or self._cluster_nodes
        if following:
            following.cancel()
            await asyncio.wait([following], timeout=_CLOSE_SECONDS)
        if client is not None:
            await _disconnect(client)


class DispensableLink:
    """For requests that can go on without Redis. While it is down, one call a second tries it, and no other waits."""

    def __init__(self, url: Secret, timeout: float, logger: logging.Logger, consequence: str) -> None:
        check_url(url)
        self._link = RedisLink(lambda: url, timeout, logger, consequence)
        self._timeout = timeout
        self._connections = asyncio.Semaphore(_MAX_CONNECTIONS)
        self._retry_at = 0.0

    async def run(self, command: Callable[[Any], Awaitable[_T]]) -> _T:
        try:
            async with asyncio.timeout(self._timeout):
                await self._connections.acquire()
        except TimeoutError:  # this request has waited long enough, which says nothing about Redis
            raise RedisUnavailable from None
        try:
            return await self._run_unless_down(command)
        finally:
            self._connections.release()

    async def _run_unless_down(self, command: Callable[[Any], Awaitable[_T]]) -> _T:
        if self._link.is_down:
            if monotonic() < self._retry_at:
                raise RedisUnavailable
            self._retry_at = monotonic() + self._timeout + _RETRY_SECONDS
        try:
            return await self._link.run(command)
        except RedisUnavailable:
            self._retry_at = monotonic() + _RETRY_SECONDS
            raise

    async def close(self) -> None:
        await self._link.close()


async def _is_clustered(client: Redis) -> bool:
    try:
        return bool((await client.info("cluster")).get("cluster_enabled"))
    except ResponseError:  # a proxy, or a user who may not ask
        return False


async def _follow_primary(client: Redis, finder: Sentinel) -> None:
    """After a planned failover the old primary takes writes for some seconds, and then loses them."""
    pool: Any = client.connection_pool
    task = asyncio.current_task()
    try:
        while task and not task.cancelling():
            await asyncio.sleep(_SENTINEL_POLL_SECONDS)
            with suppress(*_FAILURES):
                await pool.get_master_address()  # which drops the connections to any other address
    finally:
        for sentinel in finder.sentinels:
            await _disconnect(sentinel)


async def _disconnect(client: Client) -> None:
    with suppress(*_FAILURES):
        await asyncio.wait_for(client.aclose(), _CLOSE_SECONDS)


@asynccontextmanager
async def _patience(seconds: float) -> AsyncIterator[None]:
    """A time-out that counts small steps of the event loop, so that time in which we could not listen is left out."""
    loop, steps = asyncio.get_running_loop(), ceil(seconds / _CLOCK_STEP_SECONDS)
    timer: asyncio.TimerHandle

    def tick(left: int) -> None:
        nonlocal timer
        if left:
            timer = loop.call_later(seconds / steps, tick, left - 1)
        else:
            timeout.reschedule(loop.time())

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_later(seconds / steps, tick, steps - 1)
        try:
            yield
        finally:
            timer.cancel()

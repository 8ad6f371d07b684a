"""How long a worker's event loop stands still, seen from outside, by HTTP/2 pings to its ext_proc port."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import perf_counter

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes.fromhex("000000 04 00 00000000")
_PING = bytes.fromhex("000008 06 00 00000000") + b"12345678"
_PONG = bytes.fromhex("000008 06 01 00000000") + b"12345678"
_GAP_SECONDS = 0.002


@asynccontextmanager
async def pinging(port: int) -> AsyncIterator[list[float]]:
    """Gives each ping's round trip in seconds."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    trips: list[float] = []

    async def ping() -> None:
        writer.write(_PREFACE)
        while True:
            sent = perf_counter()
            writer.write(_PING)
            await reader.readuntil(_PONG)
            trips.append(perf_counter() - sent)
            await asyncio.sleep(_GAP_SECONDS)

    task = asyncio.create_task(ping())
    try:
        yield trips
        if task.done():
            task.result()
    finally:
        task.cancel()
        writer.close()

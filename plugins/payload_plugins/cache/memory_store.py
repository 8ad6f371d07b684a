"""Replies in one worker's memory."""

from collections import OrderedDict
from time import time

from payload_plugins.cache.entry import Entry
from payload_processor import PluginContext

_BYTES_PER_ENTRY = 400  # the key, the entry and their place in the dict


class MemoryStore:
    """Outlives config reloads. Past `max_bytes`, the reply that was used longest ago goes first."""

    def __init__(self, context: PluginContext) -> None:
        self._entries: OrderedDict[str, Entry] = OrderedDict()
        self._size = self._max_bytes = 0
        meaning = "Bytes of replies that response-cache holds in memory."
        self._gauge = context.metrics.gauge("payload_processor_cache_bytes", meaning, ["plugin_name"]).labels(
            context.name
        )

    def resize(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._trim()

    async def get(self, key: str) -> Entry | None:
        if (entry := self._entries.get(key)) is not None:
            self._entries.move_to_end(key)
        return entry

    async def put(self, key: str, entry: Entry) -> None:
        if (old := self._entries.pop(key, None)) is not None:
            self._size -= _size_of(old)
        if _size_of(entry) <= self._max_bytes:
            self._entries[key] = entry
            self._size += _size_of(entry)
        self._trim()

    async def close(self) -> None:
        """The next config may use the entries."""

    def _trim(self) -> None:
        entries, now = self._entries, time()
        while entries and (self._size > self._max_bytes or next(iter(entries.values())).expires_at <= now):
            self._size -= _size_of(entries.popitem(last=False)[1])
        self._gauge.set(self._size)


def _size_of(entry: Entry) -> int:
    return len(entry.raw) + len(entry.content_type) + _BYTES_PER_ENTRY

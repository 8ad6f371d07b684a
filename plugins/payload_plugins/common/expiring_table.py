"""What a plugin must remember of turns that only the provider still has.

It is read from a file that workers share, so that no stream waits for it. Replicas tell each other through Redis.
"""

import os
import sqlite3
from collections.abc import Awaitable, Iterable
from contextlib import closing
from time import time
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from payload_processor import PluginContext, Secret

if TYPE_CHECKING:
    from payload_plugins.common.redis_log import RedisLog

_Row = tuple[bytes, bytes, float]  # a name, a value, and when it expires
_SECONDS = 30 * 86400  # as long as OpenAI keeps a response
_FAILURES = (sqlite3.Error, OSError, ValueError)


@runtime_checkable
class KeepsLedger(Protocol):
    ledger_redis: Secret | None


class ExpiringTable:
    """Values by name, for 30 days. A failure of the file is logged, with `holds` for what the values are.

    Names are digests of `name_bytes`. An owner is a digest too, under which the file notes how far it has caught up.
    """

    def __init__(
        self, context: PluginContext, file: str, *, table: str, column: str, name_bytes: int, holds: str
    ) -> None:
        self._context = context
        self._file, self._table, self._column, self._name_bytes, self._holds = file, table, column, name_bytes, holds
        self._schema = f"""
            CREATE TABLE IF NOT EXISTS {table} (name BLOB PRIMARY KEY, {column} BLOB NOT NULL, expires REAL NOT NULL)
                WITHOUT ROWID;
            CREATE INDEX IF NOT EXISTS {table}_by_age ON {table} (expires);
        """
        self._reader: sqlite3.Connection | None = None
        self._log: RedisLog | None = None

    def share_through(self, redis: Secret | None) -> None:
        """From `link()`. Without a URL, it takes that of a ledger, if one has any."""
        plugins = (member.plugin for member in self._context.plugins.values())
        urls = (plugin.ledger_redis for plugin in plugins if isinstance(plugin, KeepsLedger))
        if not self._context.offline and (url := redis or next(filter(None, urls), None)):
            try:
                from payload_plugins.common.redis_log import RedisLog
            except ImportError:
                raise ValueError("redis needs an extra: pip install 'payload-processor[redis]'") from None
            self._log = RedisLog(url, self._table, self._holds, self._context)

    def find(self, name: bytes) -> bytes | None:
        query = f"SELECT CAST({self._column} AS BLOB) FROM {self._table} WHERE name = ? AND expires > ?"
        try:
            row = self._own_connection().execute(query, (name, time())).fetchone()
        except _FAILURES as error:
            self._context.logger.error("cannot look up the %s of an earlier turn: %s", self._holds, error)
            return None
        return row[0] if row else None

    async def keep(self, owner: bytes, values: Iterable[tuple[bytes, bytes]]) -> None:
        """In place of what was kept under these names. `values` is read off the event loop."""
        expires = time() + _SECONDS
        rows = await self._save((name, value, expires) for name, value in values)
        if self._log is not None:
            await self._log.add(owner, [name + value for name, value, _ in rows], _SECONDS)

    def catch_up(self, owner: bytes) -> Awaitable[None] | None:
        """Afterwards `find` also knows what other replicas have kept for this owner."""
        return self._copy_from(self._log, owner) if self._log else None

    async def _copy_from(self, log: "RedisLog", owner: bytes) -> None:
        last, size, is_whole = int(self.find(owner) or 0), self._name_bytes, False
        while not is_whole:
            added, is_whole = await log.after(owner, last)
            if added:
                last = int(added[-1][1])
                rows = [(row[:size], row[size:], at / 1e6 + _SECONDS) for row, at in added]
                await self._save([*rows, (owner, b"%d" % last, rows[-1][2])])

    async def close(self) -> None:
        if self._reader is not None:
            self._reader.close()
        if self._log is not None:
            await self._log.close()

    def _own_connection(self) -> sqlite3.Connection:
        self._reader = self._reader or self._connect()
        return self._reader

    def _connect(self) -> sqlite3.Connection:
        path = ":memory:" if self._context.offline else os.fspath(self._context.state_path(self._file))
        connection = sqlite3.connect(path, timeout=2)
        connection.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {self._schema}")
        return connection

    async def _save(self, rows: Iterable[_Row]) -> list[_Row]:
        if self._context.offline:
            self._write(self._own_connection(), made := list(rows))
            return made
        return await self._context.run_blocking(self._write_to_file, rows)

    def _write_to_file(self, rows: Iterable[_Row]) -> list[_Row]:
        made = list(rows)
        try:
            with closing(self._connect()) as connection:
                self._write(connection, made)
        except _FAILURES as error:
            self._context.logger.error("cannot keep %s for later turns: %s", self._holds, error)
        return made

    def _write(self, connection: sqlite3.Connection, rows: list[_Row]) -> None:
        with connection:
            connection.execute(f"DELETE FROM {self._table} WHERE expires <= ?", (time(),))
            connection.executemany(f"INSERT OR REPLACE INTO {self._table} VALUES (?, ?, ?)", rows)

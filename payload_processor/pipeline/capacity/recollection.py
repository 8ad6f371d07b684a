"""What a worker remembers from one request to the next, so that an agent's turn costs only what is new in it."""

from collections.abc import Hashable
from typing import Any

from payload_processor.pipeline.capacity.memory import MemoryBudget

_SHARE_OF_CEILING = 1 / 16
_ENTRY_BYTES = 350  # a key with its digests, its slot in a dict, and the pair of a value and its size
_COUNTED_STEP_BYTES = 64 * 1024


class Recollection:
    """Serves one config, on the event loop. A key must hold a digest that covers who asked, and what for.

    Entries are dropped by generations: when the young ones fill half the room, the old ones go. Using an old entry
    makes it young, so a lookup costs one dict's, and no order has to be kept.
    """

    __slots__ = ("_budget", "_bulky", "_counted", "_half", "_old", "_old_bytes", "_young", "_young_bytes")

    def __init__(self, budget: MemoryBudget, half: int | None = None) -> None:
        self._budget = budget
        self._bulky: Recollection | None = None
        self._half = int(budget.ceiling * _SHARE_OF_CEILING / 2) if half is None else half
        self._young: dict[Hashable, tuple[Any, int]] = {}
        self._old: dict[Hashable, tuple[Any, int]] = {}
        self._young_bytes = self._old_bytes = self._counted = 0

    @property
    def bulky(self) -> "Recollection":
        """A room of their own for values of many kilobytes, which would push the small ones out."""
        if self._bulky is None:
            self._bulky = Recollection(self._budget, self._half)
        return self._bulky

    def get(self, key: Hashable) -> Any:
        """None if it is not remembered."""
        if (entry := self._young.get(key)) is None:
            if (entry := self._old.pop(key, None)) is None:
                return None
            self._old_bytes -= entry[1]
            self._add(key, entry)
        return entry[0]

    def put(self, key: Hashable, value: Any, size: int = 0) -> None:
        """`size` is the bytes that `value` keeps alive. Nobody may edit a value once it is here."""
        if size < self._half // 4:
            if earlier := self._young.pop(key, None):
                self._young_bytes -= earlier[1]
            self._add(key, (value, size + _ENTRY_BYTES))

    async def forget(self) -> None:
        """For good, although requests that are still open may go on using it."""
        self._half = 0
        self._clear()
        if self._bulky:
            await self._bulky.forget()

    def _clear(self) -> None:
        self._young, self._old = {}, {}
        self._young_bytes = self._old_bytes = 0
        self._count(0)

    def _add(self, key: Hashable, entry: tuple[Any, int]) -> None:
        if self._young_bytes + entry[1] > self._half:
            self._old, self._old_bytes = self._young, self._young_bytes
            self._young, self._young_bytes = {}, 0
        self._young[key] = entry
        self._young_bytes += entry[1]
        held = self._young_bytes + self._old_bytes
        if not 0 <= self._counted - held <= _COUNTED_STEP_BYTES:
            self._count(held + _COUNTED_STEP_BYTES)

    def _count(self, size: int) -> None:
        self._budget.add_remembered(size - self._counted)
        self._counted = size
        if size:
            self._budget.cache_clearers.add(self._clear)
        else:
            self._budget.cache_clearers.discard(self._clear)

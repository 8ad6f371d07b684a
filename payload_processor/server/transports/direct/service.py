"""What all connections of one listener share."""

from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from payload_processor.extproc.wire import Push


class Handler(Protocol):
    """The application's side of one call. `extproc.session.Session` says what each member means."""

    done: bool
    push: Push | None

    def handle(self, data: bytes) -> Coroutine[Any, Any, list[bytes]]: ...

    def close(self) -> None: ...


class Unary:
    """A call of one message and one reply."""

    def __init__(self, answer: Callable[[bytes], bytes]) -> None:
        self._answer = answer
        self.done = False
        self.push: Push | None = None

    async def handle(self, data: bytes) -> list[bytes]:
        self.done = True
        return [self._answer(data)]

    def close(self) -> None:
        self.done = True


class Room:
    """Bounds the large messages that are arriving at once, which the pipeline's limits cannot see yet.

    Owners wait their turn. One that is alone always gets room, so that any legal message can arrive.
    """

    def __init__(self, max_bytes: int) -> None:
        self._free = max_bytes
        self._taken: dict[object, int] = {}
        self._waiting: dict[object, tuple[int, Callable[[], object]]] = {}

    def take(self, owner: object, size: int, on_taken: Callable[[], object]) -> bool:
        """Whether `owner` has its room. If not, `on_taken` is called once it has."""
        if owner not in self._taken:
            if self._waiting or not self._fits(size):
                self._waiting[owner] = size, on_taken
                return False
            self._give(owner, size)
        return True

    def release(self, owner: object) -> None:
        self._waiting.pop(owner, None)
        self._free += self._taken.pop(owner, 0)
        while self._waiting:
            first, (size, on_taken) = next(iter(self._waiting.items()))
            if not self._fits(size):
                return
            del self._waiting[first]
            self._give(first, size)
            on_taken()

    def _fits(self, size: int) -> bool:
        return size <= self._free or not self._taken

    def _give(self, owner: object, size: int) -> None:
        self._taken[owner] = size
        self._free -= size


@dataclass(frozen=True, slots=True)
class Service:
    methods: Mapping[bytes, Callable[[], Handler]]  # by path
    max_message_bytes: int
    room: Room

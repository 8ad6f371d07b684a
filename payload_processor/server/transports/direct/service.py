"""What all connections of one listener share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from payload_processor.extproc.wire import Push, Replies
from payload_processor.server.transports.intake import Intake


class Handler(Protocol):
    """The application's side of one call. `extproc.session.Session` says what each member means."""

    done: bool
    push: Push | None

    def handle(self, data: bytes) -> Replies: ...

    def close(self) -> None: ...


class Unary:
    """A call of one message and one reply."""

    def __init__(self, answer: Callable[[bytes], bytes]) -> None:
        self._answer = answer
        self.done = False
        self.push: Push | None = None

    def handle(self, data: bytes) -> list[bytes]:
        self.done = True
        return [self._answer(data)]

    def close(self) -> None:
        self.done = True


@dataclass(frozen=True, slots=True)
class ServedMethods:
    methods: Mapping[bytes, Callable[[], Handler]]  # by path
    max_message_bytes: int
    intake: Intake

"""Long scans are generators that yield now and then, so that other requests get a turn."""

import asyncio
from collections.abc import Awaitable, Generator, Iterator, Sequence
from time import perf_counter
from typing import TypeAlias, TypeVar

_T = TypeVar("_T")
Steps: TypeAlias = Generator[None, None, _T]

BLOCK_CHARS = 2048  # scanned between two yields
GROUPED_TEXTS = 64  # however short they are
_TURN_SECONDS = 0.003


def blocks(text: str, size: int = 0) -> Iterator[tuple[str, bool]]:
    """The text in pieces, each with whether it is the last. There is always one."""
    size = size or BLOCK_CHARS
    for start in range(0, len(text) or 1, size):
        yield text[start : start + size], start + size >= len(text)


def groups(texts: Sequence[str], size: int) -> Iterator[tuple[list[int], list[str]]]:
    """Texts that have at most this size together, with their positions. A larger text is alone in its group.

    Those in ASCII are kept apart, since one other character makes all that is joined to it slower to encode.
    """
    for is_ascii in (True, False):
        positions: list[int] = []
        members: list[str] = []
        length = 0
        for position, text in enumerate(texts):
            if text.isascii() is is_ascii:
                length += len(text)
                if members and (length > size or len(members) == GROUPED_TEXTS):
                    yield positions, members
                    positions, members, length = [], [], len(text)
                positions.append(position)
                members.append(text)
        if members:
            yield positions, members


def at_once(steps: Steps[_T]) -> _T:
    try:
        while True:
            next(steps)
    except StopIteration as done:
        result: _T = done.value
        return result


def paced(steps: Steps[_T]) -> _T | Awaitable[_T]:
    """The result if it takes one turn, so that an ordinary request needs no task switch."""
    try:
        _take_turn(steps)
    except StopIteration as done:
        result: _T = done.value
        return result
    return _remaining_turns(steps)


def _take_turn(steps: Steps[_T]) -> None:
    until = perf_counter() + _TURN_SECONDS
    next(steps)
    while perf_counter() < until:
        next(steps)


async def _remaining_turns(steps: Steps[_T]) -> _T:
    try:
        while True:
            await asyncio.sleep(0)
            _take_turn(steps)
    except StopIteration as done:
        result: _T = done.value
        return result

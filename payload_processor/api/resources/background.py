"""Seconds of Python work, such as reading thousands of clients, beside an event loop that must keep serving."""

import asyncio
import gc
import sys
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")
_SWITCH_SECONDS = 0.0005
_usual: list[tuple[float, bool]] = []  # one entry for each such work that is running


async def in_background(work: Callable[[], _T]) -> _T:
    """A thread alone is not enough. The loop would wait 5 ms for the interpreter after each system call, and for
    whole collections of the many objects that such work makes.
    """
    _usual.append(_usual[0] if _usual else (sys.getswitchinterval(), gc.isenabled()))
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.disable()
    try:
        return await asyncio.to_thread(work)
    finally:
        interval, collects = _usual.pop()
        if not _usual:
            sys.setswitchinterval(interval)
            if collects:
                gc.enable()

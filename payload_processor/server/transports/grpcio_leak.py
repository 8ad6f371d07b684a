"""Stops grpc.aio from leaking about 100 bytes whenever the peer resets a stream, as Envoy does in normal use.

grpcio frees a batch of operations on the line after it awaits it, so a batch that fails or whose task is cancelled is
never freed: https://github.com/grpc/grpc/issues/43360. No public API avoids that.
"""

import asyncio
import types
from collections.abc import Coroutine, Generator
from contextlib import suppress
from importlib import import_module
from typing import Any

import grpc

# This reaches into private code that frees memory, so it leaves alone any release that it was not tested with.
_TESTED_RELEASES = ("1.86.",)
_internals: Any = import_module("grpc._cython.cygrpc")
_leaking_execute_batch: Any = getattr(_internals, "execute_batch", None)


def stop_leak() -> None:
    if grpc.__version__.startswith(_TESTED_RELEASES):
        _internals.execute_batch = _execute_batch


@types.coroutine
def _execute_batch(call: object, operations: object, loop: object) -> Generator["asyncio.Future[None]", None, None]:
    batch: Coroutine[asyncio.Future[None], None, None] = _leaking_execute_batch(call, operations, loop)
    completion = batch.send(None)
    try:
        yield completion
    finally:
        # Otherwise gRPC's core may still be using the memory.
        if completion.done() and not completion.cancelled():
            with suppress(StopIteration):
                if completion.exception() is None:
                    batch.send(None)
                else:
                    batch.throw(StopIteration)  # ends its `await` as if all went well

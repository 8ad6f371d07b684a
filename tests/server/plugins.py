"""Plugins that show which process and which config served a request."""

import asyncio
import ctypes
import gc
import os
import re
import threading
from pathlib import Path

from payload_processor import Parameters


class Stamp:
    """Tells the backend its process and `version`, and writes that version into the response in place of `@`.

    It notes `start` and `close` in the file `journal`, is ready only once `gate` exists, and cannot start while
    `poison` does.
    """

    class Parameters(Parameters):
        version: str = "v1"
        journal: Path | None = None
        gate: Path | None = None
        poison: Path | None = None

    def __init__(self, parameters, context):
        self._parameters = parameters
        self._workers = context.workers

    @property
    def ready(self):
        return self._parameters.gate is None or self._parameters.gate.exists()

    def start(self):
        if self._parameters.poison and self._parameters.poison.exists():
            raise RuntimeError("poisoned")
        self._note("start")

    def close(self):
        self._note("close")

    def _note(self, what):
        if self._parameters.journal:
            with self._parameters.journal.open("a") as journal:
                journal.write(f"{what} {self._parameters.version}\n")

    def process_request(self, state, request):
        request.headers["x-stamp"] = f"{os.getpid()} {self._workers} {self._parameters.version}"

    def process_response_chunk(self, state, response, chunk, is_final):
        return chunk.replace("@", self._parameters.version)


class NeverStarts:
    async def start(self):
        await asyncio.Event().wait()

    def process_request(self, state, request):
        pass


class BlocksTheLoop:
    def start(self):
        print("blocking", flush=True)
        threading.Event().wait()

    def process_request(self, state, request):
        pass


class LeavesThreads:
    def start(self):
        asyncio.get_running_loop().run_in_executor(None, threading.Event().wait)
        threading.Thread(target=threading.Event().wait).start()

    def process_request(self, state, request):
        pass


class OwnSpan:
    async def process_request(self, state, request):
        from opentelemetry import trace

        await asyncio.sleep(0)
        trace.get_tracer("test").start_span("lookup").end()


class StartsOnce:
    """Starts in only the first process that tries."""

    class Parameters(Parameters):
        claim: Path

    def __init__(self, parameters):
        self.start = lambda: parameters.claim.touch(exist_ok=False)

    def process_request(self, state, request):
        pass


class NativeHeap:
    """Puts the bytes that glibc's allocator has handed out into `x-heap`, if the request has that header."""

    class _Info(ctypes.Structure):
        _fields_ = (("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))

    def process_request(self, state, request):
        if "x-heap" in request.headers:
            gc.collect()
            mallinfo2 = ctypes.CDLL(None).mallinfo2
            mallinfo2.restype = self._Info
            request.headers["x-heap"] = str(mallinfo2().in_use)


class Chatty:
    """Writes a mebibyte to each of standard output and the log."""

    def __init__(self, context):
        self._log = context.logger

    def process_request(self, state, request):
        print("x" * 2**20)
        self._log.warning("x" * 2**20)


class Spins:
    """Never returns from a request that has the header `x-spin`. A regular expression keeps the GIL meanwhile."""

    def process_request(self, state, request):
        if "x-spin" in request.headers:
            re.fullmatch(r"(a+)+", "a" * 100 + "!")

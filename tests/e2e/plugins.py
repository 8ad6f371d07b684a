import asyncio
import signal
import time


class HeldUntilSignal:
    """Holds each request, with its body read, until SIGUSR2."""

    def __init__(self):
        self._released = asyncio.Event()

    def start(self):
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, self._released.set)

    async def process_request(self, state, request):
        request.headers["x-model"] = request.body["model"]
        await self._released.wait()


class TakesItsTime:
    """Holds the event loop for 50 ms, in steps, as a long scan does."""

    async def process_request(self, state, request):
        for _ in range(5):
            time.sleep(0.01)
            await asyncio.sleep(0)

"""The program of a worker process. Its argument is the descriptor on which the supervisor calls it."""

import asyncio
import os
import signal
import socket
import sys
from typing import Any

import uvloop

from payload_processor.api.contracts.translation import Upstream
from payload_processor.config.document import Document
from payload_processor.observability.logs import configure_logging
from payload_processor.observability.output import drain_output, queue_output
from payload_processor.server.settings import Settings
from payload_processor.server.tether import die_with_parent
from payload_processor.server.transports.tls import TlsMaterial
from payload_processor.server.workers.channel import answer_calls
from payload_processor.server.workers.worker import Worker


class Child:
    """Answers the supervisor. What it does not define itself is the worker's."""

    def __init__(self) -> None:
        self.worker: Worker | None = None
        self.terminated = False

    async def start(
        self,
        settings: Settings,
        document: Document,
        refused: list[str],
        tls: TlsMaterial | None,
        log_level: int,
        once_ready: bool,
    ) -> list[Upstream]:
        configure_logging(log_level, settings.log_format)
        self.worker = Worker(settings, document, tls, _give_up)
        for text in refused:
            await self.worker.revoke(text)
        return await self.worker.start(once_ready=once_ready)

    async def status(self) -> tuple[bool, bool]:
        return self.worker is not None and self.worker.ready, self.terminated

    def __getattr__(self, name: str) -> Any:
        return getattr(self.worker, name)


def _give_up() -> None:
    """Ending closes our sockets, so that any Envoy turns to the other workers. The supervisor starts a new one."""
    drain_output()
    os._exit(1)


async def _serve(connection: socket.socket) -> None:
    child = Child()
    # Only noted: systemd signals every process of a service at once, and the order of stopping is the supervisor's.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, setattr, child, "terminated", True)
    await answer_calls(connection, child)
    if child.worker is not None:
        await child.worker.stop(0)


if __name__ == "__main__":
    die_with_parent()
    queue_output()
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    channel = socket.socket(fileno=int(sys.argv[1]))
    channel.set_inheritable(False)
    uvloop.run(_serve(channel))

"""`serve` and `run`."""

import argparse
import asyncio
import logging
import os
import resource
import subprocess
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress

import uvloop

from payload_processor.cli.flags import given_values
from payload_processor.observability.output import drain_output
from payload_processor.server.envoy.bootstrap import Gateway
from payload_processor.server.gateway import running_gateway
from payload_processor.server.service import serving
from payload_processor.server.settings import Settings
from payload_processor.server.workers.signals import Stop, reload_requested, stop_requested

log = logging.getLogger(__name__)
EXIT_SECONDS = 2


def serve(arguments: argparse.Namespace, settings: Settings) -> int:
    async def main(stop: Stop, hangup: asyncio.Event) -> int:
        async with serving(settings, stop) as service:
            stop.starting = False
            service.watch_for_reloads(hangup)
            await stop.wait()
            await service.announce_stop(stop)
            await service.workers.stop(settings.grace_period)
        return stop.status

    return _until_stopped(main)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    gateway = Gateway(**given_values(arguments, Gateway))

    async def main(stop: Stop, hangup: asyncio.Event) -> int:
        async with running_gateway(settings, gateway, given_values(arguments, Settings), stop, hangup) as envoy:
            return await watch_envoy(envoy, stop) or stop.status

    return _until_stopped(main)


def _until_stopped(main: Callable[[Stop, asyncio.Event], Awaitable[int]]) -> int:
    async def with_signals() -> int:
        stop = stop_requested()
        stop.cut_short()
        try:
            status = await main(stop, reload_requested())
        except asyncio.CancelledError:
            status = stop.status
        _insist_on_exit(status)
        return status

    # The usual soft limit of 1,024 files is about 500 open requests for Envoy, which inherits ours.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    return uvloop.run(with_signals())


def _insist_on_exit(status: int) -> None:
    """Python waits for ever for a thread or a task that a plugin has left running."""

    def leave() -> None:
        log.warning("exiting without the threads or tasks that plugins left running")
        drain_output()
        os._exit(status)

    timer = threading.Timer(EXIT_SECONDS, leave)
    timer.daemon = True
    timer.start()


async def watch_envoy(envoy: subprocess.Popen[bytes], stop: asyncio.Event) -> int:
    """The exit status, once we are told to stop or Envoy has died."""
    while envoy.poll() is None:
        with suppress(TimeoutError):
            async with asyncio.timeout(0.5):
                await stop.wait()
            return 0
    log.error("Envoy stopped", extra={"status": envoy.returncode})
    return 1

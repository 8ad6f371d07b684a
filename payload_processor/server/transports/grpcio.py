"""The ext_proc service on grpc.aio. Messages pass as bytes: the session parses and serialises them."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import Any

import grpc

from payload_processor.extproc.session import Processor
from payload_processor.extproc.wire import SERVICE, awaited
from payload_processor.server.admin.health import Health
from payload_processor.server.settings import Settings, SettingsError, address
from payload_processor.server.transports.grpcio_leak import stop_leak
from payload_processor.server.transports.intake import STREAM_WINDOW_BYTES, Intake
from payload_processor.server.transports.interface import check_socket_is_free
from payload_processor.server.transports.reflection import add_reflection
from payload_processor.server.transports.tls import TlsMaterial

# With the defaults, grpcio cancels part of a burst, and each cancelled call is a 500.
MAX_PENDING_CALLS = 100_000
# Envoy sends a buffered body only once it has all of it, so a slow upload must not keep others from their room.
ROOM_LEASE_SECONDS = 1
ROOM_WAIT_SECONDS = 4
# grpcio's `PollerCompletionQueue` writes a byte to a socket for each event, and reads one in each turn of the loop.
# If every turn is long, the socket fills, and no call moves until about 200 turns have emptied it.
SPARE_TURNS = 128
_UNCOUNTED_BYTES = 16 * 1024
Call = grpc.aio.ServicerContext[bytes, bytes]


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """grpcio reports an error when Envoy resets a stream just as we end it, which is normal."""
    return not (record.exc_info and isinstance(record.exc_info[1], grpc.aio.InternalError))


logging.getLogger("grpc._cython.cygrpc").addFilter(_is_worth_logging)


class GrpcioTransport:
    def __init__(self, processor: Processor, settings: Settings, tls: TlsMaterial | None, health: Health) -> None:
        stop_leak()
        self._processor = processor
        self._intake = Intake.of(processor.runtime)
        if admission := processor.runtime.admission:
            admission.spare_turns = SPARE_TURNS
        self._settings = settings
        self._tls = tls
        self._tls_changed = False
        self._server = grpc.aio.server(
            options=[
                ("grpc.max_receive_message_length", settings.max_message_bytes + 2**20),
                ("grpc.max_send_message_length", -1),
                ("grpc.server.max_pending_requests", MAX_PENDING_CALLS),
                ("grpc.server.max_pending_requests_hard_limit", MAX_PENDING_CALLS),
                # Left to itself, grpcio widens every stream's window to megabytes, which nothing here could count.
                ("grpc.http2.bdp_probe", 0),
                ("grpc.http2.lookahead_bytes", STREAM_WINDOW_BYTES),
                ("grpc.so_reuseport", int(settings.shares_port)),
            ]
        )
        handlers: dict[str, Any] = {"Process": grpc.stream_stream_rpc_method_handler(self._process)}
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
        health.add_to(self._server)
        add_reflection(self._server)

    async def _process(self, _: Any, context: Call) -> None:
        self._intake.note_arrival()  # grpcio hands calls over one at a time, and queues the rest out of sight
        session = self._processor.open()
        session.push = partial(self._push, context)
        try:
            while not session.done:
                size = session.next_message_bytes
                message = await (self._read_large(context, size) if size > STREAM_WINDOW_BYTES else context.read())
                if not isinstance(message, bytes):
                    break
                handling = session.handle(message)
                del message  # or it would stay in memory for as long as the backend takes
                await self._write(context, await awaited(handling))
        except (grpc.aio.InternalError, grpc.aio.UsageError):
            return  # Envoy reset the stream, as it does when a client leaves
        finally:
            session.close()

    async def _read_large(self, context: Call, size: int) -> Any:
        """grpcio takes a whole message in as soon as it is asked for, so that must wait for room."""
        room, taken = self._intake.room, asyncio.Event()
        lease = None
        try:
            if not room.take(taken, size, taken.set):
                with suppress(TimeoutError):
                    await asyncio.wait_for(taken.wait(), ROOM_WAIT_SECONDS)
            lease = asyncio.get_running_loop().call_later(ROOM_LEASE_SECONDS, room.release, taken)
            return await context.read()
        finally:
            room.release(taken)
            if lease:
                lease.cancel()

    async def _write(self, context: Call, replies: list[bytes]) -> None:
        queued = sum(map(len, replies))
        if counts := queued > _UNCOUNTED_BYTES:
            self._intake.count_queued(queued)
        try:
            for reply in replies:
                await context.write(reply)
        finally:
            if counts:
                self._intake.count_queued(-queued)

    async def _push(self, context: Call, replies: list[bytes]) -> None:
        """After the last of these Envoy ends the stream. Cancelling our own read instead would leak its memory."""
        with suppress(grpc.aio.InternalError, grpc.aio.UsageError):  # the reader sees the reset too
            await self._write(context, replies)

    async def start(self) -> None:
        settings = self._settings
        where = f"unix:{settings.unix_socket}" if settings.unix_socket else address(settings.host, settings.grpc_port)
        if settings.unix_socket:
            check_socket_is_free(settings.unix_socket)
        try:
            if self._tls is None:
                self._server.add_insecure_port(where)
            else:
                self._server.add_secure_port(where, self._credentials(self._tls))
        except RuntimeError:
            raise SettingsError(f"cannot listen on {where} for ext_proc; is it in use?") from None
        await self._server.start()

    async def stop(self, grace: float) -> None:
        await self._server.stop(grace)

    def use_tls(self, tls: TlsMaterial) -> None:
        self._tls, self._tls_changed = tls, True

    def _credentials(self, tls: TlsMaterial) -> grpc.ServerCredentials:
        def changed() -> Any:  # None keeps the certificate
            fresh, self._tls_changed = self._tls_changed, False
            return _certificate(self._tls) if fresh and self._tls else None

        return grpc.dynamic_ssl_server_credentials(_certificate(tls), changed, tls.client_ca is not None)


def _certificate(tls: TlsMaterial) -> grpc.ServerCertificateConfiguration:
    return grpc.ssl_server_certificate_configuration([(tls.key, tls.chain)], tls.client_ca)

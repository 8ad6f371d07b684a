"""What the service needs of whatever carries ext_proc messages."""

import socket
from pathlib import Path
from typing import Protocol

from payload_processor.server.settings import SettingsError
from payload_processor.server.transports.tls import TlsMaterial


class Transport(Protocol):
    """Built from (processor, settings, tls, health). It listens on the Unix socket, or else on the port."""

    async def start(self) -> None:
        """Listens, or raises SettingsError."""

    async def stop(self, grace: float) -> None:
        """Takes no new streams, gives open ones `grace` seconds, and then cuts them."""

    def use_tls(self, tls: TlsMaterial) -> None:
        """New connections get this certificate."""


def check_socket_is_free(path: Path) -> None:
    """Listening replaces a socket file, which would silently take over from a running processor."""
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            taken = probe.connect_ex(str(path)) == 0
        except OSError as error:
            raise SettingsError(f"cannot listen on {path}: {error}") from None
    if taken:
        raise SettingsError(f"cannot listen on {path}: another process does")

"""The HTTP port: /metrics, /healthz and /readyz.

Clients are served in threads, so that a slow one costs requests nothing. Every answer comes from the event loop,
so that a stuck loop fails the probes.
"""

import asyncio
import gzip
import logging
import socket
import socketserver
import sys
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, TypeVar

from prometheus_client import Metric
from prometheus_client.exposition import choose_encoder

from payload_processor.server.admin.metrics_auth import MetricsAuth
from payload_processor.server.settings import Settings, SettingsError, address

log = logging.getLogger(__name__)
_T = TypeVar("_T")
TIMEOUT_SECONDS = 10
Collect = Callable[[], Coroutine[Any, Any, list[Metric]]]


@dataclass
class _Scrape:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128
    timeout = 0

    def __init__(self, settings: Settings, collect: Collect, is_ready: Callable[[], bool]) -> None:
        self.address_family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        self.collect = collect
        self.auth = MetricsAuth() if settings.guards_metrics else None
        self._is_ready = is_ready
        self._loop = asyncio.get_running_loop()
        super().__init__((settings.host, settings.metrics_port), _Handler)

    async def is_ready(self) -> bool:
        return self._is_ready()

    def on_loop(self, call: Coroutine[Any, Any, _T]) -> _T:
        if self._loop.is_closed():
            call.close()
            raise CancelledError
        return asyncio.run_coroutine_threadsafe(call, self._loop).result(TIMEOUT_SECONDS)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            log.exception("the metrics port failed to answer")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = TIMEOUT_SECONDS

    def do_GET(self) -> None:
        server, path = self.server, self.path.partition("?")[0]
        try:
            if path == "/metrics":
                self._metrics()
            elif path in ("/healthz", "/readyz"):
                well = server.on_loop(server.is_ready()) or path == "/healthz"
                self._status(HTTPStatus.OK if well else HTTPStatus.SERVICE_UNAVAILABLE)
            else:
                self._status(HTTPStatus.NOT_FOUND)
        except (TimeoutError, CancelledError):
            self._status(HTTPStatus.SERVICE_UNAVAILABLE)

    do_HEAD = do_GET

    def _metrics(self) -> None:
        auth = self.server.auth
        if auth and (verdict := auth.check(self.headers.get("authorization", ""))) != HTTPStatus.OK:
            self._status(verdict)
            return
        encode, content_type = choose_encoder(self.headers.get("accept", ""))
        body, headers = encode(_Scrape(self.server.on_loop(self.server.collect()))), {"content-type": content_type}
        if "gzip" in self.headers.get("accept-encoding", ""):
            body, headers["content-encoding"] = gzip.compress(body, 1), "gzip"
        self._send(HTTPStatus.OK, headers, body)

    def _status(self, status: HTTPStatus) -> None:
        challenge = {"www-authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {}
        self._send(status, {"content-type": "text/plain", **challenge}, f"{status.phrase}\n".encode())

    def _send(self, status: HTTPStatus, headers: dict[str, str], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in {**headers, "content-length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Probes would fill the log."""


@contextmanager
def serve_metrics_port(settings: Settings, collect: Collect, is_ready: Callable[[], bool]) -> Iterator[None]:
    try:
        server = _Server(settings, collect, is_ready)
    except OSError as error:
        where = address(settings.host, settings.metrics_port)
        raise SettingsError(f"cannot listen on {where} for --metrics-port: {error.strerror}") from None
    loop = asyncio.get_running_loop()
    with server:
        server.socket.setblocking(False)
        loop.add_reader(server.fileno(), server.handle_request)
        try:
            yield
        finally:
            loop.remove_reader(server.fileno())

"""The processor's own HTTP connections, on aiohttp: for `context.http`, side calls and attempts."""

import asyncio
import socket
import sys
from functools import cached_property
from importlib import import_module
from ssl import SSLContext
from typing import TYPE_CHECKING

from payload_processor.api.contracts.translation import BACKEND_HEADER
from payload_processor.api.messages.headers import Headers
from payload_processor.api.network import waits
from payload_processor.api.network.authorities import client_context
from payload_processor.api.network.http import HttpCall, HttpClient, Incoming
from payload_processor.api.network.proxies import Proxies
from payload_processor.api.resources.background import in_background
from payload_processor.pipeline.chain.runtime import Runtime
from payload_processor.pipeline.chain.trace import current_trace

if TYPE_CHECKING:
    import aiohttp

MAX_CONNECTIONS_PER_SERVICE = 256  # a backend has no limit, as a queue would eat its callers' timeouts
_CONNECT_SECONDS = 6  # what Envoy's two tries take. A name's other addresses are tried meanwhile.
if sys.platform == "darwin":
    _KEEP_IDLE = socket.TCP_KEEPALIVE
else:
    _KEEP_IDLE = socket.TCP_KEEPIDLE
_KEEPALIVE = {
    _KEEP_IDLE: waits.KEEPALIVE_AFTER_SECONDS,
    socket.TCP_KEEPINTVL: waits.KEEPALIVE_EVERY_SECONDS,
    socket.TCP_KEEPCNT: waits.KEEPALIVE_PROBES,
}
_MAX_HEADER_BYTES = 60 * 1024  # Envoy's default
_HOP_BY_HOP = frozenset(
    ("connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade", "expect")
)
_NOT_FOR_BACKENDS = _HOP_BY_HOP | {"host", "content-length", "accept-encoding", BACKEND_HEADER}


class HttpPool(HttpClient):
    """Serves all plugins of one config load."""

    def __init__(self, runtime: Runtime) -> None:
        self.max_reply_bytes = runtime.limits.max_response_bytes
        self._runtime = runtime
        self._sessions: dict[tuple[str, bool], aiohttp.ClientSession] = {}
        self._proxies = Proxies()
        self._is_prepared = runtime.offline
        self._preparing = asyncio.Lock()

    def prepare(self) -> None:
        """This takes 10 MB, which many workers never need, and long enough to stall every open stream."""
        if not self._is_prepared:
            import_module("aiohttp")
            _ = self._tls
            self._is_prepared = True

    async def ready(self) -> None:
        """Prepares beside the event loop."""
        if not self._is_prepared:
            async with self._preparing:
                if not self._is_prepared:
                    await in_background(self.prepare)

    @cached_property
    def _tls(self) -> SSLContext:
        return client_context()

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    async def open(self, call: HttpCall) -> Incoming:
        trace = current_trace.get()
        return await (trace.http_call(call, self._open(call)) if trace else self._open(call))

    async def _open(self, call: HttpCall) -> Incoming:
        if self._runtime.network is not None:
            return await self._runtime.network.open(call)
        if self._runtime.offline:
            raise ConnectionError("no HTTP call is made offline")
        await self.ready()
        import aiohttp
        from yarl import URL

        headers = call.headers.pairs() if call.backend is None else _as_envoy_sends(call)
        url = URL(call.url, encoded=call.backend is not None)
        try:
            proxy = self._proxies.for_url(call.url)
        except ValueError as error:
            raise ConnectionError(str(error)) from None
        if proxy and url.scheme == "http":  # no tunnel, so the proxy reads the request itself
            headers = [*headers, *proxy.headers.items()]
        try:
            reply = await self._session(url.scheme, for_backends=call.backend is not None).request(
                call.method,
                url,
                data=call.raw or None,
                headers=headers,
                proxy=proxy.url if proxy else None,
                proxy_headers=proxy.headers if proxy else None,
                allow_redirects=False,  # a redirect would take the key to another host
            )
        except aiohttp.ClientHttpProxyError as error:
            raise ConnectionError(f"HTTPS_PROXY answered {error.status}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise _connection_error(error) from None
        return _Arriving(reply)

    def _session(self, scheme: str, *, for_backends: bool) -> "aiohttp.ClientSession":
        import aiohttp

        if (scheme, for_backends) not in self._sessions:
            connector = aiohttp.TCPConnector(
                limit=0,
                limit_per_host=0 if for_backends else MAX_CONNECTIONS_PER_SERVICE,
                keepalive_timeout=waits.IDLE_CONNECTION_SECONDS[scheme],
                ssl=self._tls,
                socket_factory=_probing_socket,
            )
            self._sessions[scheme, for_backends] = aiohttp.ClientSession(
                connector=connector,
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
                auto_decompress=not for_backends,
                skip_auto_headers=("accept", "content-type") if for_backends else (),
                max_field_size=_MAX_HEADER_BYTES,
            )
        return self._sessions[scheme, for_backends]


class _Arriving:
    """Implements `Incoming`."""

    def __init__(self, reply: "aiohttp.ClientResponse") -> None:
        self._reply = reply
        kept = ((name, value) for name, value in reply.headers.items() if name.lower() not in _HOP_BY_HOP)
        self.headers = Headers([(":status", str(reply.status)), *kept])

    async def read(self) -> bytes:
        import aiohttp

        try:
            return await self._reply.content.readany()
        except (aiohttp.ClientError, OSError) as error:
            raise _connection_error(error) from None

    def close(self) -> None:
        """Keeps the connection for another request if the body has ended, and otherwise drops it."""
        self._reply.release()


def _probing_socket(address: "aiohttp.AddrInfoType") -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        made.setsockopt(socket.IPPROTO_TCP, option, value)
    return made


def _as_envoy_sends(call: HttpCall) -> list[tuple[str, str]]:
    pairs = call.headers.pairs()
    sent = [pair for pair in pairs if pair[0] not in _NOT_FOR_BACKENDS and not pair[0].startswith((":", "x-envoy-"))]
    return [*sent, ("host", call.url.split("/")[2]), ("accept-encoding", "identity")]


def _connection_error(error: Exception) -> ConnectionError:
    """Only the kind of error, since its text can hold the URL, and that a key or a prompt."""
    return ConnectionError(type(error).__name__)

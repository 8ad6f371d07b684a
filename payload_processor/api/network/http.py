"""The HTTP client that plugins share."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol, TypedDict, Unpack
from urllib.parse import urlencode, urlsplit

from payload_processor.api.encoding.jsoncodec import dump_json, load_json
from payload_processor.api.messages.headers import Headers

DEFAULT_SECONDS = 5.0


class HttpOptions(TypedDict, total=False):
    json: Any
    content: bytes | str
    params: Mapping[str, str | int | float]
    headers: Mapping[str, str]
    timeout: float


@dataclass(frozen=True, slots=True)
class HttpCall:
    """A request as it is sent. `url` has the query in it.

    A call to a `backend` goes as Envoy would send it: with its URL untouched, without the headers that are only for
    Envoy, and with no inflating of the reply.
    """

    method: str
    url: str
    headers: Headers
    raw: bytes
    backend: str | None = None

    def json(self) -> Any:
        return load_json(self.raw)


class Incoming(Protocol):
    """A reply whose body is still arriving. Its `headers` have `:status`. Whoever gets one must `close` it."""

    headers: Headers

    async def read(self) -> bytes:
        """The next bytes, or none at the end. Raises ConnectionError."""

    def close(self) -> None: ...


class ReplyTooLarge(ConnectionError):
    pass


@dataclass(frozen=True, slots=True)
class HttpReply:
    status: int
    headers: Headers
    raw: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        return self.raw.decode(errors="replace")

    def json(self) -> Any:
        """Raises ValueError if the body is not JSON."""
        return load_json(self.raw)

    def raise_for_status(self) -> "HttpReply":
        """Raises ConnectionError unless the status is 2xx, so that the plugin's `onError` decides."""
        if not self.ok:
            raise ConnectionError(f"the server answered with status {self.status}")
        return self


class HttpClient(ABC):
    """Keeps connections open between requests. It keeps no cookies and follows no redirects."""

    max_reply_bytes: int

    async def request(self, method: str, url: str, **options: Unpack[HttpOptions]) -> HttpReply:
        """Any status comes back as a reply. Raises TimeoutError, or ConnectionError if there was no whole answer."""
        call, timeout = _call_of(method, url, options), options.get("timeout", DEFAULT_SECONDS)
        host = urlsplit(url).hostname
        try:
            async with asyncio.timeout(timeout):
                headers, raw = await self.fetch(call)
        except TimeoutError:
            raise TimeoutError(f"{host} gave no whole answer in {timeout:g}s") from None
        except ConnectionError as error:
            raise ConnectionError(f"{host}: {error}") from None
        return HttpReply(int(headers.pop(":status")), headers, raw)

    async def get(self, url: str, **options: Unpack[HttpOptions]) -> HttpReply:
        return await self.request("GET", url, **options)

    async def post(self, url: str, **options: Unpack[HttpOptions]) -> HttpReply:
        return await self.request("POST", url, **options)

    async def fetch(self, call: HttpCall) -> tuple[Headers, bytes]:
        """Internal: `open`, and all of the body."""
        raw = bytearray()
        with closing(await self.open(call)) as reply:
            while piece := await reply.read():
                raw += piece
                if len(raw) > self.max_reply_bytes:
                    raise ReplyTooLarge(f"the answer is larger than --max-response-bytes ({self.max_reply_bytes})")
            return reply.headers, bytes(raw)

    @abstractmethod
    async def open(self, call: HttpCall) -> Incoming:
        """Internal: gives the reply once its headers have come, with no timeout. Raises ConnectionError."""


def _call_of(method: str, url: str, options: HttpOptions) -> HttpCall:
    if unknown := options.keys() - HttpOptions.__annotations__.keys():
        raise TypeError(f"no option {min(unknown)}; there are {', '.join(HttpOptions.__annotations__)}")
    if "json" in options and "content" in options:
        raise TypeError("give json or content, not both")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("the URL must start with http:// or https:// and a host")
    if params := options.get("params"):
        url = parts._replace(query="&".join(filter(None, (parts.query, urlencode(params, errors="replace"))))).geturl()
    headers = Headers({"content-type": "application/json"} if "json" in options else {})
    headers.update(options.get("headers") or {})
    content = dump_json(options["json"]) if "json" in options else options.get("content", b"")
    return HttpCall(method.upper(), url, headers, content.encode() if isinstance(content, str) else content)

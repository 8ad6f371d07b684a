"""One unit of a stream: a server-sent event, a JSON line or a binary frame."""

from typing import Any

from payload_processor.api.encoding.jsoncodec import dump_json, load_json

UNPARSED: Any = object()


class Frame:
    """`raw` is the exact bytes, and `payload` the data that they carry (None for a comment).

    `stray` holds lines outside the SSE grammar, which is where some backends put their errors.
    """

    __slots__ = ("_json", "event", "id", "payload", "raw", "stray")

    def __init__(
        self,
        raw: bytes,
        payload: bytes | None,
        event: str | None = None,
        id: str | None = None,
        stray: str = "",
    ) -> None:
        self.raw = raw
        self.payload = payload
        self.event = event
        self.id = id
        self.stray = stray
        self._json = UNPARSED

    @classmethod
    def of(cls, value: Any, event: str | None = None, id: str | None = None) -> "Frame":
        """A server-sent event that carries `value` as JSON."""
        payload = dump_json(value)
        raw = b"data: " + payload + b"\n\n"
        if event:
            raw = f"event: {event}\n".encode() + raw
        if id is not None:
            raw = f"id: {id}\n".encode() + raw
        frame = cls(raw, payload, event, id)
        frame._json = value
        return frame

    @property
    def data(self) -> str | None:
        return None if self.payload is None else self.payload.decode()

    @property
    def json(self) -> Any:
        """The payload, parsed once and shared: do not edit it. Raises ValueError if it is not JSON."""
        if self._json is UNPARSED:
            self._json = load_json(self.payload or b"")
        return self._json

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frame) and self.raw == other.raw

    def __hash__(self) -> int:
        return hash(self.raw)

    def __repr__(self) -> str:
        return f"Frame({self.raw[:200]!r})"

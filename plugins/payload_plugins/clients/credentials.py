"""Taking a client's key out of its request."""

from collections.abc import Sequence

from payload_processor import Headers
from payload_processor.internal import split_keys

# Browsers cannot set a WebSocket's headers, so clients of OpenAI's Realtime API send the key as a subprotocol.
_PROTOCOLS, _KEY_PROTOCOL = "sec-websocket-protocol", "openai-insecure-api-key."


def take_keys(headers: Headers, names: Sequence[str]) -> list[str]:
    """Everything that may be a key. None of it stays: a mistyped key must not reach a backend either."""
    keys = []
    for name in names:
        if headers.get(name) is not None:
            for value in headers.get_all(name):
                keys.append((value[7:] if value[:7].lower() in ("bearer ", "bearer") else value).strip())
            del headers[name]
    if "?" in headers.get(":path", ""):
        keys += _take_from_query(headers)
    if headers.get(_PROTOCOLS) is not None:
        keys += _take_from_protocols(headers)
    return keys


def _take_from_query(headers: Headers) -> list[str]:
    path, _, query = headers[":path"].partition("?")
    keys, kept = split_keys(query)
    if keys:
        headers[":path"] = f"{path}?{'&'.join(kept)}" if kept else path
    return keys


def _take_from_protocols(headers: Headers) -> list[str]:
    offered = [protocol.strip() for protocol in headers[_PROTOCOLS].split(",")]
    kept = [protocol for protocol in offered if not protocol.startswith(_KEY_PROTOCOL)]
    if not kept:
        del headers[_PROTOCOLS]
    elif kept != offered:
        headers[_PROTOCOLS] = ", ".join(kept)
    return [protocol.removeprefix(_KEY_PROTOCOL) for protocol in offered if protocol.startswith(_KEY_PROTOCOL)]

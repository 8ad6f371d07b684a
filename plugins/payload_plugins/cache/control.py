"""What `cache-control` allows, after RFC 9111, section 5.2."""

from dataclasses import dataclass
from math import inf
from urllib.request import parse_http_list

from payload_processor import Headers

_MAX_DIGITS = 10


def _directives(headers: Headers) -> dict[str, str]:
    pairs = (item.partition("=") for item in parse_http_list(headers.get("cache-control", "")))
    return {name.strip().lower(): value.strip(' "') for name, _, value in pairs}


def _seconds(directives: dict[str, str], name: str, absent: float, unreadable: float) -> float:
    if (value := directives.get(name)) is None:
        return absent
    if not (value.isascii() and value.isdigit()):
        return unreadable
    return int(value) if len(value) <= _MAX_DIGITS else inf


@dataclass(frozen=True, slots=True)
class Wishes:
    """A client's. A stored reply suits if it is younger than `max_age`, and has `min_fresh` seconds left."""

    max_age: float = inf
    min_fresh: float = 0
    may_store: bool = True
    only_if_cached: bool = False


_NO_WISHES = Wishes()


def wishes_of(headers: Headers) -> Wishes:
    if "cache-control" not in headers:
        return Wishes(max_age=0) if "no-cache" in headers.get("pragma", "").lower() else _NO_WISHES
    directives = _directives(headers)
    wants_new = "no-cache" in directives or "no-store" in directives
    return Wishes(
        0 if wants_new else _seconds(directives, "max-age", inf, 0),
        _seconds(directives, "min-fresh", 0, inf),
        "no-store" not in directives,
        "only-if-cached" in directives,
    )


def allowed_seconds(headers: Headers, *, is_shared: bool) -> float:
    """How long the backend lets its reply be kept."""
    directives = _directives(headers)
    if "no-store" in directives or (is_shared and "private" in directives):
        return 0
    # Servers put no-cache on every event stream, to keep proxies from holding it up.
    if "no-cache" in directives and not headers.get("content-type", "").lower().startswith("text/event-stream"):
        return 0
    return _seconds(directives, "s-maxage", _seconds(directives, "max-age", inf, 0), 0)

"""Taking keys out of an exchange before it is saved."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

import re2

from payload_processor.api.messages.credentials import CREDENTIAL_HEADERS
from payload_processor.api.resources.secrets import REDACTED, live_values
from payload_processor.capture.aws_streams import edit_unwrapped
from payload_processor.capture.pieces import Span, by_field, spans_by_field, spans_by_text

# Wider than the names that the gateway itself reads keys from: here a header too many costs little.
_NAMES_A_KEY = re.compile(
    r"(?:^|[-_])(?:(?:api|access)?_?(?:key|token)|secret|password|auth|authorization|cookie|credentials?|sig|signature"
    r"|jwt|assertion|cert)(?:$|[-_])|^sec-websocket-protocol$",
    re.IGNORECASE,
)
# With these fields, a client gives a provider the key of an MCP server.
_KEY_FIELD = re.compile(rb'uthorization(?:_token)?"\s*:\s*"((?:[^"\\]|\\.)+)')
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/@]+(?=@)")
# Clients that need no key send "none" or "ollama". Replacing such words would shred a prompt.
_MIN_CHARS_IN_TEXT = 8
_MAX_SEARCHES = 8  # past this many keys, one pass of RE2 is quicker than a search for each
_REDACTED = REDACTED.encode()


@lru_cache(maxsize=1024)
def names_a_key(name: str) -> bool:
    return name in CREDENTIAL_HEADERS or bool(_NAMES_A_KEY.search(name))


class Redactor:
    """Serves one exchange. Show it all headers and URLs first, since a body may quote a key from any of them.

    `key_headers` hold keys whatever their names are.
    """

    def __init__(self, key_headers: Iterable[str]) -> None:
        self._key_headers = set(key_headers)
        self._configured = _configured_spellings(frozenset(live_values()))
        self._seen: set[bytes] = set()
        self.was_quoted = False  # whether any body has had a key

    def header(self, name: str, value: str) -> str:
        if name in self._key_headers or names_a_key(name):
            return self._taken(value, value.partition(" ")[2].strip())
        return self.url(value) if name == ":path" else value

    def url(self, url: str) -> str:
        place, mark, query = url.partition("?")
        pairs = []
        for pair in query.split("&"):
            name, _, value = pair.partition("=")
            pairs.append(f"{name}={self._taken(value, unquote(value))}" if names_a_key(unquote(name)) else pair)
        return _PASSWORD_IN_URL.sub(REDACTED, place, 1) + mark + "&".join(pairs)

    def _taken(self, *spellings: str) -> str:
        self._seen.update(_spellings(spellings))
        return REDACTED

    def text(self, text: str) -> str:
        """It also comes out as valid Unicode."""
        return self._without_keys(text.encode(errors="replace")).decode(errors="replace")

    def body(self, body: bytes) -> bytes:
        if b"uthorization" in body:
            body = _KEY_FIELD.sub(lambda found: found[0][: -len(found[1])] + _REDACTED, body)
        cleaned = self._without_keys(body)
        self.was_quoted |= cleaned != body
        return cleaned

    def reply(self, body: bytes) -> bytes:
        """Like `body`, where a model may also repeat a key a few characters at a time, in a stream or as tokens."""
        return edit_unwrapped(body, lambda unwrapped: self._without_pieces(self.body(unwrapped)))

    def _without_pieces(self, body: bytes) -> bytes:
        texts = [b"".join(pieces) for pieces in by_field(body) if len(pieces) > 1]
        keys = [key for key in self._seen | self._configured if any(_is_strewn_in(key, text) for text in texts)]
        keys.sort(key=len, reverse=True)
        # Pieces of several texts may take turns, and a client may join the texts that follow each other.
        for find_texts in (spans_by_text, spans_by_field) if keys else ():
            edits = sorted(edit for spans in find_texts(body) for edit in _edits_across(body, spans, keys))
            self.was_quoted |= bool(edits)
            body = _edited(body, edits)
        return body

    def _without_keys(self, data: bytes) -> bytes:
        keys = self._seen
        if len(self._configured) > _MAX_SEARCHES:
            data = _pattern_for(self._configured).sub(_REDACTED, data)
        else:
            keys = keys | self._configured
        for key in sorted(keys, key=len, reverse=True):
            data = data.replace(key, _REDACTED)
        return data


def _spellings(keys: Iterable[str]) -> Iterator[bytes]:
    """As they are, and as JSON may have them."""
    for key in keys:
        if len(key) >= _MIN_CHARS_IN_TEXT and key != REDACTED:
            in_json = json.dumps(key)[1:-1].encode()
            yield from (key.encode(errors="replace"), in_json, in_json.replace(b"/", b"\\/"))


@lru_cache(maxsize=1)
def _configured_spellings(keys: frozenset[str]) -> frozenset[bytes]:
    return frozenset(_spellings(keys))


def _is_strewn_in(key: bytes, text: bytes) -> bool:
    """Whether the text has the key's bytes in their order, with anything between them. Few texts do."""
    at = 0
    return all(at := text.find(byte, at) + 1 for byte in key)


def _edits_across(body: bytes, spans: list[Span], keys: list[bytes]) -> Iterator[tuple[int, int, bytes]]:
    """The piece in which a key begins gets the mark for all of it."""
    text = b"".join(body[start:end] for start, end in spans)
    if not (present := [re.escape(key) for key in keys if key in text]):
        return
    ends = list(accumulate(end - start for start, end in spans))
    for found in re.finditer(b"|".join(present), text):
        first, last = bisect_right(ends, found.start()), bisect_left(ends, found.end())
        for number in range(first, last + 1):
            start, end = spans[number]
            shift = end - ends[number]
            yield max(start, found.start() + shift), min(end, found.end() + shift), _REDACTED * (number == first)


def _edited(body: bytes, edits: list[tuple[int, int, bytes]]) -> bytes:
    kept, at = [], 0
    for start, end, new in edits:
        kept += [body[at:start], new]
        at = end
    return b"".join([*kept, body[at:]])


@lru_cache(maxsize=1)
def _pattern_for(keys: frozenset[bytes]) -> Any:
    options = re2.Options()
    options.encoding, options.longest_match, options.max_mem = re2.Options.Encoding.LATIN1, True, 64 << 20
    return re2.compile(b"|".join(map(re2.escape, keys)), options)

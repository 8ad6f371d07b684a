"""The bytes around a stream's token. Nearly every chunk is the one before it with other text, and needs no parsing."""

import re
from string import ascii_letters, digits
from typing import Self

import orjson

from payload_processor.api.events import Event, TextDelta
from payload_processor.api.frames import Frame
from payload_processor.decoding.framing import FrameDecoder, SseDecoder
from payload_processor.decoding.normaliser import Normaliser

_MAX_CHUNK_BYTES = 2048  # an open stream keeps this much
# A stream may vary in more than its text. After this many misses in a row, only an occasional frame is a model.
_EAGER_TRIES, _RETRY_EVERY = 4, 32
# Providers hide a token's length: Anthropic with spaces, OpenAI with `obfuscation`, Bedrock and Mistral with `p`.
_PADDING = re.compile(rb',"(?:p|obfuscation)":"([a-zA-Z0-9]*+)"\}\Z|(?<! )( *+)\}\Z')
_PADDING_LETTERS = (ascii_letters + digits).encode()
_STRING_VALUE = re.compile(rb' *: *("[^"]*)"')


def only_token(events: list[Event]) -> TextDelta | None:
    """The one event of a small frame that says nothing but a piece of text."""
    if len(events) == 1 and type(token := events[0]) is TextDelta and token.logprobs is None:
        return token if token.frame and len(token.frame.raw) <= _MAX_CHUNK_BYTES else None
    return None


class Stencil:
    """Serves one stream. Fits a chunk that is one frame, and differs from the last only in its text and padding.

    Show each chunk to `text_in` first. If it does not fit, read it the usual way, and then call `learn`.
    """

    __slots__ = (
        "_after",
        "_before",
        "_ending",
        "_filler",
        "_framing",
        "_is_ready",
        "_max_bytes",
        "_misses",
        "_normaliser",
        "_skipped",
        "_unwrap",
    )

    def __init__(self, framing: FrameDecoder, normaliser: Normaliser) -> None:
        self._framing = framing
        self._normaliser = normaliser
        self._unwrap = None if type(framing) is SseDecoder else framing.payload_in
        self._max_bytes = min(framing.max_frame_bytes, _MAX_CHUNK_BYTES)
        # What fits is `_before`, the text, `_after`, any of the bytes in `_filler`, and `_ending`.
        self._before = self._after = self._filler = self._ending = b""
        self._is_ready = False
        self._skipped = 0  # characters that the normaliser has not been told of
        self._misses = 0

    @classmethod
    def of(cls, framing: FrameDecoder, normaliser: Normaliser) -> Self | None:
        """None unless the classes themselves vouch for it, since a subclass may read more of a frame."""
        can_unwrap = type(framing) is SseDecoder or "payload_in" in vars(type(framing))
        return cls(framing, normaliser) if can_unwrap and "token_field" in vars(type(normaliser)) else None

    def text_in(self, chunk: bytes) -> str:
        """The chunk's text, which counts as read. Nothing if it does not fit."""
        if not self._is_ready:
            return ""
        data = chunk if self._unwrap is None else self._unwrap(chunk) or b""
        before, after = self._before, self._after
        if data.startswith(before) and len(chunk) <= self._max_bytes:
            start = len(before)
            end = data.rfind(after, start)
            if end > start and data[end + len(after) :].lstrip(self._filler) == self._ending:
                try:
                    text: str = orjson.loads(data[start - 1 : end + 1])
                except orjson.JSONDecodeError:  # more than one string, or one that needs `load_json`
                    pass
                else:
                    self._skipped += len(text)
                    return text
        self.put_away()
        return ""

    def put_away(self) -> None:
        """Call before a chunk is read the usual way."""
        self._is_ready = False
        if self._skipped:
            self._normaliser.on_skipped_text(self._skipped)
            self._skipped = self._misses = 0

    def learn(self, token: TextDelta | None) -> None:
        """Takes the `only_token` of the last frame that was read."""
        self.put_away()
        if token is None or (frame := token.frame) is None:
            return
        self._misses += 1
        if self._misses > _EAGER_TRIES and self._misses % _RETRY_EVERY:
            return
        if not self._framing.unread and (field := self._normaliser.token_field(frame)):
            self._is_ready = self._cut(frame, b'"%b"' % field.encode())

    def _cut(self, frame: Frame, key: bytes) -> bool:
        """False if the bytes leave any doubt where the text is."""
        if self._unwrap:
            head, payload, terminator = b"", self._unwrap(frame.raw) or b"", b""
        else:
            head = b"event: %b\ndata: " % frame.event.encode() if frame.event else b"data: "
            payload, terminator = frame.payload or b"", b"\n\n"
            if frame.raw != head + payload + terminator:
                return False
        # Without escapes a key has one spelling, so the only one that is found is the one that was read.
        if b"\\" in payload or payload.count(key) != 1:
            return False
        value = _STRING_VALUE.match(payload, payload.index(key) + len(key))
        if value is None or (padding := _PADDING.search(payload, value.end())) is None:
            return False
        group, self._filler = (2, b" ") if padding[1] is None else (1, _PADDING_LETTERS)
        self._before = head + payload[: value.start(1) + 1]
        self._after = payload[value.end(1) : padding.start(group)]
        self._ending = payload[padding.end(group) :] + terminator
        return True

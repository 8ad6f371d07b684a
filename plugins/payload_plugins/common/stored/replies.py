"""Sealing the ids in a reply that passes through."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from payload_plugins.common.stored.references import References
from payload_processor import Decoding, Dialect, InferenceResponse, dump_json, load_json
from payload_processor.internal import DeltaFrame, MappedFrames, Mould, Skim
from payload_processor.streaming import Frame, Limits, SseDecoder

_EVENT_STREAM = "text/event-stream"
# Only these places count. Sealing what a client can have echoed, such as `metadata`, would give it any id's seal.
_ITEM_IDS = frozenset({"id", "approval_request_id", "comparison_response_id"})
_IDS = _ITEM_IDS | {"item_id", "response_id", "previous_response_id", "conversation", "conversation_id"}
_IDS |= {"first_id", "last_id"}
_ITEMS = frozenset({"output", "data", "item", "conversation", "prompt_cache_options"})


class ReplySealer:
    """Serves the reply of one backend to one request."""

    def __init__(self, references: References, backend: str, limits: Limits, *, wants_stream: bool) -> None:
        self._references = references
        self._backend = backend
        self._limits = limits
        self._wants_stream = wants_stream
        self._sealed = dict(references.given)
        self._moulds: tuple[Mould, Mould] | None = None  # of a run of deltas, as it comes and as it leaves

    def decoding(self, response: InferenceResponse, inner: Decoding) -> Decoding:
        """`inner` is how the reply would be read without us. After `Decoding.whole()`, call `seal_body`."""
        if self._wants_stream and response.ok and response.content_type in ("", "text/plain"):
            response.headers["content-type"] = _EVENT_STREAM
        if inner.buffers or response.content_type != _EVENT_STREAM or not response.ok:
            return Decoding.whole()
        source = MappedFrames(inner.source or _Events(response.dialect, self._limits), self.seal_frame)
        return Decoding.streamed(source, skim=partial(self._skim, inner.skim) if inner.skim else None)

    def _skim(self, inner: Skim, data: bytes) -> Frame | list[Frame] | None:
        if isinstance(found := inner(data), Frame):
            return self.seal_frame(found)
        return found and [self.seal_frame(frame) for frame in found]

    def seal_body(self, response: InferenceResponse) -> None:
        raw = response.raw
        if not response.ok:
            assets = self._references.assets
            for id, given in (self._references.given | (assets.given if assets else {})).items():
                raw = raw.replace(dump_json(id)[1:-1], given.encode())
        elif response.content_type == _EVENT_STREAM:
            stream = MappedFrames(_Events(response.dialect, self._limits.for_whole_reply()), self.seal_frame)
            raw = b"".join(frame.raw for frame in (*stream.feed(raw), *stream.end()))
        else:
            with suppress(ValueError):  # what is not JSON holds no id that we would open
                reply = load_json(raw)
                if (sealed := self._sealed_reply(reply, raw)) != reply:
                    raw = dump_json(sealed)
        response.raw = raw

    def seal_frame(self, frame: Frame) -> Frame:
        if type(frame) is DeltaFrame and self._moulds and frame.mould is self._moulds[0]:
            return frame.recast(self._moulds[1])
        if frame.payload and b'id"' in frame.payload:
            with suppress(ValueError):
                if (with_seals := self._sealed_reply(frame.json, frame.payload)) == frame.json:
                    return frame
                sealed = Frame.of(with_seals, frame.event, frame.id)
                if type(frame) is DeltaFrame:
                    model = DeltaFrame.cut(sealed, "delta")
                    if model and model.mould.holes == frame.mould.holes and model.text == frame.text:
                        self._moulds = frame.mould, model.mould
                return sealed
        return frame

    def _sealed_reply(self, reply: Any, raw: bytes) -> Any:
        assets = self._references.assets
        if assets and assets.may_be_in(raw):
            reply = assets.with_seals(reply, self._backend)
        return self._with_seals(reply, _IDS) if self._references.reply_has_own_ids else reply

    def _with_seals(self, value: Any, ids: frozenset[str]) -> Any:
        if isinstance(value, list):
            return [self._with_seals(one, ids) if isinstance(one, dict) else one for one in value]
        if not isinstance(value, dict):
            return value
        sealed = dict(value)
        for name, inner in value.items():
            if isinstance(inner, str):
                if inner and name in ids:
                    sealed[name] = self._sealed.get(inner) or self._seal(inner)
            elif ids is _IDS and (name == "response" or name in _ITEMS):
                sealed[name] = self._with_seals(inner, _IDS if name == "response" else _ITEM_IDS)
        return sealed

    def _seal(self, id: str) -> str:
        references = self._references
        sealed = self._sealed[id] = references.seals.seal(id, references.owner, self._backend)
        return sealed


class _Events:
    """A stream's frames as they came, unchecked."""

    def __init__(self, dialect: Dialect, limits: Limits) -> None:
        self._ends_stream = dialect.ends_stream
        self._framing = SseDecoder(limits)
        self.completed = False

    def feed(self, data: bytes) -> Iterator[Frame]:
        for frame in self._framing.feed(data):
            self.completed = self.completed or self._ends_stream(frame)
            yield frame

    def end(self) -> Iterator[Frame]:
        return iter(self._framing.end(lambda _: True))

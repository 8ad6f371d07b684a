"""APIs whose replies hold no model-written text that we know how to find. Their frames are opaque."""

import re
from collections.abc import Iterable
from typing import Any

from payload_processor.api.content.dialect import Text
from payload_processor.api.content.events import Event, Opaque
from payload_processor.api.content.frames import Frame
from payload_processor.api.limits import Limits
from payload_processor.decoding.normaliser import Normaliser
from payload_processor.dialects.common.base import Rewriter, WireDialect
from payload_processor.dialects.common.keys import names
from payload_processor.dialects.common.leftovers import Copies, LeftoverFinder
from payload_processor.dialects.common.named_events import event_of
from payload_processor.dialects.common.texts import texts_in, token_id_problem
from payload_processor.dialects.common.usage import bill_usage, read_usage


class OpaqueNormaliser(Normaliser):
    def on_frame(self, frame: Frame) -> None:
        if frame.payload is None:
            return
        self.opaque()
        if b'"usage"' in frame.payload:
            try:
                self.usage = read_usage(frame.json["usage"])
                bill_usage(self.billing, frame.json["usage"])
                self.model = str(frame.json.get("model") or self.model)
            except (ValueError, LookupError, TypeError, AttributeError):
                return  # an API that we do not know owes us no particular shape

    def on_end(self) -> None:
        self.started = True
        self.complete()

    def is_end_marker(self, frame: Frame) -> bool:
        return True


class _OpaqueRewriter:
    def rewrite(self, frame: Frame | None, read: list[Event], kept: list[Event]) -> list[Frame]:
        if kept is read:
            return [frame] if frame else []
        return [event.frame for event in kept if isinstance(event, Opaque) and event.frame]

    def release(self) -> list[Frame]:
        return []


class Other(WireDialect):
    name = "other"
    is_known = False
    generates = False
    end_words = re.compile(rb"\[DONE\]|message_stop")

    def ends_stream(self, frame: Frame) -> bool:
        """Cloud providers serve the known streams under paths of their own."""
        return super().ends_stream(frame) or event_of(frame).get("type") == "message_stop"

    def _request_texts(self, body: dict[str, Any]) -> list[Text]:
        return [text for key in body if key != "model" for text in texts_in(body, key, "user")]

    def unreadable(self, body: dict[str, Any]) -> str | None:
        return "its path is not that of a known API"

    def reply_texts(self, body: dict[str, Any]) -> list[Text]:
        return []

    def normaliser(self, model: str, limits: Limits) -> Normaliser:
        return OpaqueNormaliser(model, limits)

    def rewriter(self, limits: Limits, *, observed: bool, hide_usage: bool, copies: Copies | None = None) -> Rewriter:
        return _OpaqueRewriter()

    def leftover_finder(self) -> LeftoverFinder | None:
        return None

    def with_unstreamed(self, edited: dict[str, Any], reply: dict[str, Any], copies: Copies) -> dict[str, Any]:
        return edited

    def restream(self, reply: dict[str, Any], *, include_usage: bool = True) -> list[Frame]:
        return [Frame.of(reply)]

    def assemble(self, frames: Iterable[Frame]) -> dict[str, Any]:
        return {name: value for frame in frames for name, value in frame.json.items()}


class StoredReply(Other):
    def unreadable_reply(self, body: dict[str, Any]) -> str | None:
        return "it fetches a stored reply"


class Embeddings(Other):
    name = "openai-embeddings"
    is_known = True
    operation = "embeddings"
    known_fields = names("model input messages dimensions encoding_format user")
    text_fields = names("input messages")

    def is_repeatable(self, body: dict[str, Any]) -> bool:
        return True

    def _request_texts(self, body: dict[str, Any]) -> list[Text]:
        return [*texts_in(body, "input", "user"), *texts_in(body, "messages", "user")]

    def unreadable(self, body: dict[str, Any]) -> str | None:
        return token_id_problem(body.get("input"))

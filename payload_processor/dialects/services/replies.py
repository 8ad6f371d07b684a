"""What the replies of these APIs say, and what they cost."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from payload_processor.api.content.billing import Billing, SideWork
from payload_processor.api.content.frames import Frame
from payload_processor.dialects.common.leftovers import Leftover, prose_in
from payload_processor.dialects.common.texts import objects
from payload_processor.dialects.common.usage import read_usage
from payload_processor.dialects.other import OpaqueNormaliser

_NOT_PROSE = ("model", "url", "encrypted_edit_state")


class UnitsNormaliser(OpaqueNormaliser):
    """Reads what is billed beside `usage`, under the names in the SDKs of OpenAI and Cohere."""

    def on_frame(self, frame: Frame) -> None:
        super().on_frame(frame)
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # the request's own units then count
            body, billing = frame.json, self.billing
            self.bill_lists(body)
            billing.count("audio_seconds", billing.units.get("audio_seconds") or body.get("duration"))
            billing.served_at("service_tier", body.get("service_tier"))
            if drawing := body.get("svg_usage"):
                billing.side_work = (SideWork(str(drawing["model"]), read_usage(drawing), Billing(), False),)
            meta = body.get("meta") or {}
            billing.count("rerank_searches", (meta.get("billed_units") or {}).get("search_units"))
            if self.usage is None and meta.get("tokens"):
                self.usage = read_usage({name: int(count) for name, count in meta["tokens"].items() if count})

    def bill_lists(self, body: Any) -> None:
        images = [item for item in objects(body.get("data")) if item.get("b64_json") or item.get("url")]
        self.billing.count("images", len(images))


class AllText:
    """No event stands for any of a reply's text, so all of it is left over."""

    def is_plain(self, frame: dict[str, Any]) -> bool:
        return False

    def in_frame(self, frame: dict[str, Any]) -> Iterable[Leftover]:
        return self.in_reply(frame)

    def in_reply(self, reply: dict[str, Any]) -> Iterable[Leftover]:
        return [Leftover(text) for text in prose_in(reply) if text.key not in _NOT_PROSE or " " in text.value]

"""A Responses backend's reply, read for a client in another API."""

from typing import Any

from payload_plugins.translate.signatures import OPENAI, signed_by, tagged
from payload_processor.streaming import Frame, ResponsesNormaliser


class SigningNormaliser(ResponsesNormaliser):
    """Reports a reasoning item's id and encrypted content as a redacted block, after the item's summary."""

    def on_frame(self, frame: Frame) -> None:
        super().on_frame(frame)
        if frame.payload and b'"encrypted_content"' in frame.payload:
            match frame.json:
                case {"type": "response.output_item.done", "item": {"type": "reasoning"} as item, "output_index": part}:
                    if encrypted := item.get("encrypted_content"):
                        id = str(item.get("id") or "").partition(":")[0]
                        self.signature(tagged(OPENAI, f"{id}:{encrypted}"), part, redacted=True)
                        self.end_part(part)

    def on_reply(self, body: Any) -> None:
        if not body.get("error") and isinstance(body.get("output"), list):
            self.start(body.get("model"), body.get("id"))
            for index, item in enumerate(body["output"]):
                self.on_frame(Frame.of({"type": "response.output_item.done", "output_index": index, "item": item}))
        super().on_reply(body)


def reasoning_item(signature: str) -> dict[str, Any] | None:
    """The item again, from what `SigningNormaliser` reported. None for any other signature."""
    id, _, encrypted = signed_by(OPENAI, signature).partition(":")
    if not encrypted:
        return None
    return {"type": "reasoning", **({"id": id} if id else {}), "summary": [], "encrypted_content": encrypted}

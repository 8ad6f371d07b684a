"""Reasoning in a request that its provider has signed, and would refuse if it came back changed."""

from typing import Any

from payload_processor.api.content.dialect import Text
from payload_processor.dialects.common.carried import unpack_reasoning
from payload_processor.dialects.common.texts import objects

_SIGNATURES = ("signature", "thought_signature", "thoughtSignature", "reasoning_opaque")
_LISTS = ("thinking_blocks", "reasoning_details")  # in a chat message, beside a copy of their text


class Signatures:
    """Serves one request. Each method takes one of its texts of reasoning."""

    def __init__(self, body: dict[str, Any]) -> None:
        # Only Responses keeps the signature a level above the text.
        self._items = {
            id(part): item
            for item in objects(body.get("input"))
            if item.get("encrypted_content")
            for part in (*objects(item.get("summary")), *objects(item.get("content")))
        }

    def cover(self, text: Text) -> bool:
        holder = text.holder
        if not isinstance(holder, dict):
            return False
        signers = [holder, *(entry for name in _LISTS for entry in objects(holder.get(name)))]
        return id(holder) in self._items or any(signer.get(name) for signer in signers for name in _SIGNATURES)

    def remove(self, text: Text) -> None:
        """Call it last, once the text has been changed."""
        holder = text.holder
        if (item := self._items.get(id(holder))) is not None:
            # OpenAI's own content holds the reasoning itself, and does not vouch for the summary beside it.
            if unpack_reasoning(str(item.get("encrypted_content"))):
                del item["encrypted_content"]
        elif holder.get("type") == "thinking" and text.key == "thinking":  # Anthropic takes none without a signature
            said = text.value
            holder.clear()
            holder.update(type="text", text=said)
        else:
            for name in (*_SIGNATURES, *_LISTS):
                holder.pop(name, None)

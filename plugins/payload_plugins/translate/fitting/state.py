"""What a conversation carries that is meant for one provider alone."""

from collections.abc import Collection

from payload_plugins.translate.models.signatures import CLAUDE, GEMINI, OPENAI, is_backend_signer, is_signed_by
from payload_plugins.translate.neutral import ChatRequest, Message, Part, ReasoningPart, TextPart, ToolCallPart

BILLING_HEADER = "x-anthropic-billing-header:"


def remove_foreign_state(request: ChatRequest, signers: Collection[str]) -> None:
    """Afterwards, every signature in the request is the backend's own."""
    for message in request.messages:
        if message.role == "assistant":
            for part in message.parts:
                if type(part) is ReasoningPart or (type(part) is ToolCallPart and part.signature):
                    request.had_reasoning = True
                    _remove_from(message, request, signers)
                    break


def _remove_from(message: Message, request: ChatRequest, signers: Collection[str]) -> None:
    kept: list[Part] = []
    # OpenAI's and compatible servers' state is a block of its own, beside the unsigned text that belongs to it.
    sealers = [signer for signer in signers if signer == OPENAI or is_backend_signer(signer)]
    takes_unsigned = request.rules.unsigned_reasoning or any(
        isinstance(part, ReasoningPart) and is_signed_by(sealers, part.signature, CLAUDE) for part in message.parts
    )
    for part in message.parts:
        if isinstance(part, ToolCallPart) and part.signature and not is_signed_by(signers, part.signature, GEMINI):
            part.signature = ""
            request.drop("messages.call_signature")
        elif isinstance(part, ReasoningPart) and not is_signed_by(signers, part.signature, CLAUDE):
            # A body that passes through has no other form for the text than the block that it came in.
            keeps_text = takes_unsigned and not (part.signature and request.passes_through)
            if part.signature or not keeps_text:
                request.drop("past_reasoning")
            if not keeps_text or (part.signature and not part.text):
                continue
            part.signature, part.redacted = "", False
        kept.append(part)
    message.parts = kept


def remove_billing_header(request: ChatRequest) -> None:
    """The line differs from one request to the next, so no prefix behind it would ever be cached."""
    first = request.messages[0]
    if request.rules.billing_header or first.role != "system":
        return
    for part in first.parts:
        if isinstance(part, TextPart) and part.text.startswith(BILLING_HEADER):
            part.text = part.text.partition("\n")[2].lstrip("\n")
            request.drop("system.billing_header")
            if not part.text:
                first.parts = [other for other in first.parts if other is not part]
            if not first.parts:
                del request.messages[0]
            return

"""Bounded decoding of model streams, with no I/O: bytes to frames to events to a reply.

decoder, accumulator = EventDecoder(ChatNormaliser()), Accumulator()
for chunk in chunks:
    for event in decoder.feed(chunk):
        accumulator.add(event)
for event in decoder.end():
    accumulator.add(event)
"""

from payload_processor.api.content.billing import Billing
from payload_processor.api.content.events import (
    Completed,
    Delta,
    Event,
    Opaque,
    PartEnded,
    ReasoningDelta,
    Signature,
    Started,
    TextDelta,
    ToolCallDelta,
    Usage,
)
from payload_processor.api.content.frames import Frame
from payload_processor.api.content.reply import Reply
from payload_processor.api.contracts.translation import FrameSource
from payload_processor.api.limits import Limits
from payload_processor.decoding.accumulator import Accumulator, StateBudget
from payload_processor.decoding.citations import Citation
from payload_processor.decoding.decoder import EventDecoder
from payload_processor.decoding.errors import Phase, StreamError, Violation
from payload_processor.decoding.framing import FrameDecoder, JsonLinesDecoder, SseDecoder
from payload_processor.decoding.normaliser import Normaliser, token_count
from payload_processor.dialects.chat.normaliser import ChatNormaliser, CompletionsNormaliser
from payload_processor.dialects.common.carried import pack_call_id, signed_reasoning, unpack_call_id
from payload_processor.dialects.messages.normaliser import MessagesNormaliser
from payload_processor.dialects.responses.normaliser import ResponsesNormaliser

__all__ = [
    "Accumulator",
    "Billing",
    "ChatNormaliser",
    "Citation",
    "Completed",
    "CompletionsNormaliser",
    "Delta",
    "Event",
    "EventDecoder",
    "Frame",
    "FrameDecoder",
    "FrameSource",
    "JsonLinesDecoder",
    "Limits",
    "MessagesNormaliser",
    "Normaliser",
    "Opaque",
    "PartEnded",
    "Phase",
    "ReasoningDelta",
    "Reply",
    "ResponsesNormaliser",
    "Signature",
    "SseDecoder",
    "Started",
    "StateBudget",
    "StreamError",
    "TextDelta",
    "ToolCallDelta",
    "Usage",
    "Violation",
    "pack_call_id",
    "signed_reasoning",
    "token_count",
    "unpack_call_id",
]

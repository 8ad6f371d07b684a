"""Neutral events, written as an Anthropic stream: one block at a time, numbered from 0."""

import secrets

from payload_processor.api.content.events import (
    Completed,
    Delta,
    PartKey,
    ReasoningDelta,
    Signature,
    Started,
    ToolCallDelta,
)
from payload_processor.api.limits import Limits
from payload_processor.decoding.citations import Citation
from payload_processor.decoding.delta_frame import DeltaFrame
from payload_processor.dialects.common.named_events import frame_of
from payload_processor.dialects.common.serial import SerialWriter
from payload_processor.dialects.messages import shapes
from payload_processor.dialects.messages.normaliser import DELTA_FIELDS


class BlockWriter(SerialWriter):
    _call_id_prefix = "toolu_"

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._index = -1
        self._is_unsigned = False
        self._call_indexes: dict[PartKey, int] = {}

    def _start(self, start: Started) -> None:
        message: dict[str, object] = {
            "id": start.id or "msg_" + secrets.token_hex(12),
            "type": "message",
            "role": "assistant",
            "model": start.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": shapes.usage_body(None),
        }
        self._frames.append(frame_of({"type": "message_start", "message": message}))

    def _begin_block(self, first: Delta | Signature) -> None:
        self._index += 1
        self._model = None
        if isinstance(first, ToolCallDelta):
            self._call_indexes[first.key] = self._index
        self._frames.append(shapes.block_start(self._index, shapes.empty_block(first)))

    def _extend_block(self, event: Delta | Signature) -> None:
        self._is_unsigned = isinstance(event, ReasoningDelta)
        if isinstance(event, Signature):
            if not event.redacted:  # that block is whole from its start
                self._frames.append(shapes.block_delta(self._index, shapes.delta_of(event)))
        elif self._model:
            self._frames.append(self._model.with_text(event.text))
        else:
            frame = shapes.block_delta(self._index, delta := shapes.delta_of(event))
            self._model = DeltaFrame.cut(frame, DELTA_FIELDS[delta["type"], shapes.kind_of(event)], is_ours=True)
            self._frames.append(self._model or frame)

    def _cite(self, citation: Citation) -> None:
        delta = {"type": "citations_delta", "citation": citation.as_anthropic()}
        self._frames.append(shapes.block_delta(self._index, delta))

    def _end_block(self) -> None:
        if self._is_unsigned:  # some clients, such as opencode, keep a thought only once its signature has come
            self._extend_block(Signature(""))
        self._frames.append(shapes.block_stop(self._index))

    def _extend_ended_call(self, delta: Delta) -> None:
        """It is not JSON any more, which is for the client to find out."""
        self._frames.append(shapes.block_delta(self._call_indexes[delta.key], shapes.delta_of(delta)))

    def _complete(self, end: Completed) -> None:
        delta = shapes.ending(end, has_calls=bool(self._calls))
        self._frames.append(frame_of({"type": "message_delta", "delta": delta, "usage": shapes.usage_body(end.usage)}))
        self._frames.append(shapes.MESSAGE_STOP)

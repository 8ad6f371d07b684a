"""Chunk hooks over the bytes of one response."""

import codecs
import re
from collections.abc import Sequence

from payload_processor.api.messages.response import InferenceResponse
from payload_processor.decoding.errors import Phase, StreamError
from payload_processor.decoding.framing import last_frame_end
from payload_processor.pipeline.calling.misuse import chunk_problem
from payload_processor.pipeline.chain.plugin import HookMisuse, Step
from payload_processor.pipeline.exchange.exchange import Exchange

_TEXT_SUFFIXES = ("json", "jsonl", "jsonlines", "json-seq", "xml", "yaml", "javascript", "x-www-form-urlencoded")
# A stray byte that is not UTF-8 shows as a lone surrogate, and goes back as the same byte.
_ERRORS = "surrogateescape"
_OTHER_SURROGATES = re.compile("[\ud800-\udc7f\udd00-\udfff]")  # which a hook may have copied from a client's JSON


def is_text(content_type: str) -> bool:
    return not content_type or content_type.startswith("text/") or content_type.endswith(_TEXT_SUFFIXES)


class ChunkStage:
    """If `whole_frames`, output stops at the last complete server-sent event, so that an error event can follow."""

    def __init__(
        self, exchange: Exchange, response: InferenceResponse, steps: Sequence[Step], *, whole_frames: bool = False
    ) -> None:
        self._exchange = exchange
        self._response = response
        self._steps = steps
        self._decoder = codecs.getincrementaldecoder("utf-8")(_ERRORS)
        self._unfinished = bytearray() if whole_frames else None

    async def process(self, data: bytes, is_final: bool) -> bytes:
        text = self._decoder.decode(data, is_final)
        for step in self._steps:
            if not text and not is_final:
                return b""
            result = await self._exchange.hooks.call(step, self._response, text, is_final)
            if isinstance(result, str):
                text = result if result.isascii() else _OTHER_SURROGATES.sub("\ufffd", result)
            elif result is not None and (problem := chunk_problem(result)):
                raise self._exchange.hooks.failed(step, HookMisuse(problem))
        return self._release(text.encode("utf-8", _ERRORS), is_final)

    def _release(self, data: bytes, is_final: bool) -> bytes:
        held = self._unfinished
        if held is None or (not held and data.endswith(b"\n\n")):
            return data
        scanned = max(len(held) - 2, 0)
        held += data
        end = len(held) if is_final else last_frame_end(held, scanned)
        limit = self._exchange.runtime.limits.max_frame_bytes
        if not end and len(held) > limit:
            raise StreamError.limit(Phase.FRAMING, "A stream frame", "max-frame-bytes", limit)
        ready = bytes(held[:end])
        del held[:end]
        return ready

"""A stored response that is fetched or cancelled. For one that ran in the background, only this shows its usage."""

from contextlib import suppress
from typing import Any

from payload_processor.api.content.events import Usage
from payload_processor.api.content.frames import Frame
from payload_processor.api.limits import Limits
from payload_processor.decoding.normaliser import Normaliser
from payload_processor.dialects.common.usage import read_usage
from payload_processor.dialects.other import OpaqueNormaliser, StoredReply
from payload_processor.dialects.responses.billing import bill_response

_ENDED = ("completed", "incomplete", "failed", "cancelled")  # as in openai.types.responses.ResponseStatus


class _FetchedNormaliser(OpaqueNormaliser):
    """Gives a usage only once that is final."""

    def on_frame(self, frame: Frame) -> None:
        if frame.payload is None:
            return
        self.opaque()
        if b'"status"' in frame.payload:
            with suppress(ValueError, TypeError, AttributeError):  # it reaches the client all the same
                self._read(frame.json.get("response", frame.json))

    def bill_lists(self, body: Any) -> None:
        self._read(body)

    def _read(self, response: dict[str, Any]) -> None:
        status, usage = response.get("status"), read_usage(response.get("usage") or {})
        if status in _ENDED and (usage.input_tokens or status == "failed"):
            self.usage = usage if usage.input_tokens else Usage(0, 0)
            self.model = str(response.get("model") or self.model)
            bill_response(self.billing, response)


class FetchedResponse(StoredReply):
    billable = False  # the request that made it pays

    def normaliser(self, model: str, limits: Limits) -> Normaliser:
        return _FetchedNormaliser(model, limits)

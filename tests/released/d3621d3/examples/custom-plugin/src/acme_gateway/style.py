from payload_processor import CycleState, Event, InferenceResponse, Parameters, PartEnded, TextDelta


class SignatureParameters(Parameters):
    text: str
    """What to add."""


class Signature:
    """Ends the model's text with a signature, streamed or not."""

    def __init__(self, parameters: SignatureParameters) -> None:
        self._text = parameters.text

    def process_response_event(
        self, state: CycleState, response: InferenceResponse, event: Event
    ) -> list[Event] | None:
        if isinstance(event, PartEnded) and event.kind is TextDelta:
            return [event.delta(self._text), event]
        return None


class PlainQuotes:
    """Replaces typographic apostrophes in the response's bytes."""

    def process_response_chunk(self, state: CycleState, response: InferenceResponse, chunk: str, is_final: bool) -> str:
        # Safe only because a chunk never ends inside a character. Anything longer calls for an event hook.
        return chunk.replace("’", "'")

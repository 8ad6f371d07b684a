from payload_processor import CycleState, InferenceResponse, Reject

MAX_WORDS = 12


class Review:
    """Withholds long replies. It needs the whole text, so its profile buffers."""

    def process_response(self, state: CycleState, response: InferenceResponse) -> None:
        words = sum(len(text.value.split()) for text in response.texts())
        if words > MAX_WORDS:
            raise Reject(403, f"A reply of {words} words needs a review.")
        response.headers["x-words"] = words

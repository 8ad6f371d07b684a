"""How a built-in event hook takes the later deltas of a part as bare text, which spares making events of them."""

from collections.abc import Callable

from payload_processor.api.events import PartKey
from payload_processor.api.response import InferenceResponse
from payload_processor.api.state import CycleState

MAX_FOLLOWED_CHARS = 2048  # a longer text comes as an event, since a follower cannot pause
# Takes a delta's text, and gives what the hook lets through of it. None keeps it, and so does the same text.
Follow = Callable[[str], str | None]


class PartFollower:
    def follow_part(self, state: CycleState, response: InferenceResponse, key: PartKey) -> Follow | None:
        """What `process_response_event` would do with the part's next deltas, until any other event comes.

        With None the next one comes as an event, and the question is asked again.
        """
        raise NotImplementedError


def keep_text(text: str) -> None:
    """Follows a part that is none of the plugin's business."""

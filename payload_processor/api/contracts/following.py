"""What built-in event hooks offer beyond their events, so that they need not be given every text as an event."""

from collections.abc import Callable

from payload_processor.api.content.events import PartKey
from payload_processor.api.messages.response import InferenceResponse
from payload_processor.api.state import CycleState

MAX_FOLLOWED_CHARS = 2048  # a longer text comes as an event, since a follower cannot pause
# Takes a delta's text, and gives what the hook lets through of it. None keeps it, and so does the same text.
Follow = Callable[[str], str | None]


class PartFollower:
    """Takes the later deltas of a part as bare text."""

    def follow_part(self, state: CycleState, response: InferenceResponse, key: PartKey) -> Follow | None:
        """What `process_response_event` would do with the part's next deltas, until any other event comes.

        With None the next one comes as an event, and the question is asked again.
        """
        raise NotImplementedError


class SteadyGuard:
    """Always does the same with the same leftover, and records nothing of one that it leaves unchanged."""

    def basis(self, state: CycleState) -> str | None:
        """Names who asks, and all else of the request that bears on that. None if it is not steady in this one."""
        raise NotImplementedError


def keep_text(text: str) -> None:
    """Follows a part that is none of the plugin's business."""

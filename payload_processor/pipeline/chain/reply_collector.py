"""Assembling `outcome.reply` for plugins that declare `wants_reply`."""

from payload_processor.api.content.events import Event, Failed
from payload_processor.api.content.reply import Reply
from payload_processor.api.limits import Limits
from payload_processor.api.messages.response import InferenceResponse
from payload_processor.api.state import CycleState
from payload_processor.decoding.accumulator import Accumulator
from payload_processor.decoding.errors import StreamError


class ReplyCollector:
    """The last event hook of a chain, so it sees what the others let through."""

    observes_only = True

    def __init__(self, limits: Limits) -> None:
        self._limits = limits

    def process_response_event(self, state: CycleState, response: InferenceResponse, event: Event) -> None:
        if ReplyCollector not in state and response.dialect.generates and not isinstance(event, Failed):
            state[ReplyCollector] = Accumulator(limits=self._limits)
        try:
            if (accumulator := state.get(ReplyCollector)) is not None:
                accumulator.add(event)
        except StreamError:  # it is past a limit, and watching must not break a reply
            state[ReplyCollector] = None


def collected_reply(state: CycleState, status: int | None) -> Reply | None:
    accumulator: Accumulator | None = state.get(ReplyCollector)
    return accumulator.reply() if accumulator is not None and status is not None and status < 300 else None

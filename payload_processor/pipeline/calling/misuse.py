"""What each hook may return."""

from collections.abc import AsyncGenerator, Generator, Mapping
from typing import Any

from payload_processor.api.content.events import Delta, Event
from payload_processor.api.contracts.recall import RecordedReply
from payload_processor.api.state import Profile
from payload_processor.pipeline.chain.plugin import (
    ARRIVAL,
    BODY,
    CHUNK,
    EVENT,
    HEADERS,
    MESSAGE,
    PICK,
    POST,
    PRE,
    RECALL,
    REQUEST,
    Step,
)

EDIT_IN_PLACE = (ARRIVAL, PRE, REQUEST, HEADERS, BODY, MESSAGE, POST)


def result_problem(step: Step, arguments: tuple[Any, ...], result: Any) -> str | None:
    """Why a hook may not return this. Ignoring it would let traffic past a plugin that meant to change it."""
    if step.hook == PICK:
        return pick_problem(arguments[1], result)
    if result is None:
        return None
    if step.hook == EVENT:
        return events_problem(arguments[1], result, observes_only=step.plugin.declares("observes_only"))
    if step.hook == CHUNK:
        return chunk_problem(result)
    if step.hook == RECALL:
        return None if isinstance(result, RecordedReply) else f"{RECALL} must return a RecordedReply or None"
    is_meant_as_edit = step.hook in EDIT_IN_PLACE and isinstance(result, dict | Generator | AsyncGenerator)
    if is_meant_as_edit and result is not arguments[0].content.parsed:
        return f"{step.hook} must edit in place, and return nothing"
    return None


def pick_problem(profiles: Mapping[str, Profile], picked: Any) -> str | None:
    name = picked.name if isinstance(picked, Profile) else picked
    return (
        None if isinstance(name, str) and name in profiles else "pick must return one of the profiles that it is given"
    )


def chunk_problem(result: Any) -> str | None:
    return (
        None if isinstance(result, str) else f"a chunk hook must return a string or None, not {type(result).__name__}"
    )


def events_problem(event: Event, result: Any, *, observes_only: bool) -> str | None:
    if not isinstance(result, list | tuple):
        return f"an event hook must return a list of events or None, not {type(result).__name__}"
    if observes_only and not keeps_event(event, result):
        return "a plugin that declares observes_only must not change events"
    for new in result:
        if not isinstance(new, Event) or (isinstance(new, Delta) and not isinstance(new.text, str)):
            return "an event hook's list must hold events, and a delta's text must be a string"
    return None


def keeps_event(event: Event, result: Any) -> bool:
    return len(result) == 1 and (result[0] is event or (result[0] == event and result[0].frame is event.frame))

"""Naming a field of a body: `model`, `metadata.team`, `messages.0.role` or `messages[-1].role`."""

import re
from typing import Any

from payload_processor import InferenceRequest, dump_json
from payload_processor.internal import peek, skim

MISSING: Any = object()
_INDEX = re.compile(r"\[(-?\d+)\]")


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON spells it."""
    return value if isinstance(value, str) else dump_json(value).decode()


class FieldPath:
    """A backslash before a dot makes the dot part of a key."""

    def __init__(self, path: str, *, empty_keys: bool = False) -> None:
        steps = re.split(r"(?<!\\)\.", _INDEX.sub(r".\1", path))
        self.path = path
        self.steps = [step.replace("\\.", ".") for step in steps]
        if not (empty_keys or all(self.steps)):
            raise ValueError(f'"{path}" is not a field path; write it like model or metadata.team')

    def get(self, body: dict[str, Any]) -> Any:
        """The field's value, or MISSING."""
        value: Any = body
        for step in self.steps:
            value = _child(value, step)
        return value

    def within(self, request: InferenceRequest) -> "FieldPath":
        """The same field where this request's API has it."""
        place = request.dialect.place_of(skim(request), self.path)
        return self if place == self.path else FieldPath(place, empty_keys=True)

    def in_request(self, request: InferenceRequest) -> Any:
        """As `get`, but `model` and `stream` are found also where the request's path says them."""
        if self.path == "model" and not request.dialect.model_field:
            return request.model or MISSING
        if self.path == "stream" and not request.dialect.stream_field:
            return request.stream
        return self.within(request).get(peek(request))

    def set(self, body: dict[str, Any], value: Any) -> None:
        """Makes the objects on the way, in place of whatever else the client put there.

        Does nothing if the path leads through a list element that is not there.
        """
        value_so_far: Any = body
        for step in self.steps:
            if _is_index(step) and not isinstance(value_so_far, dict) and _child(value_so_far, step) is MISSING:
                return
            value_so_far = _child(value_so_far, step)
        holder: Any = body
        for step, following in zip(self.steps, self.steps[1:], strict=False):
            child = _child(holder, step)
            if not isinstance(child, dict) and _child(child, following) is MISSING:
                child = holder[_key(holder, step)] = {}
            holder = child
        holder[_key(holder, self.steps[-1])] = value

    def remove(self, body: dict[str, Any]) -> None:
        holder: Any = body
        for step in self.steps[:-1]:
            holder = _child(holder, step)
        if _child(holder, self.steps[-1]) is not MISSING:
            del holder[_key(holder, self.steps[-1])]


def _is_index(step: str) -> bool:
    return step.removeprefix("-").isdecimal()


def _key(holder: Any, step: str) -> Any:
    return int(step) if isinstance(holder, list) else step


def _child(holder: Any, step: str) -> Any:
    if isinstance(holder, dict):
        return holder.get(step, MISSING)
    if isinstance(holder, list) and _is_index(step) and -len(holder) <= int(step) < len(holder):
        return holder[int(step)]
    return MISSING

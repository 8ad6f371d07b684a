"""A deterministic automaton that is built as the input asks for it, in bounded memory.

A state is a dict from character to state, so `reduce(step, text, state)` runs known transitions at C speed.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

MAX_CACHE_BYTES = 24 << 20
_TRANSITION_BYTES = 48
_STATE_BYTES = 400


class State(dict[str, "State"]):
    """`key` says all there is to know about the state. `mark` is the part of it that scans look for."""

    __slots__ = ("key", "mark", "owner")
    key: Any
    mark: int
    owner: "LazyDfa"

    def __missing__(self, character: str) -> "State":
        owner = self.owner
        owner.spend(_TRANSITION_BYTES)
        following = self[character] = owner.transition(self, character)
        return following


step: Callable[[State, str], State] = dict.__getitem__


class LazyDfa(ABC):
    """Serves all requests. A state that a scan is in stays usable when the cache is emptied."""

    def __init__(self, share_of_cache: float = 1) -> None:
        self._max_bytes = int(MAX_CACHE_BYTES * share_of_cache)
        self._states: dict[Any, State] = {}
        self._permanent: list[State] = []
        self._spent = 0

    @abstractmethod
    def transition(self, state: State, character: str) -> State: ...

    def state(self, key: Any, mark: int = 0, key_bytes: int = 0) -> State:
        state = self._states.get(key)
        if state is None:
            self.spend(_STATE_BYTES + key_bytes)
            state = self._states[key] = State()
            state.key, state.mark, state.owner = key, mark, self
        return state

    def permanent_state(self, key: Any) -> State:
        self._permanent.append(self.state(key))
        return self._permanent[-1]

    def spend(self, size: int) -> None:
        self._spent += size
        if self._spent > self._max_bytes:
            self.forget()

    def forget(self) -> None:
        for state in self._states.values():
            state.clear()
        self._states = {state.key: state for state in self._permanent}
        self._spent = 0

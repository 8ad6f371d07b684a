"""The long leftovers that guards have let through before. A Responses reply repeats its instructions and tools."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from hashlib import sha256

from payload_processor.api.content.events import Delta
from payload_processor.api.contracts.following import SteadyGuard
from payload_processor.pipeline.chain.plugin import Step
from payload_processor.pipeline.exchange.exchange import Exchange

LEAST_CHARS = 2048


class Echoes:
    """Serves one reply."""

    def __init__(self, exchange: Exchange, guards: Sequence[Step]) -> None:
        self._memory = exchange.pipeline.recollection
        self._state = exchange.state
        self._guards = guards

    @cached_property
    def _scope(self) -> bytes | None:
        bases = []
        for step in self._guards:
            guard = step.plugin.instance if step.plugin.is_built_in else None
            # A hook that may be skipped lets a text through by failing, too.
            if step.supervised or not isinstance(guard, SteadyGuard) or (basis := guard.basis(self._state)) is None:
                return None
            bases.append((step.plugin.name, basis))
        return sha256(ascii(bases).encode()).digest()

    def key_of(self, kind: type[Delta], text: str) -> Hashable:
        """None if it cannot be remembered."""
        if len(text) < LEAST_CHARS or self._memory is None or self._scope is None:
            return None
        return self._scope, kind.__name__, sha256(text.encode(errors="surrogatepass")).digest()

    def has_passed(self, key: Hashable) -> bool:
        return bool(self._memory and self._memory.get(key))

    def note_passed(self, key: Hashable) -> None:
        if self._memory:
            self._memory.put(key, True)

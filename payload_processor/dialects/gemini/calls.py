"""Gemini sends a call whole, so its deltas are gathered first."""

from dataclasses import dataclass, field

from payload_processor.api.content.events import PartKey, ToolCallDelta
from payload_processor.decoding.accumulator import StateBudget
from payload_processor.dialects.gemini.shapes import arguments_of
from payload_processor.dialects.gemini.spelling import Json


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    size: int = 0


class GatheredCalls:
    """Serves one reply."""

    def __init__(self, budget: StateBudget) -> None:
        self._budget = budget
        self._calls: dict[PartKey, _Call] = {}

    def __bool__(self) -> bool:
        return bool(self._calls)

    def add(self, delta: ToolCallDelta) -> None:
        size = len(delta.text) + len(delta.id) + len(delta.name)
        self._budget.add(size, delta.key not in self._calls)
        call = self._calls.setdefault(delta.key, _Call())
        call.id, call.name, call.size = call.id or delta.id, call.name + delta.name, call.size + size
        if delta.text:
            call.pieces.append(delta.text)

    def keys(self, choice: int) -> list[PartKey]:
        return [key for key in self._calls if key[2] == choice]

    def choices(self) -> set[int]:
        return {choice for _, _, choice in self._calls}

    def take(self, key: PartKey, *, is_final: bool) -> Json | None:
        """The `functionCall`, if it is whole. One that is not stays, unless `is_final`."""
        call, arguments = self._calls[key], None
        if call.name and (is_final or (call.pieces and call.pieces[-1].rstrip().endswith("}"))):
            arguments = arguments_of("".join(call.pieces))
        if arguments is not None or is_final:
            del self._calls[key]
            self._budget.add(-call.size, -1)
        if arguments is None:
            return None
        return {**({"id": call.id} if call.id else {}), "name": call.name, "args": arguments}

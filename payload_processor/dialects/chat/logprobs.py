"""Log probabilities repeat the text, so they may leave only once that text has left unchanged."""

from collections import defaultdict
from typing import Any
from zlib import crc32

from payload_processor.api.events import Delta, Event, PartKey, TextDelta
from payload_processor.api.jsoncodec import dump_json
from payload_processor.decoding.accumulator import StateBudget
from payload_processor.dialects.chat.shapes import merge_logprobs


class HeldLogprobs:
    """Serves one stream. Those that cannot leave with their own frame wait for the choice's finish.

    They are sent then if hooks only delayed the text, and dropped if they changed it, as in a buffered reply.
    """

    def __init__(self, budget: StateBudget, *, edited_before: bool) -> None:
        self._budget = budget
        self._edited_before = edited_before
        self._held: dict[int, dict[str, Any]] = {}
        self._read: dict[PartKey, int] = defaultdict(int)
        self._kept: dict[PartKey, int] = defaultdict(int)

    def note(self, read: list[Event], kept: list[Event]) -> None:
        for events, sums in ((read, self._read), (kept, self._kept)):
            for event in events:
                if isinstance(event, Delta) and event.text:
                    sums[event.key] = crc32(event.text.encode("utf-8", "surrogatepass"), sums[event.key])

    def may_pass(self, choice: dict[str, Any], read: list[Event]) -> bool:
        """Whether an untouched choice can leave as it is. vLLM's log probabilities run ahead of its text."""
        index, logprobs = choice.get("index") or 0, choice.get("logprobs")
        if index in self._held:
            return not logprobs and not choice.get("finish_reason")
        text = "".join(e.text for e in read if isinstance(e, TextDelta) and e.choice == index and e.part >= 0)
        return not logprobs or _tokens(logprobs) == text

    def hold(self, choice: dict[str, Any]) -> None:
        """Takes them out of an edited choice, and puts back all that were held if this is its finish."""
        index = choice.get("index") or 0
        if logprobs := choice.get("logprobs"):
            if isinstance(logprobs, dict):
                self._budget.add(len(dump_json(logprobs)))
                self._held[index] = merge_logprobs(self._held.get(index), logprobs)
            choice["logprobs"] = None
        if choice.get("finish_reason") and index in self._held:
            held = self._held.pop(index)
            keys = {key for key in (*self._read, *self._kept) if key[2] == index}
            if not self._edited_before and all(self._read[key] == self._kept[key] for key in keys):
                choice["logprobs"] = held


def _tokens(logprobs: Any) -> str | None:
    try:
        entries = [*(logprobs.get("content") or ()), *(logprobs.get("refusal") or ())]
        return "".join(logprobs.get("tokens") or [entry["token"] for entry in entries])
    except (AttributeError, LookupError, TypeError):
        return None

"""Log probabilities and token ids repeat the text, so they may leave only once that text has left unchanged."""

from typing import Any

from payload_processor.api.content.events import Event, TextDelta
from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.decoding.accumulator import StateBudget
from payload_processor.dialects.chat.shapes import merge_logprobs
from payload_processor.dialects.common.held_text import HeldText
from payload_processor.dialects.common.leftovers import chosen_tokens


def has_tokens(choice: dict[str, Any]) -> bool:
    return bool(choice.get("logprobs") or choice.get("token_ids"))


class HeldLogprobs:
    """Serves one stream. Those that cannot leave with their own frame wait for the choice's finish.

    They are sent then if hooks only delayed the text, and dropped if they changed it, as in a buffered reply.
    """

    def __init__(self, budget: StateBudget, text: HeldText) -> None:
        self._budget = budget
        self._text = text
        self._held: dict[int, dict[str, Any]] = {}

    def may_pass(self, choice: dict[str, Any], read: list[Event]) -> bool:
        """Whether an untouched choice can leave as it is. vLLM's log probabilities run ahead of its text."""
        index, logprobs = choice.get("index") or 0, choice.get("logprobs")
        if index in self._held:
            return not has_tokens(choice) and not choice.get("finish_reason")
        text = "".join(e.text for e in read if isinstance(e, TextDelta) and e.choice == index and e.part >= 0)
        return not logprobs or "".join(chosen_tokens(logprobs)) == text

    def hold(self, choice: dict[str, Any]) -> None:
        """Takes them out of an edited choice, and puts back all that were held if this is its finish."""
        index = choice.get("index") or 0
        if has_tokens(choice):
            held = self._held.setdefault(index, {})
            logprobs, ids = choice.get("logprobs"), choice.pop("token_ids", None)
            self._budget.add(len(dump_json([logprobs, ids])))
            if logprobs:
                choice["logprobs"] = None
            if logprobs and isinstance(logprobs, dict):
                held["logprobs"] = merge_logprobs(held.get("logprobs"), logprobs)
            if isinstance(ids, list):
                held.setdefault("token_ids", []).extend(ids)
        if choice.get("finish_reason"):
            choice.update(self.take(index))

    def take(self, index: int) -> dict[str, Any]:
        """The fields that a choice is still owed."""
        held = self._held.pop(index, {})
        return held if self._text.is_choice_whole(index) else {}

    def rest(self) -> dict[int, dict[str, Any]]:
        """The same for every choice that had no finish reason."""
        return {index: fields for index in list(self._held) if (fields := self.take(index))}

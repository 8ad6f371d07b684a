"""What stands in for the values in a reply, and for the placeholders of its request."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from payload_plugins.guards.matching.decoding import Form
from payload_plugins.guards.matching.patterns import Patterns, PatternScan
from payload_plugins.guards.pii.masking import Masker, Scan
from payload_plugins.guards.pii.placeholders import KNOWN, MASKED_IN_REASONING, placeholder_for
from payload_plugins.guards.pii.restoring import Placeholders, PlaceholderScan, ScanWithPlaceholders
from payload_processor import Delta, ReasoningDelta, ToolCallDelta


@dataclass(slots=True, eq=False)
class ReplyMasking:
    """Serves one reply. One pass masks and restores, so what is restored is never masked again."""

    patterns: Patterns | None  # None if it only restores
    skips_reasoning: bool
    key: bytes | None
    originals: Mapping[str, str]
    known: Placeholders | None
    act: Callable[[str, int], None]  # on so many values of a kind

    def open_filter(self, kind: type[Delta]) -> Masker | None:
        values = None if self.patterns is None else PatternScan(self.patterns, self.originals)
        if kind is not ReasoningDelta:
            form: Form = "arguments" if kind is ToolCallDelta else "content"
            return Masker(form, self.with_placeholders(values), self.replace, quotes_numbers=values is not None)
        if values is None or self.skips_reasoning:
            return None
        return Masker("content", values, self._replace_in_reasoning, quotes_numbers=True)

    def with_placeholders(self, values: Scan | None) -> Scan:
        if self.known is None:
            assert values is not None
            return values
        placeholders = PlaceholderScan(self.known)
        return placeholders if values is None else ScanWithPlaceholders(values, placeholders)

    def replace(self, name: str, value: str) -> str:
        if name == KNOWN:
            return self.originals[value]
        self.act(name, 1)
        return placeholder_for(self.key, name, value)

    def _replace_in_reasoning(self, name: str, value: str) -> str:
        """A signature may follow reasoning, so its placeholders stay: it must come back as it was written."""
        if name == KNOWN:
            return value
        self.act(name, 1)
        return f"{MASKED_IN_REASONING}{name}>"

import re
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from payload_plugins.guards.actions import Action, Direction
from payload_plugins.guards.entities import Entity, rules_for
from payload_plugins.guards.masking import Masker
from payload_plugins.guards.pacing import Steps, paced
from payload_plugins.guards.parts import PartFilters
from payload_plugins.guards.patterns import Patterns, PatternScan, Rule
from payload_plugins.guards.placeholders import (
    KNOWN,
    NAME,
    PLACEHOLDER,
    Placeholders,
    PlaceholderScan,
    placeholder_for,
)
from payload_plugins.guards.scope import Directions, Guard, Unreadable
from payload_plugins.guards.syntax import Pattern, check_hold_back, parse
from payload_processor import (
    CycleState,
    Delta,
    Event,
    InferenceRequest,
    InferenceResponse,
    Parameters,
    PluginContext,
    ReasoningDelta,
    Secret,
    Text,
    ToolCallDelta,
)

# Each costs a pass over the reasoning. Further values are still masked wherever their pattern finds them.
MAX_VALUES_SOUGHT = 256
_PLACEHOLDERS = re.compile(f"({PLACEHOLDER})")


def _usable_name(name: str) -> str:
    if not re.fullmatch(NAME, name.replace("-", "_")):
        raise ValueError("a pattern's name starts with a letter, and has at most 32 letters, digits, - and _")
    return name


class RedactPiiParameters(Parameters):
    entities: list[Entity] = Field(default=list(get_args(Entity)))
    """The built-in kinds of value to mask."""
    patterns: dict[Annotated[str, AfterValidator(_usable_name)], Pattern] = Field(default_factory=dict)
    """Further kinds: a name for the placeholder, and a regular expression in Python's syntax."""
    directions: Directions = Field(default=["request"])
    """Where to mask."""
    action: Literal["mask", "block", "log"] = "mask"
    """`block` refuses a request or reply that holds a value. `log` counts and logs the kinds, and changes nothing."""
    restore: bool = False
    """Whether the client gets the request's values back where the reply has their placeholders. Needs `key`."""
    key: Secret | None = None
    """Placeholders are derived from it, one for each value. Without it they name only the kind, as in `<EMAIL>`."""
    reasoning: Literal["mask", "pass"] = "mask"
    """`pass` neither masks nor restores a model's reasoning, so that a provider's signature on it always holds."""
    unreadable: Unreadable = "refuse"
    """What to do with traffic whose text cannot be read, such as token ids or an unknown API."""

    @model_validator(mode="after")
    def _can_be_enforced(self) -> Self:
        if not self.entities and not self.patterns:
            raise ValueError("redact-pii needs entities or patterns")
        if self.restore and self.action == "block":
            raise ValueError("action: block masks nothing, so there is nothing to restore")
        if self.restore and self.key is None:
            raise ValueError("restore needs a key, such as key: {env: PII_KEY}, that all replicas share")
        if self.restore and "request" not in self.directions:
            raise ValueError("restore puts back what was masked in the request, so directions must include request")
        for name, pattern in self.patterns.items() if "response" in self.directions else ():
            check_hold_back(parse(pattern), f"patterns.{name} ({pattern})")
        return self


class RedactPii(Guard):
    """Replaces addresses, phone and card numbers, keys and the like with placeholders, and can put them back.

    This is pattern matching: it finds no names or street addresses, and nothing that is spelled out or encoded.
    """

    def __init__(self, parameters: RedactPiiParameters, context: PluginContext) -> None:
        self._action = parameters.action
        self._restores = parameters.restore and parameters.action == "mask"
        on_refusal: Action = "log" if parameters.action == "log" else "block"
        super().__init__(context, parameters.directions, parameters.unreadable, on_refusal, restores=self._restores)
        # Of two matches of the same text the earlier rule wins, so a custom pattern can rename a built-in kind.
        rules = [Rule(KNOWN, parse(PLACEHOLDER), only_known=True)] if self._restores else []
        rules += [Rule(name.upper().replace("-", "_"), parse(source)) for name, source in parameters.patterns.items()]
        rules += [rule for entity in dict.fromkeys(parameters.entities) for rule in rules_for(entity)]
        self._patterns = Patterns(rules)
        self._key = parameters.key
        self._skips_reasoning = parameters.reasoning == "pass"
        self._masked = context.metrics.counter(
            "payload_processor_redactions_total", "Values that redact-pii masked.", ("entity", "direction")
        )

    def process_request(self, state: CycleState, request: InferenceRequest) -> Awaitable[None] | None:
        self.refuse_unreadable(state, request)
        return paced(self._mask_request(state, request.texts())) if self.reads_requests else None

    def process_response_event(
        self, state: CycleState, response: InferenceResponse, event: Event
    ) -> Awaitable[list[Event] | None] | list[Event] | None:
        filters: PartFilters | None = state.get(self)
        if filters is None:
            if not self.reads_replies:
                return None
            filters = state[self] = self._reply_filters({})
        return filters.process(event)

    def _mask_request(self, state: CycleState, texts: list[Text]) -> Steps[None]:
        mask, originals = self._masking("request"), dict[str, str]()

        def replace(name: str, value: str) -> str:
            if name == KNOWN:
                return value
            placeholder = mask(name, value)
            if self._restores:
                originals[placeholder] = value
            return placeholder

        # Reasoning comes last, when the values that an earlier reply could have had restored are known.
        for text in sorted(texts, key=lambda text: text.kind == "reasoning"):
            source = original = text.value
            if text.kind == "reasoning":
                if self._skips_reasoning:
                    break
                source = yield from _undo_restoring(source, originals)
            scan = PatternScan(self._patterns, originals)
            masker = Masker("arguments" if text.is_json else "content", scan, replace, quotes_numbers=True)
            if (masked := (yield from masker.whole(source))) != original and not self.observes_only:
                text.value = masked
        if originals:
            state[self] = self._reply_filters(originals)

    def _reply_filters(self, originals: dict[str, str]) -> PartFilters:
        known = Placeholders(originals)
        mask = self._masking("response")

        def replace(name: str, value: str) -> str:
            return originals[value] if name == KNOWN else mask(name, value)

        def open_filter(kind: type[Delta]) -> Masker | None:
            if kind is ReasoningDelta and self._skips_reasoning:
                return None
            # One pass masks and restores, so what is restored is never masked again.
            scan = PatternScan(self._patterns, originals) if self.reads_replies else PlaceholderScan(known)
            form: Literal["arguments", "content"] = "arguments" if kind is ToolCallDelta else "content"
            return Masker(form, scan, replace, quotes_numbers=self.reads_replies)

        return PartFilters(open_filter)

    def _masking(self, direction: Direction) -> Callable[[str, str], str]:
        """Serves one request or reply: takes the action on a value of a kind, and gives what stands in for it."""
        key = None if self._key is None else self._key.value.encode("utf-8", "surrogateescape")
        logged: set[str] = set()

        def mask(name: str, value: str) -> str:
            if self._action == "mask":
                self._masked.labels(name.lower(), direction).inc()
            elif self._action == "block":
                raise self.findings.denied(name.lower(), direction)
            elif name not in logged:
                logged.add(name)
                self.findings.record(name.lower(), direction, would_be="masked")
            return placeholder_for(key, name, value)

        return mask


def _undo_restoring(reasoning: str, originals: dict[str, str]) -> Steps[str]:
    """Gives back the text that the provider signed, also where a value now touches a word and fits no pattern."""
    # Longest first, since one value may be part of another.
    for placeholder, value in sorted(islice(originals.items(), MAX_VALUES_SOUGHT), key=lambda item: -len(item[1])):
        if value in reasoning:
            pieces = _PLACEHOLDERS.split(reasoning)
            pieces[::2] = [piece.replace(value, placeholder) for piece in pieces[::2]]
            reasoning = "".join(pieces)
        yield
    return reasoning

from collections.abc import Awaitable
from functools import reduce
from typing import Annotated, NoReturn, Self

from pydantic import AfterValidator, Field, model_validator

from payload_plugins.common.askers import asker_of
from payload_plugins.guards.actions import Action, Direction
from payload_plugins.guards.denied_texts import DeniedTexts
from payload_plugins.guards.matching.decoding import Decoder, Form
from payload_plugins.guards.matching.lazy_dfa import State, step
from payload_plugins.guards.matching.pacing import Steps, at_once, paced
from payload_plugins.guards.matching.patterns import Patterns, PatternScan, Rule
from payload_plugins.guards.matching.phrase_sieve import PhraseSieve
from payload_plugins.guards.matching.phrases import Phrases, fold
from payload_plugins.guards.matching.sieve import LEAST_SIEVED_CHARS
from payload_plugins.guards.matching.syntax import MAX_HELD_CHARS, Pattern, check_hold_back, parse, without_optional_end
from payload_plugins.guards.parts import PartFilters
from payload_plugins.guards.scope import Directions, Guard, TrafficParameters, Unreadable
from payload_plugins.guards.turns import Turns
from payload_processor import (
    CycleState,
    Delta,
    Event,
    InferenceRequest,
    InferenceResponse,
    McpMessage,
    PluginContext,
    Text,
    ToolCallDelta,
)
from payload_processor.internal import Follow, PartFollower, PartKey, SteadyGuard


def _usable_phrase(phrase: str) -> str:
    if not fold(phrase).strip():
        raise ValueError("a phrase needs at least one visible character")
    if len(phrase) > MAX_HELD_CHARS:
        raise ValueError(f"a phrase may have at most {MAX_HELD_CHARS} characters")
    return phrase.strip("\r\n")  # YAML's block scalars end with a line break that nobody means


class DenyContentParameters(TrafficParameters):
    phrases: list[Annotated[str, AfterValidator(_usable_phrase)]] = Field(default_factory=list)
    """Text to deny, also inside a word. Case, Unicode compatibility forms and the kind of space, quote or dash
    do not matter."""
    patterns: list[Pattern] = Field(default_factory=list)
    """Regular expressions to deny, in Python's syntax. Start one with `(?i)` to ignore case."""
    directions: Directions = Field(default=["request", "response"])
    """What to check."""
    action: Action = "block"
    """`log` counts and logs what would have been blocked, and changes nothing."""
    unreadable: Unreadable = "refuse"
    """What to do with traffic whose text cannot be read, such as token ids or an unknown API."""

    @model_validator(mode="after")
    def _can_be_enforced(self) -> Self:
        if not self.phrases and not self.patterns:
            raise ValueError("deny-content needs phrases or patterns")
        for index, pattern in enumerate(self.patterns if "response" in self.directions else ()):
            check_hold_back(without_optional_end(parse(pattern)), f"patterns[{index}] ({pattern})")
        return self


class DenyContent(Guard, PartFollower, SteadyGuard):
    """Refuses requests and replies that contain a phrase or match a pattern.

    A stream flows on, except for the characters that could still become a match. None of a match reaches the
    client: an error event ends the stream instead.
    """

    def __init__(self, parameters: DenyContentParameters, context: PluginContext) -> None:
        super().__init__(context, parameters, parameters.directions, parameters.unreadable, parameters.action)
        rules = [
            Rule(f"patterns[{index}]", without_optional_end(parse(pattern)))
            for index, pattern in enumerate(parameters.patterns)
        ]
        self.phrases = Phrases(parameters.phrases) if parameters.phrases else None
        self.sieve = PhraseSieve(parameters.phrases) if parameters.phrases else None
        self.patterns = Patterns(rules, across_strings=True) if rules else None
        self._denied = DeniedTexts(context, self.phrases, self.sieve, self.patterns)
        self.refuses_requests = self.reads_requests and parameters.action == "block"

    def process_request(self, state: CycleState, request: InferenceRequest) -> Awaitable[None] | None:
        if not self.covers(request):
            return None
        self.refuse_unreadable(state, request)
        return paced(self._check(Turns.of(state, self._denied.memory), "request")) if self.reads_requests else None

    def process_mcp_message(self, state: CycleState, message: McpMessage) -> Awaitable[None] | None:
        return paced(self._check_message(message)) if self.covers(message) else None

    def process_response_event(
        self, state: CycleState, response: InferenceResponse, event: Event
    ) -> Awaitable[list[Event] | None] | list[Event] | None:
        filters: PartFilters | None = state.get(self)
        if filters is None:
            filters = state[self] = PartFilters(self._open_filter)
        if type(event) is ToolCallDelta and event.name and (rule := at_once(self._denied.in_text(event.name, "plain"))):
            self.deny(rule, "response")
        return filters.process(event)

    def follow_part(self, state: CycleState, response: InferenceResponse, key: PartKey) -> Follow | None:
        filters: PartFilters | None = state.get(self)
        return self._acting_on(state, filters.follow(key)) if filters else None

    def basis(self, state: CycleState) -> str | None:
        return None if self.observes_only else ascii((asker_of(state), state.user))

    async def objection_to(self, text: Text) -> str | None:
        found = paced(self._denied.in_turns(Turns.single([text])))
        return (found if isinstance(found, str) else await found) or None

    def deny(self, rule: str, direction: Direction) -> NoReturn:
        raise self.findings.denied(rule, direction)

    def _open_filter(self, kind: type[Delta]) -> "_PartCheck | _ContentCheck":
        return _PartCheck(self, "arguments") if kind is ToolCallDelta else _ContentCheck(self)

    def _check(self, turns: Turns, direction: Direction) -> Steps[None]:
        if rule := (yield from self._denied.in_turns(turns)):
            self.deny(rule, direction)

    def _check_message(self, message: McpMessage) -> Steps[None]:
        """A denied definition is left out of its list, so that it does not cost an agent the server's other tools."""
        texts = message.texts()
        if not (yield from self._denied.in_turns(Turns.single(texts))):
            return
        lists = {id(value) for value in message.result.values()}
        for text in reversed(texts) if not self.observes_only else ():
            is_listed = text.kind == "definition" and id(text.holder) in lists
            if is_listed and (found := (yield from self._denied.in_turns(Turns.single([text])))):
                self.findings.record(found, "response")
                del text.holder[text.key]
        yield from self._check(Turns.single(message.texts()), "response")


class _PartCheck:
    """Serves one part of a reply."""

    __slots__ = ("_guard", "_reached", "_released", "_scan", "decoder", "held")

    def __init__(self, guard: DenyContent, form: Form) -> None:
        self._guard = guard
        self.decoder = Decoder(form)
        self._reached = None if guard.phrases is None else guard.phrases.start
        self._scan = None if guard.patterns is None else PatternScan(guard.patterns)
        self.held = ""
        self._released = 0

    def feed(self, piece: str, final: bool = False) -> str:
        decoder, scan, held = self.decoder, self._scan, 0
        text = decoder.read(piece, final)
        if self._reached is not None:
            is_long = len(text) > LEAST_SIEVED_CHARS
            reached = self._reached = self._after(text, self._reached) if is_long else reduce(step, text, self._reached)
            phrases = self._guard.phrases
            if mark := phrases.mark_at_end(reached) if final and phrases else reached.mark:
                self._guard.deny(f"phrases[{mark - 1}]", "response")
            held = len(reached.key)
        if scan is not None:
            if (final or not scan.skim(text)) and (matches := at_once(scan.feed(text, final))):
                self._guard.deny(matches[0].name, "response")
            held = max(held, scan.held)
        if not (held or self.held or final) and text == piece:  # as for most tokens
            self._released += len(piece)
            return piece
        source = self.held + piece
        if final:
            return source
        count = decoder.source_offset(decoder.length - held) - self._released
        self._released += count
        self.held = source[count:]
        return source[:count]

    def _after(self, text: str, reached: State) -> State:
        """Only the end of a text that holds no phrase has a bearing on what follows."""
        phrases, sieve = self._guard.phrases, self._guard.sieve
        assert phrases is not None and sieve is not None
        if len(text) > phrases.reach and not (reached.mark or at_once(sieve.may_hold(reached.key + text))):
            text, reached = text[-phrases.reach :], phrases.start
        return reduce(step, text, reached)


class _ContentCheck:
    """Text is checked as it is written. If it is JSON, as structured output is, then also as it will be parsed."""

    __slots__ = ("_parsed", "_written")

    def __init__(self, guard: DenyContent) -> None:
        self._written = _PartCheck(guard, "plain")
        self._parsed: _PartCheck | None = _PartCheck(guard, "content")

    @property
    def held(self) -> str:
        return max(self._written.held, self._parsed.held if self._parsed else "", key=len)

    def feed(self, piece: str, final: bool = False) -> str:
        written, parsed = self._written, self._parsed
        if parsed is None:
            return written.feed(piece, final)
        source = self.held + piece
        written.feed(piece, final)
        parsed.feed(piece, final)
        if not (parsed.decoder.undecided or parsed.decoder.is_json):
            self._parsed = None  # both have read the same, so both hold the same
        return source if final else source[: len(source) - max(len(written.held), len(parsed.held))]

import re
import secrets
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Annotated, Literal, Self, cast, get_args

from pydantic import AfterValidator, Field, model_validator

from payload_plugins.common.askers import asker_of
from payload_plugins.common.marks import has_mark
from payload_plugins.guards.actions import Action, Direction
from payload_plugins.guards.matching.pacing import Steps, paced
from payload_plugins.guards.matching.patterns import Match, Patterns, PatternScan, Rule
from payload_plugins.guards.matching.syntax import Pattern, check_hold_back, parse
from payload_plugins.guards.matching.whole_scan import Tries, WholeScan
from payload_plugins.guards.parts import PartFilters
from payload_plugins.guards.pii.detecting import Detecting
from payload_plugins.guards.pii.earlier_values import EarlierValues, WithEarlier, continues_history, leaves_history
from payload_plugins.guards.pii.entities import Entity, rules_for
from payload_plugins.guards.pii.mcp_results import count_numbers, loosen_output_schemas, rewrite_texts
from payload_plugins.guards.pii.names import NameEntity, Names
from payload_plugins.guards.pii.placeholders import KNOWN, MASKED_IN_REASONING, NAME, PLACEHOLDER
from payload_plugins.guards.pii.reply_masking import ReplyMasking
from payload_plugins.guards.pii.request_masking import RequestMasking, Rules
from payload_plugins.guards.pii.restoring import AnyPlaceholder, Placeholders
from payload_plugins.guards.pii.split_values import SplitValues
from payload_plugins.guards.scope import Directions, Guard, TrafficParameters, Unreadable
from payload_plugins.guards.turns import Turns
from payload_plugins.local_models.loading import ModelSource
from payload_processor import (
    CycleState,
    Event,
    InferenceRequest,
    InferenceResponse,
    McpMessage,
    PluginContext,
    Secret,
    Started,
    Text,
)
from payload_processor.internal import (
    Follow,
    PartFollower,
    PartKey,
    Signatures,
    SteadyGuard,
    guarded_texts,
    keep_text,
    recollection_of,
)


def _usable_name(name: str) -> str:
    if not re.fullmatch(NAME, name.replace("-", "_")):
        raise ValueError("a pattern's name starts with a letter, and has at most 32 letters, digits, - and _")
    return name


class RedactPiiParameters(TrafficParameters):
    mcp_servers: list[str] = Field(default_factory=list)
    """The MCP servers that must not see the values, or whose results are masked, as globs."""
    entities: list[Literal[Entity, NameEntity]] = Field(default=list(get_args(Entity)))
    """The built-in kinds of value to mask. A model finds `person`, `location` and `organization`, in requests only."""
    model: ModelSource = "dslim/bert-base-NER"
    """The model that finds those three: its name on Hugging Face, or its folder. Needs the extra `models`."""
    detector: str | None = None
    """The name of a plugin of your own that finds those three, in place of the model."""
    patterns: dict[Annotated[str, AfterValidator(_usable_name)], Pattern] = Field(default_factory=dict)
    """Further kinds: a name for the placeholder, and a regular expression in Python's syntax."""
    directions: Directions = Field(default=["request"])
    """Where to mask."""
    action: Literal["mask", "block", "log"] = "mask"
    """`block` refuses a request or reply that holds a value. `log` counts and logs the kinds, and changes nothing."""
    restore: bool = True
    """Whether the client gets the request's values back where the reply has their placeholders."""
    key: Secret | None = None
    """Placeholders are derived from it, or else from the gateway's secret. With neither this nor `restore`, they name
    only the kind, as in `<EMAIL>`."""
    redis: Secret | None = None
    """The URL of a Redis through which replicas share the encrypted values of stored turns. By default the ledger's."""
    reasoning: Literal["mask", "pass"] = "mask"
    """`pass` leaves a model's reasoning unread, in requests and replies."""
    unreadable: Unreadable = "refuse"
    """What to do with traffic whose text cannot be read, such as token ids or an unknown API."""

    @property
    def names(self) -> list[str]:
        return [entity for entity in self.entities if entity in get_args(NameEntity)]

    @model_validator(mode="after")
    def _names_can_be_found(self) -> Self:
        if self.names and "response" in self.directions:
            raise ValueError(
                f"{self.names[0]} cannot be masked in replies: a model finds a name by the sentence around it, which a "
                "stream would have to hold back. Use directions: [request], and a second redact-pii for replies"
            )
        finders = sorted({"model", "detector"} & self.model_fields_set)
        if finders and not self.names:
            raise ValueError(f"{finders[0]} is used only if entities has person, location or organization")
        if len(finders) > 1:
            raise ValueError("give either model or detector")
        return self

    @model_validator(mode="after")
    def _can_be_enforced(self) -> Self:
        if not self.entities and not self.patterns:
            raise ValueError("redact-pii needs entities or patterns")
        is_asked_for = self.restore and "restore" in self.model_fields_set
        if is_asked_for and self.action == "block":
            raise ValueError("action: block masks nothing, so there is nothing to restore")
        if is_asked_for and "request" not in self.directions:
            raise ValueError("restore puts back what was masked in the request, so directions must include request")
        for name, pattern in self.patterns.items() if "response" in self.directions else ():
            check_hold_back(parse(pattern), f"patterns.{name} ({pattern})")
        return self


class RedactPii(Guard, PartFollower, SteadyGuard):
    """Replaces addresses, phone and card numbers, keys and the like with placeholders, and puts them back.

    Patterns find these, so nothing that is spelled out or encoded is found. Names need a model, and are masked only
    if `entities` lists them.
    """

    max_threads = 1  # for the model, so that requests take turns window by window

    def __init__(self, parameters: RedactPiiParameters, context: PluginContext) -> None:
        self._action = parameters.action
        self._restores = parameters.restore and parameters.action == "mask" and "request" in parameters.directions
        on_refusal: Action = "log" if parameters.action == "log" else "block"
        super().__init__(
            context, parameters, parameters.directions, parameters.unreadable, on_refusal, restores=self._restores
        )
        # Of two matches of the same text the earlier rule wins, so a custom pattern can rename a built-in kind.
        rules = [Rule(KNOWN, parse(PLACEHOLDER), only_known=True)] if self._restores else []
        rules += [Rule(name.upper().replace("-", "_"), parse(source)) for name, source in parameters.patterns.items()]
        patterned = [entity for entity in dict.fromkeys(parameters.entities) if entity not in parameters.names]
        rules += [rule for entity in patterned for rule in rules_for(cast(Entity, entity))]
        self._patterns = Patterns(rules)
        self._kinds = frozenset([*(rule.name for rule in rules), *map(str.upper, parameters.names)]) - {KNOWN}
        self._earlier = EarlierValues(context, self._key_bytes)
        self._tries = Tries(self._patterns)
        self._parameters = parameters
        self._detecting: Detecting | None = None
        self._key = parameters.key
        self._own_key = context.derive_key("redact-pii") if self._restores and self._key is None else None
        self._skips_reasoning = parameters.reasoning == "pass"
        memory, edits = recollection_of(context), self._action == "mask"
        self._rules = Rules(context.name, self._tries, memory, edits, self._restores, self._skips_reasoning)
        self._masks_replies = self.reads_replies and self._action == "mask"
        self._changes_reasoning = self._masks_replies and not self._skips_reasoning
        if self._changes_reasoning:
            self.unused_hooks.discard("process_request")
        self.refuses_requests = self.reads_requests and self._action == "block"
        self._masked = context.metrics.counter(
            "payload_processor_redactions_total", "Values that redact-pii masked.", ("entity", "direction")
        )

    def link(self) -> None:
        super().link()
        if self._restores:
            self._earlier.table.share_through(self._parameters.redis)
        if self._parameters.detector is not None:
            self._detecting = Detecting.by_plugin(self._context, self._parameters.detector, self._parameters.names)

    async def start(self) -> None:
        if self._parameters.names and self._detecting is None:
            self._detecting = await Detecting.by_model(self._context, self._parameters.model, self._parameters.names)

    async def close(self) -> None:
        await self._earlier.table.close()

    def process_request(self, state: CycleState, request: InferenceRequest) -> Awaitable[None] | None:
        if not self.covers(request):
            return None
        self.refuse_unreadable(state, request)
        if not self.reads_requests:
            self._unsign_masked_reasoning(request)
            return None
        turns = Turns.of(state, self._rules.memory)
        return self._mask_with_names(state, turns) if self._detecting else self._mask_request(state, turns, {})

    def process_response_event(
        self, state: CycleState, response: InferenceResponse, event: Event
    ) -> Awaitable[list[Event] | None] | list[Event] | None:
        filters: PartFilters | None = state.get(self)
        if filters is None:
            if not self.reads_replies:
                return None
            filters = state[self] = self._reply_filters({})
        if type(event) is Started and self._masks_replies and not state.request.stream:
            split = SplitValues(response, self._context.limits, partial(PatternScan, self._patterns))
            filters.in_place_of = split.in_place_of
        return filters.process(event)

    def follow_part(self, state: CycleState, response: InferenceResponse, key: PartKey) -> Follow | None:
        filters: PartFilters | None = state.get(self)
        if filters is None:
            return None if self.reads_replies else keep_text
        return self._acting_on(state, filters.follow(key))

    def basis(self, state: CycleState) -> str | None:
        restored = state.get((self, "placeholders"), ())
        return None if self.observes_only or restored is None else ascii((asker_of(state), state.user, *restored))

    def process_mcp_message(self, state: CycleState, message: McpMessage) -> Awaitable[None] | None:
        originals = state.get(self, {})
        is_needed = self.covers(message) and (self.reads_replies or originals)
        return paced(self._mask_message(message, originals)) if is_needed else None

    def _mask_message(self, message: McpMessage, originals: dict[str, str]) -> Steps[None]:
        masking, edits = self._reply_masking(originals), self._action == "mask"
        numbers = count_numbers(message.result.get("structuredContent"))
        if edits and self.reads_replies:
            loosen_output_schemas(message.result)
        yield from rewrite_texts(
            message,
            lambda: masking.with_placeholders(WholeScan(self._tries, originals) if self.reads_replies else None),
            masking.replace,
            masks=self.reads_replies,
            edits=edits,
        )
        if count_numbers(message.result.get("structuredContent")) < numbers:
            raise self.findings.denied("number", "response")

    async def _mask_with_names(self, state: CycleState, turns: Turns) -> None:
        if (rest := self._mask_request(state, turns, await self._names_in(turns, asker_of(state)))) is not None:
            await rest

    async def _names_in(self, turns: Turns, asker: str) -> dict[Text, list[Match]]:
        if self._detecting is None:
            return {}
        texts = [text for turn in range(len(turns.keys)) for text, _ in turns.read(turn)]
        wanted = [text for text in texts if text.kind != "reasoning" or not self._skips_reasoning]
        return await Names(self._detecting, asker).find(wanted)

    def _mask_request(self, state: CycleState, turns: Turns, names: dict[Text, list[Match]]) -> Awaitable[None] | None:
        masking = RequestMasking(self._rules, self._key_bytes(), state.request, self._acting("request"))
        rest, originals = paced(masking.run(turns, names)), masking.originals
        may_be_stored = self._restores and "previous_response_id" in state.request.dialect.known_fields
        if rest is not None or (may_be_stored and (originals or continues_history(state.request))):
            return self._prepare_later(state, rest, originals, may_be_stored=may_be_stored)
        self._prepare_restoring(state, originals)
        return None

    async def _prepare_later(
        self, state: CycleState, rest: Awaitable[None] | None, originals: dict[str, str], *, may_be_stored: bool
    ) -> None:
        if rest is not None:
            await rest
        request, asker = state.request, ascii((asker_of(state), state.user))
        continues = may_be_stored and continues_history(request)
        if continues and (catching_up := self._earlier.catch_up(asker)) is not None:
            await catching_up
        if may_be_stored and originals and leaves_history(request):
            await self._earlier.keep(asker, originals)
        if continues:
            state[self, "placeholders"] = None  # any may be meant
            state[self] = self._reply_filters(WithEarlier(originals, partial(self._earlier.find, asker), request.raw))
        else:
            self._prepare_restoring(state, originals)

    def _prepare_restoring(self, state: CycleState, originals: dict[str, str]) -> None:
        if originals:
            state[self, "placeholders"] = originals
            state[self] = originals if state.request.mcp else self._reply_filters(originals)

    def _unsign_masked_reasoning(self, request: InferenceRequest) -> None:
        if self._changes_reasoning and has_mark(request.raw, MASKED_IN_REASONING[1:].encode()):
            signatures = Signatures(request.body)
            for text in request.texts():
                if text.kind == "reasoning" and MASKED_IN_REASONING in text.value and signatures.cover(text):
                    signatures.remove(text)

    async def mask_side_call(self, request: InferenceRequest) -> None:
        if self.reads_requests and self.guards_models and self._action == "mask":
            await self._mask_quietly(request, guarded_texts(request), lambda name, count: None)

    async def objection_to(self, text: Text) -> str | None:
        found: list[str] = []
        await self._mask_quietly(None, [text], lambda name, count: found.append(name.lower()))
        return found[0] if found and self.refuses_requests else None

    async def _mask_quietly(
        self, request: InferenceRequest | None, texts: list[Text], act: Callable[[str, int], None]
    ) -> None:
        turns = Turns.single(texts)
        # As nobody, so that its speed shows nothing of what any client has sent.
        names = await self._names_in(turns, secrets.token_hex())
        if (rest := paced(RequestMasking(self._rules, self._key_bytes(), request, act).run(turns, names))) is not None:
            await rest

    def _known(self, originals: Mapping[str, str]) -> Placeholders | None:
        if isinstance(originals, WithEarlier):
            return AnyPlaceholder(self._kinds, originals.is_meant)
        return Placeholders(originals) if originals else None

    def _reply_masking(self, originals: Mapping[str, str]) -> ReplyMasking:
        patterns, known = self._patterns if self.reads_replies else None, self._known(originals)
        act = self._acting("response")
        return ReplyMasking(patterns, self._skips_reasoning, self._key_bytes(), originals, known, act)

    def _reply_filters(self, originals: Mapping[str, str]) -> PartFilters:
        return PartFilters(self._reply_masking(originals).open_filter, joins_parts=self.reads_replies)

    def _key_bytes(self) -> bytes | None:
        return self._own_key if self._key is None else self._key.value.encode("utf-8", "surrogateescape")

    def _acting(self, direction: Direction) -> Callable[[str, int], None]:
        """Serves one request or reply: takes the action on so many values of a kind."""
        return partial(self._act, direction, [])

    def _act(self, direction: Direction, logged: list[str], name: str, count: int) -> None:
        if self._action == "mask":
            self._masked.labels(name.lower(), direction).inc(count)
        elif self._action == "block":
            raise self.findings.denied(name.lower(), direction)
        elif name not in logged:
            logged.append(name)
            self.findings.record(name.lower(), direction, would_be="masked")

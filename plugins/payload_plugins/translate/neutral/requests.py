"""The kinds of request, and their settings.

A field that the client left out, or set to a value that changes nothing, is None or empty. Any other field
counts as dropped until the provider takes it, so a provider cannot lose one by forgetting it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from itertools import compress, repeat
from operator import attrgetter, is_not
from typing import Any, Literal

from payload_plugins.translate.endpoints import Api
from payload_plugins.translate.models.rules import ModelRules
from payload_plugins.translate.neutral.conversation import (
    Cacheable,
    Json,
    MediaPart,
    Message,
    Part,
    ReasoningPart,
    TextPart,
    Tool,
    ToolCallPart,
    ToolResultPart,
    merged_turns,
)
from payload_plugins.translate.neutral.demands import Demands
from payload_processor import Reject

PLACES_MATTER = "places"  # in `reach`: something is named by its place in the whole conversation
_WITHOUT_DETAILS = frozenset({TextPart, ToolCallPart})
_NO_RULES = ModelRules()
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 32768, "max": 32768}


@dataclass(slots=True)
class ToolChoice:
    mode: Literal["auto", "none", "required", "tool"]
    name: str = ""  # for "tool"


@dataclass(slots=True)
class JsonOutput:
    """Without a schema, any JSON object."""

    schema: Json | None = None
    name: str = "response"
    description: str = ""
    strict: bool | None = None
    any_value: bool = False  # without a schema, an array will do too


@dataclass(slots=True)
class Reasoning:
    """Clients give an effort, a budget or neither. `level` and `budget` work out one from the other."""

    enabled: bool = True
    effort: str | None = None
    budget_tokens: int | None = None
    adaptive: bool = False  # the model decides how much to think
    between_tools: bool = False  # Claude's form of not thinking before it answers
    effort_only: bool = False  # a Messages client has set the effort, which does not switch Claude's thinking on
    is_implied: bool = False  # a Gemini client asks to see thoughts, and leaves it to the model to have some

    @property
    def level(self) -> str:
        if not self.enabled:
            return "none"
        if self.effort or self.budget_tokens is None:
            return self.effort or "medium"
        return next((level for level in ("low", "medium") if self.budget_tokens <= _BUDGETS[level]), "high")

    @property
    def budget(self) -> int:
        return (self.budget_tokens or _BUDGETS.get(self.level, _BUDGETS["medium"])) if self.enabled else 0


def _always_handled(**options: Any) -> Any:
    """A field that every provider handles, so that it need not be taken."""
    return field(metadata={"required": True}, **options)


def _asks_for_something(name: str, value: Any) -> bool:
    """An empty object may switch a feature on, as web_search_options does."""
    return bool(value or value == {}) and (name, value) != ("n", 1)


@cache
def _optional_fields(kind: Any) -> tuple[tuple[str, ...], Callable[[Any], tuple[Any, ...]]]:
    """Their names, and what gives their values."""
    names = tuple(entry.name for entry in fields(kind) if not entry.metadata)
    return names, attrgetter(*names, "api")  # with one name alone it would give no tuple


def _given_fields(request: "Request", kind: Any) -> Iterable[str]:
    """The optional fields of `kind` that are not None."""
    names, values_of = _optional_fields(kind)
    return compress(names, map(is_not, values_of(request), repeat(None)))


@dataclass(slots=True, kw_only=True)
class Request:
    """Serves one request. Its dicts and lists may be the client's own: copy one before changing it."""

    api: Api = _always_handled(default=Api.CHAT)  # the client's; providers go by the other fields
    model: str = _always_handled(default="")  # the name to send upstream
    stream: bool = _always_handled(default=False)
    extra: Json = _always_handled(default_factory=dict)  # top-level fields with no neutral form; pop one to take it
    spellings: dict[str, str] = _always_handled(default_factory=dict)  # the client's name for a field, if it differs
    user: str | None = None
    demands: Demands | None = _always_handled(default=None, init=False)
    _taken: set[str] = _always_handled(default_factory=set, init=False)
    step: object = _always_handled(default=None, init=False)  # of the fitting, while one is at work
    _dropped: dict[tuple[str, object], None] = _always_handled(default_factory=dict, init=False)
    _provided: list[str] = _always_handled(default_factory=list, init=False)

    def take(self, name: str) -> Any:
        """A field's value. The provider now answers for it."""
        self._taken.add(name)
        return getattr(self, name)

    def take_all(self, *names: str) -> None:
        """Takes fields whose values the provider finds in the messages and tools as it writes them."""
        self._taken.update(names)

    def take_as(self, *same: str, **renamed: str) -> Json:
        """Takes fields, and returns those that are set under the provider's names: `take_as("seed", top_p="p")`."""
        names, taken = (*same, *renamed), {}
        self._taken.update(names)
        for name in names:
            if (value := getattr(self, name)) is not None and value != []:
                taken[renamed.get(name, name)] = value
        return taken

    def take_extra_for(self, api: Api) -> Json:
        """Takes the fields with no neutral form, if they were written for a body in that API."""
        taken, self.extra = (self.extra, {}) if api is self.api else ({}, self.extra)
        return taken

    def drop(self, name: str) -> None:
        """Reports a field that was taken but cannot be used after all, or any other by the client's name."""
        self._dropped[name, self.step] = None

    def drops(self) -> list[tuple[str, object]]:
        """With the step that made each, which decides its place in the report."""
        return list(self._dropped)

    def provide(self, name: str) -> Demands:
        """Reports a field that the backend does not get. The caller notes in the result what makes up for it."""
        self._provided.append(name)
        self.demands = self.demands or Demands()
        return self.demands

    def lost(self) -> list[str]:
        """What the backend will not get, by the neutral name where there is one."""
        left = [name for name in self._given() if name not in self._taken and getattr(self, name) != []]
        return (
            [*left, *[name for name, _ in self._dropped], *self._provided] if self._dropped or self._provided else left
        )

    def dropped(self, lost: list[str] | None = None) -> list[str]:
        """The same in the client's words, with the unknown fields. `lost` spares working that out again."""
        lost = self.lost() if lost is None else lost
        return list(dict.fromkeys([*map(self._spelled, lost), *self.extra])) if lost or self.extra else []

    def refuse_lost_meaning(self, lost: list[str], rules: ModelRules) -> None:
        """Raises if the answer would not be the one that was asked for."""
        if not (lost or self.extra):
            return
        named = {name: self._spelled(name) for name in lost if name not in self._provided}
        named |= {name: name for name, value in self.extra.items() if _asks_for_something(name, value)}
        for name, spelled in named.items():
            if name in rules.meaning and name not in rules.hints and spelled not in rules.hints:
                message = f"The backend for this model cannot take {spelled}. {rules.meaning[name]}"
                raise Reject(400, message, code="unsupported_parameter")

    def _spelled(self, name: str) -> str:
        if name.startswith("output."):
            return self._spelled("output") + name.removeprefix("output")
        if name == "effort" and name not in self.spellings:
            name = "reasoning"
        return self.spellings.get(name) or _DETAILS.get(name, name)

    def _given(self) -> Iterable[str]:
        return _given_fields(self, type(self))


@dataclass(slots=True, kw_only=True)
class GenerationRequest(Request):
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    stop: list[str] = field(default_factory=list)
    seed: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    logit_bias: Json | None = None
    n: int | None = None  # above 1
    logprobs: int | None = None  # how many alternatives for each token; 0 for the chosen token alone
    asked_stops: list[str] = _always_handled(default_factory=list, init=False)  # `stop`, before it was fitted


# Details inside messages and tools. Each is a property of ChatRequest, and is taken like a field.
_DETAILS = {
    "cache_markers": "cache_control",
    "message_names": "messages.name",
    "image_detail": "messages.image_url.detail",
    "past_reasoning": "messages.thinking",
    "tool_errors": "messages.is_error",
    "strict_tools": "tools.strict",
    "cited_documents": "messages.content.citations",
}


@dataclass(slots=True, kw_only=True)
class ChatRequest(GenerationRequest):
    messages: list[Message] = _always_handled(default_factory=list)  # in the client's order, system messages included
    tools: list[Tool] = field(default_factory=list)
    tool_choice: ToolChoice | None = None
    parallel_tool_calls: Literal[False] | None = None
    output: JsonOutput | None = None
    reasoning: Reasoning | None = None
    # The client's reply has a place for the stop sequence that matched.
    wants_matched_stop: bool = _always_handled(default=False, init=False)
    # The API in which it was sent, where a provider has two.
    sent_as: Api | None = _always_handled(default=None, init=False)
    # The client switches reasoning off as a matter of course, also for models that cannot reason and would refuse that.
    disables_reasoning_routinely: bool = _always_handled(default=False, init=False)
    # What was left out although a reply depends on it. The request's tokens can still be counted.
    lacks: str = _always_handled(default="", init=False)
    # What the model accepts. The request has been fitted to these rules by the time that a provider sees it.
    rules: ModelRules = _always_handled(default_factory=lambda: _NO_RULES, init=False)
    client_names: dict[str, str] = _always_handled(default_factory=dict, init=False)  # of tools that were renamed
    # This is only an outline of a body that goes on in the client's own API.
    passes_through: bool = _always_handled(default=False, init=False)
    # The state of each reader or step in which earlier turns bear on later ones, as it is after the last: see `recall`.
    reach: list[Any] = _always_handled(default_factory=list, init=False)
    had_reasoning: bool = _always_handled(default=False, init=False)  # or a call's signature, before fitting
    given_ids: list[str] = _always_handled(default_factory=list, init=False)  # of calls and results, before fitting
    given_calls: Sequence[ToolCallPart] = _always_handled(default=(), init=False)  # fitting moves them, and adds none

    def __post_init__(self) -> None:
        if self.messages:
            self.name_results()

    def name_results(self) -> None:
        """Gives each result the name of its call."""
        names: dict[str, str] = {}
        ids = self.given_ids = []
        calls = self.given_calls = []
        for message in self.messages:
            for part in message.parts:
                if type(part) is ToolCallPart:
                    names[part.id] = part.name
                    ids.append(part.id)
                    calls.append(part)
                elif type(part) is ToolResultPart:
                    part.name = names.get(part.call_id, part.name)
                    ids.append(part.call_id)

    def tidied(self, name: str) -> None:
        """Notes a change that loses nothing. Translation makes many, so only a body that passes through reports it."""
        if self.passes_through:
            self.drop(name)

    @property
    def forces_a_call(self) -> bool:
        return self.tool_choice is not None and self.tool_choice.mode in ("required", "tool")

    def system(self) -> list[TextPart]:
        """The texts of all system messages, wherever they stand."""
        parts = (part for message in self.messages if message.role == "system" for part in message.parts)
        return [part for part in parts if isinstance(part, TextPart) and part.text]

    def turns(self) -> list[Message]:
        """The other messages, with roles that alternate."""
        return merged_turns(message for message in self.messages if message.role != "system")

    def system_and_turns(self) -> tuple[list[Part], list[Message]]:
        """The system prompt and the turns. A later system message stays a turn, where fitting has left one."""
        turns = merged_turns(self.messages)
        return (turns[0].parts, turns[1:]) if turns and turns[0].role == "system" else ([], turns)

    @property
    def cache_markers(self) -> list[Cacheable]:
        return [item for item in (*self.tools, *self.all_parts()) if item.cache]

    @property
    def message_names(self) -> list[str]:
        return [message.name for message in self.messages if message.name]

    @property
    def image_detail(self) -> list[str]:
        return [part.detail for part in self.all_parts() if isinstance(part, MediaPart) and part.detail]

    @property
    def cited_documents(self) -> list[MediaPart]:
        return [part for part in self.all_parts() if isinstance(part, MediaPart) and part.cited]

    @property
    def past_reasoning(self) -> list[ReasoningPart]:
        return [part for part in self.all_parts() if isinstance(part, ReasoningPart)]

    @property
    def tool_errors(self) -> list[ToolResultPart]:
        return [part for part in self.all_parts() if isinstance(part, ToolResultPart) and part.is_error]

    @property
    def strict_tools(self) -> list[Tool]:
        return [tool for tool in self.tools if tool.strict]

    def all_parts(self) -> list[Part]:
        """Also those inside results."""
        parts: list[Part] = []
        for message in self.messages:
            for part in message.parts:
                parts.append(part)
                if type(part) is ToolResultPart:
                    parts += part.content
        return parts

    def _given(self) -> Iterable[str]:
        if self.passes_through:
            return ()
        given, found = _given_fields(self, ChatRequest), self._details()
        return (*given, *[name for name in _DETAILS if name in found]) if found else given

    def _details(self) -> set[str]:
        """Those that it may have, in one walk in place of one for each."""
        found = set()
        for tool in self.tools:
            if tool.cache or tool.strict:
                found |= {"cache_markers", "strict_tools"}
        for message in self.messages:
            if message.name:
                found.add("message_names")
            for part in message.parts:
                if part.cache or type(part) not in _WITHOUT_DETAILS:
                    _note_details(part, found)
        return found


def _note_details(part: Part, found: set[str]) -> None:
    if part.cache:
        found.add("cache_markers")
    if type(part) is ToolResultPart:
        if part.is_error:
            found.add("tool_errors")
        for inner in part.content:
            if type(inner) is not TextPart or inner.cache:
                _note_details(inner, found)
    elif type(part) is MediaPart:
        found |= {"image_detail", "cited_documents"}
    elif type(part) is ReasoningPart:
        found.add("past_reasoning")


@dataclass(slots=True, kw_only=True)
class CompletionsRequest(GenerationRequest):
    prompt: str = _always_handled(default="")
    suffix: str | None = None
    echo: Literal[True] | None = None
    best_of: int | None = None  # above 1


@dataclass(slots=True, kw_only=True)
class EmbeddingsRequest(Request):
    inputs: list[str] = _always_handled(default_factory=list)
    as_base64: bool = _always_handled(default=False)  # the gateway does this encoding
    dimensions: int | None = None


@dataclass(slots=True)
class Embeddings:
    """A backend's answer: one vector for each input, in their order."""

    vectors: list[list[float]]
    input_tokens: int | None = None

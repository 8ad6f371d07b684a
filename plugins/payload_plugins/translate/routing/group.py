"""The backends that serve some models together, and the order in which one request tries them."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import blake2b

from payload_plugins.common.destinations import Destination
from payload_plugins.common.globs import Globs
from payload_plugins.translate.backend.backend import Backend
from payload_plugins.translate.config.groups import GroupConfig, GroupEntry, entries
from payload_plugins.translate.routing.load import Load
from payload_plugins.translate.routing.rests import Rests
from payload_plugins.translate.routing.retry_budget import RetryBudget
from payload_processor import CycleState, InferenceRequest, PluginContext
from payload_processor.internal import DEFAULT_WAIT_SECONDS, EnvoyGaps, as_recorded, skim

# Codex sends the first two, and Claude Code the third.
SESSION_HEADERS = ("session-id", "thread-id", "x-claude-code-session-id", "x-session-id")
_MAX_NAME_CHARS = 1024


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """`model` is the name that it is sent in place of the client's, if any."""

    backend: Backend
    model: str | None
    weight: float
    is_fallback: bool
    load: Load | None  # if its open requests are counted

    @property
    def label(self) -> str:
        return f"{self.backend.name} {self.model or ''}"

    def name_for(self, asked: str) -> str | None:
        return self.model or self.backend.name_for(asked)

    def destination(self, asked: str) -> Destination:
        place = self.backend.destination(self.name_for(asked) or asked)
        return place._replace(is_stand_in=True, is_fallback=self.is_fallback)


class Group:
    """Serves all requests of one worker."""

    def __init__(
        self, config: GroupConfig, backends: Mapping[str, Backend], loads: Mapping[str, Load], context: PluginContext
    ) -> None:
        def candidate(entry: GroupEntry, *, is_fallback: bool) -> Candidate:
            backend, load = backends[entry.name], loads.get(entry.name)
            return Candidate(backend, entry.model or backend.config.model, entry.weight, is_fallback, load)

        self.config = config
        self.models = Globs(config.models)
        self.drawn = [candidate(entry, is_fallback=False) for entry in entries(config.backends)]
        self.fallbacks = [candidate(entry, is_fallback=True) for entry in entries(config.fallbacks)]
        self.rests = Rests(config.rest)
        self.budget = RetryBudget(config.retry_ratio)
        self.repeat_budget = RetryBudget(config.retry_ratio)  # apart, so that `retries` cannot use up the fallbacks'
        self.context = context
        self.offline = context.offline
        self.processor_sends_first = (
            config.first_attempt == "processor"
            or config.total_timeout is not None
            or any(is_beyond_envoy(one.backend, context) for one in (*self.drawn, *self.fallbacks))
        )
        if self.processor_sends_first:
            _ = context.http  # which gets it ready for the first request
        longest = max(config.first_token_timeout or 0, config.reply_timeout or 0)
        self.asked_seconds = config.total_timeout or 2 * longest  # what Envoy must allow for
        self.total_seconds = config.total_timeout or max(DEFAULT_WAIT_SECONDS, self.asked_seconds)

    def order(self, state: CycleState) -> list[Candidate]:
        """Weighted rendezvous hashing: a conversation gets the same order on every worker and replica.

        When a backend rests, is added or is removed, only its own conversations move.
        """
        if len(self.drawn) == 1:
            return [*self.drawn, *self.fallbacks]
        conversation = _conversation(state.request)

        def distance(candidate: Candidate) -> float:
            lot = _lot_of(conversation, candidate) if conversation else random.random()
            return -math.log1p(-lot) / candidate.weight if candidate.weight else math.inf

        drawn = sorted(self.drawn, key=distance)
        if self.config.balance == "least-busy":  # the draw settles ties
            busy = {one.backend.name: one.load.open_requests for one in self.drawn if one.load}
            busy = as_recorded(state, "open requests", busy)
            drawn.sort(key=lambda one: busy.get(one.backend.name, 0) / one.weight if one.weight else math.inf)
        return [*drawn, *self.fallbacks]


def is_beyond_envoy(backend: Backend, context: PluginContext) -> bool:
    return context.shared(EnvoyGaps, EnvoyGaps).keep_from(backend.url)


def lone_groups(backends: Mapping[str, Backend], loads: Mapping[str, Load], context: PluginContext) -> dict[str, Group]:
    """By name, a group of one for each backend that Envoy cannot reach, as only groups are sent by the processor."""
    return {
        name: Group(GroupConfig(models=["*"], backends=[name]), backends, loads, context)
        for name, backend in backends.items()
        if is_beyond_envoy(backend, context)
    }


def _conversation(request: InferenceRequest) -> str:
    names = (skim(request).get("prompt_cache_key"), *map(request.headers.get, SESSION_HEADERS))
    return next((name[:_MAX_NAME_CHARS] for name in names if name and isinstance(name, str)), "")


def _lot_of(conversation: str, candidate: Candidate) -> float:
    """From 0 up to, but not including, 1."""
    text = f"{candidate.label} {conversation}"
    return int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=6).digest()) / 2**48

from collections.abc import Awaitable
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from payload_plugins.ledger.accounts import MAX_SIZE, account_of
from payload_plugins.ledger.ledger import LedgerSettings
from payload_plugins.ledger.opening import LeaseSeconds
from payload_plugins.ledger.periods import Per, ZoneName, period_of
from payload_plugins.tokens import usage_page
from payload_plugins.tokens.bookkeeper import Bookkeeper
from payload_plugins.tokens.caps import cap_output
from payload_plugins.tokens.claim import Budget, Claim, usual_output
from payload_plugins.tokens.client_headers import private
from payload_plugins.tokens.countable import FreePath
from payload_plugins.tokens.estimate import estimate_input
from payload_plugins.tokens.tally import Tally
from payload_processor import CycleState, HeaderName, InferenceRequest, Parameters, PluginContext, Reject, Secret


class TokenBudgetParameters(Parameters):
    key_header: HeaderName
    """The request header that says whose budget to charge. Have Envoy's authentication set it."""
    tokens: int = Field(gt=0, le=MAX_SIZE)
    """How many tokens, input and output together, one key may use in a period."""
    per: Per
    """`month`, `week` or `day` of the calendar, or a duration such as `1m`, which begins with a key's first request."""
    timezone: ZoneName = "UTC"
    """Where a day, week or month begins, such as `Europe/Berlin`."""
    reserve: Literal["as-needed", "cap"] = "as-needed"
    """How much output a request reserves. With `as-needed` it stays as it is, and a stream pays as it goes. `cap`
    reserves its whole cap, and gives one to a request that has none. The next two parameters imply `cap`."""
    default_max_tokens: int | None = Field(default=None, gt=0)
    """The output cap to set in a request that has none. By default 4096, or a quarter of `tokens` if that is less."""
    chat_cap_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """Where a chat completion gets that cap. OpenAI's reasoning models take only `max_completion_tokens`."""
    free_paths: list[FreePath] = Field(default_factory=list)
    """Paths, as globs, that cost nothing. A budget of tokens or money refuses a POST to any other unknown API."""
    max_keys: int = Field(default=100_000, gt=0)
    """How many keys are counted in memory at once. Past it, new keys are refused until a period ends."""
    redis: Secret | None = None
    """The URL of a Redis that keeps the counters for all replicas, in place of SQLite. Needs the extra `redis`."""
    reservation_ttl: LeaseSeconds = 30.0
    """How long the reservations of a dead worker last. A live one renews its own."""
    fail_open: bool = False
    """Whether requests pass while Redis is down or `maxKeys` is reached, instead of getting a 503."""

    @model_validator(mode="before")
    @classmethod
    def _may_imply_a_cap(cls, given: Any) -> Any:
        names = ("defaultMaxTokens", "default_max_tokens", "chatCapField", "chat_cap_field")
        is_implied = isinstance(given, dict) and any(map(given.get, names))
        return {"reserve": "cap", **given} if is_implied else given

    @model_validator(mode="after")
    def _can_be_kept(self) -> Self:
        if self.default_max_tokens is not None and self.reserve != "cap":
            raise ValueError("defaultMaxTokens has no effect with reserve: as-needed, which sets no cap")
        if self.default_max_tokens is not None and self.default_max_tokens >= self.tokens:
            raise ValueError("defaultMaxTokens must be less than tokens, or no request without a cap would fit")
        return self


class TokenBudget(Bookkeeper):
    """Limits the tokens that each key may use in a period, and answers 429 beyond that.

    A request reserves tokens before it goes to the backend, and is charged what it used when it ends.
    """

    needs_both_directions = True

    def __init__(self, parameters: TokenBudgetParameters, context: PluginContext) -> None:
        settings = LedgerSettings(parameters.redis, parameters.reservation_ttl, parameters.max_keys)
        super().__init__(settings, context, fail_open=parameters.fail_open, free_paths=parameters.free_paths)
        self._parameters = parameters
        self.ledger_redis = parameters.redis
        self._period = period_of(parameters.per, parameters.timezone)
        self._default_cap = parameters.default_max_tokens or usual_output(parameters.tokens)
        self.private_headers = private([parameters.key_header])

    def process_request(self, state: CycleState, request: InferenceRequest) -> Awaitable[None] | None:
        if request.path in usage_page.PATHS and state.profile and self._key(request):
            return usage_page.answer_usage(state, (member.plugin for member in state.profile.request))
        return super().process_request(state, request)

    def budgets_of(self, state: CycleState) -> tuple[Budget, ...]:
        account = account_of(self._key(state.request), "tokens", self._period)
        return (Budget("tokens", self._parameters.tokens, account),)

    def _claim(self, state: CycleState, request: InferenceRequest, budgets: tuple[Budget, ...]) -> Claim:
        claim = Claim(Tally(0 if request.dialect.endpoint == "other" else estimate_input(request)))
        if self._parameters.reserve == "cap":
            cap = cap_output(request, self._default_cap, self._parameters.chat_cap_field)
            claim.for_whole_cap(budgets[0], cap, generates=request.dialect.generates)
        else:
            claim.as_needed(budgets, request)
        return claim

    def _payer(self, state: CycleState) -> str:
        return self._key(state.request)

    def _key(self, request: InferenceRequest) -> str:
        header = self._parameters.key_header
        keys = request.headers.get_all(header)
        if len(keys) > 1:  # one of them may be the client's own, beside the one from authentication
            raise Reject(400, f"The request has more than one {header} header.", code="ambiguous_budget_key")
        if not keys or not (key := keys[0].strip()):
            raise Reject(401, f"The request has no {header} header to name its budget.", code="missing_budget_key")
        return key

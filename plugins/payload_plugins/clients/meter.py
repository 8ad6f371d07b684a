"""Each client's usage: its budgets, and its metrics."""

from collections.abc import Callable, Hashable
from copy import copy
from datetime import date
from time import time

from payload_plugins.clients.catching_up import CatchUp
from payload_plugins.clients.parameters import ClientKeysParameters
from payload_plugins.clients.roster import Client, Roster
from payload_plugins.clients.statements import SpentShares, read_spending
from payload_plugins.common.destinations import Destination, DestinationCheck
from payload_plugins.ledger.accounts import Balance
from payload_plugins.ledger.ledger import LedgerSettings
from payload_plugins.ledger.periods import calendar
from payload_plugins.prices import report
from payload_plugins.prices.book import PriceBook, destinations, routers_of
from payload_plugins.prices.price import Price
from payload_plugins.prices.serving import unpriced_extra
from payload_plugins.tokens.background import Estimate
from payload_plugins.tokens.bookkeeper import Bookkeeper
from payload_plugins.tokens.claim import Budget, Claim
from payload_plugins.tokens.count import Count
from payload_plugins.tokens.estimate import estimate_input, known_estimate, most_input
from payload_plugins.tokens.notices import refusal
from payload_plugins.tokens.rough import rough_input
from payload_plugins.tokens.tally import Tally, answered_by, asked_model, fallback_model
from payload_plugins.tokens.usage import TokenUsage
from payload_processor import CycleState, InferenceRequest, PluginContext, Reject
from payload_processor.internal import Spending

_MAX_ACCOUNTS = 1_000_000  # in memory; only `*` lets clients add to them
_NEGLIGIBLE = 200  # a request that is this many times smaller than a budget is not worth estimating with care
_FAR_FROM_THE_LIMIT = 4  # the same, where a sample of a large one gives a close guess


class Meter(Bookkeeper, DestinationCheck):
    """Stands at the end of every profile, where it sees the prompt and the model that will be sent.

    `state[client_key]` is the request's `Client`.
    """

    def __init__(
        self, client_key: Hashable, roster: Roster, parameters: ClientKeysParameters, context: PluginContext
    ) -> None:
        settings = LedgerSettings(parameters.redis, parameters.reservation_ttl, _MAX_ACCOUNTS)
        super().__init__(settings, context, fail_open=parameters.fail_open, free_paths=parameters.free_paths)
        self._client_key = client_key
        self._roster = roster
        self._days = calendar("day", parameters.timezone)
        self._shares = SpentShares(roster, self.ledger, context)
        self._catch_up = CatchUp(roster, self.ledger, self._days, context)
        self._default_prices: PriceBook | None = None
        declared = [member.plugin for member in context.plugins.values()]
        self._prices = {
            profile: _first_prices([*(member.plugin for member in profile.request), *declared])
            for profile in context.profiles.values()
        }
        self._has_prices = _first_prices(declared) is not None
        self._list_is_off = any(isinstance(plugin, TokenUsage) for plugin in declared) and not self._has_prices
        for router in {router for profile in context.profiles.values() for router in routers_of(profile)}:
            router.checks.append(self)
        self._tokens = context.metrics.counter(
            "payload_processor_client_tokens_total", "The tokens that each client used.", ["client", "model", "type"]
        )
        self._cost = context.metrics.counter(
            "payload_processor_client_cost_total", "What each client's tokens cost.", ["client", "model"]
        )

    def need_prices(self, client: str) -> None:
        """For a client with a budget of money. Without `token-usage`, it pays list prices."""
        if self._list_is_off:
            raise ValueError(f'"{client}" has a cost budget, but token-usage has neither prices nor listPrices')
        if not (self._has_prices or self._default_prices):
            self._default_prices = PriceBook({}, 1)

    def describe_prices(self) -> tuple[list[tuple[str, str]], list[str]]:
        return report.describe(self._default_prices, self._prices) if self._default_prices else ([], [])

    async def start(self) -> None:
        await super().start()
        await self._catch_up.start()
        self._shares.start()

    async def close(self) -> None:
        await self._catch_up.close()
        await self._shares.close()
        await super().close()

    async def read_spending(self, first: date | None, last: date | None) -> Spending:
        return await read_spending(self._roster, self.ledger, self._days, first, last)

    def budgets_of(self, state: CycleState) -> tuple[Budget, ...]:
        client: Client = state[self._client_key]
        return client.budgets

    def _claim(self, state: CycleState, request: InferenceRequest, budgets: tuple[Budget, ...]) -> Claim:
        if not budgets:
            return Claim(Tally(0, is_rough=True))
        pays = state[self._client_key].pays
        price = self._price(state) if pays else None
        if pays and request.dialect.endpoint != "other" and (price or not request.dialect.is_free_unless_priced):
            _require_price(request, request.model, price)
        claim = Claim(_tally(state, budgets, price), price)
        claim.as_needed(budgets, request)
        return claim

    def check_destination(self, state: CycleState, place: Callable[[str], Destination]) -> None:
        """A free model is served when the money is gone, but a fallback that costs is not."""
        claim: Claim | None = state.get(self)
        if claim is None or claim.price is None or (prices := self._prices_of(state)) is None:
            return
        destination = place(state.request.model)
        price = _require_price(state.request, destination.model, prices.at(state, destination))
        if claim.price.is_free and not price.is_free:
            for hold in claim.holds:
                if hold.budget.unit == "cost" and hold.balance and hold.balance.spent >= hold.budget.size:
                    (wanted := copy(hold)).least = 1
                    raise refusal(state.request, claim, wanted)

    def _note_balance(self, state: CycleState, budget: Budget, balance: Balance) -> None:
        if budget.of == "client":
            self._shares.note(state[self._client_key].name, budget, balance)

    def _note_use(self, state: CycleState, count: Count, cost: float | None) -> None:
        if not count.is_nothing:
            client: Client = state[self._client_key]
            model = fallback_model(state) or asked_model(state.request)
            tokens = count.input_tokens, count.output_tokens
            self.ledger.totals.add(self._days.first_day(time()), client.name, client.user, model, tokens, cost)
            self._tokens.labels(client.name, model, "input").inc(count.input_tokens)
            self._tokens.labels(client.name, model, "output").inc(count.output_tokens)
            if cost is not None:
                self._cost.labels(client.name, model).inc(cost)

    def _payer(self, state: CycleState) -> str:
        client: Client = state[self._client_key]
        return client.name

    def _correct_use(self, state: CycleState, estimate: Estimate, count: Count) -> tuple[tuple[Budget, ...], float]:
        name, cost = self._payer(state), estimate.cost or 0
        if estimate.cost is not None and (price := self._price_of_fetched(state, estimate)):
            cost = price.cost(count)
        day, model = self._days.first_day(estimate.time), estimate.fallback or estimate.asked
        tokens = count.input_tokens - estimate.input_tokens, count.output_tokens - estimate.output_tokens
        self.ledger.totals.add(day, name, estimate.user, model, tokens, cost - (estimate.cost or 0), requests=0)
        client = self._roster.by_name(name, estimate.user)
        budgets = client.budgets if client else ()
        for budget in budgets:
            if (period := budget.account.period).is_calendar:  # one that was added since has it from the totals
                estimate.charges.setdefault(
                    budget.account.key, (estimate.amount(budget.unit), period.end(estimate.time))
                )
        return budgets, cost

    def _price_of_fetched(self, state: CycleState, estimate: Estimate) -> Price | None:
        """A fetch names no model, so it may have taken another profile."""
        profile = next((one for one in self._prices if one.name == estimate.profile), None)
        prices = (self._prices[profile] or self._default_prices) if profile else None
        billing = state.response.billing if state.response else None
        served_at = tuple(billing.options.items()) if billing else ()
        for place in destinations(profile, estimate.asked):
            if prices and estimate.backend in (None, place.server.name) and estimate.fallback in (None, place.model):
                return prices.find(place, estimate.asked, answered_by(state), (), served_at)
        return None

    def _price(self, state: CycleState) -> Price | None:
        prices = self._prices_of(state)
        return prices.for_request(state) if prices else None

    def _final_cost(self, state: CycleState, count: Count) -> float | None:
        prices = self._prices_of(state)
        return prices.final_cost(state, count) if prices else None

    def _prices_of(self, state: CycleState) -> PriceBook | None:
        return (self._prices[state.profile] or self._default_prices) if state.profile else None


def _require_price(request: InferenceRequest, model: str, price: Price | None) -> Price:
    if price is None:
        message = f'The model "{model[:200]}" has no price, so a budget of money cannot pay for it.'
        raise Reject(403, message, code="model_not_priced")
    if extra := unpriced_extra(request, price):
        raise Reject(403, f"A budget of money cannot pay for {extra}.", code="model_not_priced")
    return price


def _tally(state: CycleState, budgets: tuple[Budget, ...], price: Price | None) -> Tally:
    """A request is estimated only as closely as the decision to admit it needs."""
    request = state.request
    if request.dialect.endpoint == "other":  # it is free, or was refused
        return Tally(0)
    if (known := known_estimate(request)) is not None:
        return Tally(known)
    guess, margin = (
        (rough, _FAR_FROM_THE_LIMIT) if (rough := rough_input(state)) else (most_input(request), _NEGLIGIBLE)
    )
    if guess is not None:
        for budget in budgets:
            if budget.unit != "requests" and budget.amount(guess, 0, price) * margin > budget.size:
                break
        else:
            return Tally(guess, is_rough=True)
    return Tally(estimate_input(request))


def _first_prices(plugins: list[object]) -> PriceBook | None:
    return next((plugin.prices for plugin in plugins if isinstance(plugin, TokenUsage) and plugin.prices), None)

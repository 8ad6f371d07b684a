"""What one request asks of each budget that it is charged to."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from time import time
from typing import Literal

from payload_plugins.ledger.accounts import MAX_SIZE, Account, Balance, Reservation
from payload_plugins.prices.price import Price
from payload_plugins.tokens.caps import asked_output, runs_in_background
from payload_plugins.tokens.count import NO_UNITS, Count
from payload_plugins.tokens.tally import Tally
from payload_processor import InferenceRequest, Reject

Unit = Literal["tokens", "requests", "cost"]
MICROS = 10**6  # money is counted in whole millionths
# Beyond what it needs, a request holds a quarter of its estimated input, since tokenizers differ, and room for the
# system prompt that many chat templates add. Without that, a burst of short requests would overrun a budget.
_MARGIN_DIVISOR = 4
_MARGIN_TOKENS = 24
_USUAL_OUTPUT = 4096
_STREAM_INSTALMENT = 800  # a stream pays as it goes, so it holds less: a budget of 100,000 runs 100 at once
_LEAST_INSTALMENT = 256  # tokens, since each payment is work for the ledger


def usual_output(affordable: int) -> int:
    """The output to expect of a reply, under a budget that pays for `affordable` tokens of it."""
    return max(min(_USUAL_OUTPUT, affordable // 4), 1)


@dataclass(frozen=True, slots=True)
class Budget:
    """The limit of a client, or of one of its users, for the period of `account`."""

    unit: Unit
    size: int
    account: Account
    of: Literal["client", "user"] = "client"

    def shown(self, amount: int) -> float:
        """As the config spells it."""
        if self.unit != "cost":
            return amount
        return amount / MICROS if amount % MICROS else amount // MICROS

    def amount(
        self, input_tokens: int, output_tokens: int, price: Price | None, units: Mapping[str, float] = NO_UNITS
    ) -> int:
        if self.unit == "tokens":
            return input_tokens + (max(output_tokens, int(units.get("output_tokens", 0))) if units else output_tokens)
        return 1 if self.unit == "requests" else in_micros(Count(input_tokens, output_tokens, units=units), price)

    def usual_output(self, price: Price | None) -> int:
        if self.unit == "cost" and price and price.output_per_million:
            return usual_output(int(min(self.size / price.output_per_million, MAX_SIZE)))
        return usual_output(self.size) if self.unit == "tokens" else _USUAL_OUTPUT


def in_micros(count: Count, price: Price | None) -> int:
    return micros_of(price.cost(count)) if price else 0


def micros_of(cost: float) -> int:
    """Rounded up, so that nothing is free for being small."""
    return ceil(round(min(cost * MICROS, 2 * MAX_SIZE), 4))


class Hold(Reservation):
    """A request is admitted if `least` fits. It then holds `needed`, and a margin.

    A free model needs nothing of a budget of money, but has a hold there in case a group turns to one that costs.
    """

    __slots__ = ("budget", "least", "needed", "paid", "refundable", "refundable_until")

    def __init__(self, budget: Budget, least: int, needed: int, held: int) -> None:
        """What a request holds beyond `least` keeps others out, but never itself."""
        limit = budget.size + held - least if least else sys.maxsize
        super().__init__(budget.account, held, limit, 1 if budget.of == "client" else 0)
        self.budget, self.least, self.needed = budget, least, needed
        self.paid = 0  # before the request's end
        self.refundable = 0  # the part of that which counts in the period that ends at `refundable_until`
        self.refundable_until = 0.0

    @property
    def can_never_fit(self) -> bool:
        return self.least > self.budget.size

    @property
    def last_balance(self) -> Balance:
        assert self.balance is not None
        return self.balance

    def note_payment(self, amount: int, balance: Balance) -> None:
        if time() >= self.refundable_until:
            self.refundable = 0
        self.paid += amount
        self.refundable += amount
        self.refundable_until = balance.resets_at

    def still_owed(self, used: int) -> int:
        """Less than nothing if the estimates were too high. A later period does not get what an earlier one paid."""
        owed = min(used, 2 * MAX_SIZE) - self.paid
        return owed if owed >= 0 else max(owed, -self.refundable if time() < self.refundable_until else 0)


class Claim:
    """Serves one request. Its stream must pay for more output once it has written `covered` tokens."""

    __slots__ = ("covered", "holds", "is_exact", "is_unchecked", "output", "price", "tally", "units", "usual_units")

    def __init__(self, tally: Tally, price: Price | None = None) -> None:
        self.tally = tally
        self.price = price
        self.holds: list[Hold] = []
        self.output = 0  # tokens reserved for the reply
        self.covered = sys.maxsize
        self.is_exact = False
        self.is_unchecked = False  # it passed because of `failOpen`
        self.units = self.usual_units = NO_UNITS  # what the request asks for, and that with the tokens that it may take

    def for_whole_cap(self, budget: Budget, cap: int, *, generates: bool) -> None:
        self.output, self.is_exact = cap, True
        self._hold(budget, cap, generates)

    def as_needed(self, budgets: tuple[Budget, ...], request: InferenceRequest) -> None:
        (cap, choices), generates = asked_output(request), request.dialect.generates
        usual = min([budget.usual_output(self.price) for budget in budgets])
        if request.dialect.billed_by:
            asked = request.asked_units()
            self.units, self.usual_units = asked.units, {**asked.tokens, **asked.units}
        is_unseen = runs_in_background(request) and any(budget.unit != "requests" for budget in budgets)
        if is_unseen and cap is None:
            message = "A budget cannot see what a background response uses. Set max_output_tokens, which is charged."
            raise Reject(403, message, code="uncountable_request")
        if cap is None or (cap > usual and not is_unseen):
            self.covered = self.output = (min(usual, _STREAM_INSTALMENT) if request.stream else usual) * choices
        else:
            self.output = cap * choices
        for budget in budgets:
            is_beyond = is_unseen and budget.amount(0, self.output, self.price) > budget.size
            self._hold(budget, self.output if is_beyond else min(self.output, 1), generates)

    def reprice(self, price: Price) -> None:
        """Another model is answering. If it is dearer, the reservation covers less of its stream."""
        reserved_at, self.price = self.price.output_per_million if self.price else 0, price
        if price.output_per_million > reserved_at:
            covered = int(self.output * reserved_at / price.output_per_million)
            self.covered = self.output = max(covered, _LEAST_INSTALMENT)

    def _hold(self, budget: Budget, least_output: int, generates: bool) -> None:
        estimate, price, amount = self.tally.input_estimate, self.price, budget.amount
        margin = estimate // _MARGIN_DIVISOR + (_MARGIN_TOKENS if generates else 0)
        if budget.unit == "cost" and (price is None or price.is_free):
            self.holds.append(Hold(budget, 0, 0, 0))
            return
        least = max(amount(estimate, least_output, price, self.units), 1)
        needed = max(amount(estimate, self.output, price, self.usual_units), least)
        held = min(max(amount(estimate + margin, self.output, price, self.usual_units), least), max(least, MAX_SIZE))
        self.holds.append(Hold(budget, least, needed, held))

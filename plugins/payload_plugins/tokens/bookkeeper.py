"""Taking a request through its budgets: admission, payments while it streams, and the final charge.

Only admission may suspend, and only if it must, since an `async` hook costs a task and a timer.
"""

import asyncio
import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from time import perf_counter, time
from typing import Any

from payload_plugins.common.globs import Globs
from payload_plugins.ledger.accounts import Balance, LedgerUnavailable
from payload_plugins.ledger.ledger import LedgerSettings
from payload_plugins.ledger.local import LocalLedger
from payload_plugins.ledger.opening import ledger_for
from payload_plugins.prices.price import Price
from payload_plugins.tokens.background import Estimate, estimate_key, fetched_id
from payload_plugins.tokens.caps import runs_in_background
from payload_plugins.tokens.claim import Budget, Claim, Hold, micros_of
from payload_plugins.tokens.count import Count
from payload_plugins.tokens.countable import refuse_uncountable
from payload_plugins.tokens.notices import is_only_held, overdraft, rate_headers, refusal
from payload_plugins.tokens.replaying import BudgetRecord
from payload_plugins.tokens.tally import may_use_tokens, reported_count
from payload_processor import CycleState, Event, InferenceRequest, InferenceResponse, Outcome, PluginContext, Reject
from payload_processor.internal import Conditions, Follow, PartFollower, PartKey, keep_text, put_header

# Running streams may take a budget to this many times its size, which is the bound on a burst of them. What they
# hold unused is at most its size, so a stream is stopped only once the budget is really gone.
OVERDRAFT = 2
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 0.4
_TIGHTEST = {"tokens": object(), "requests": object()}  # in `state`: the least that any budget has reported as left


class Bookkeeper(PartFollower, ABC):
    """The hooks of a plugin that has budgets. A subclass says whose budgets they are, and what a request claims."""

    observes_only = True
    counts_only = True

    def __init__(
        self, settings: LedgerSettings, context: PluginContext, *, fail_open: bool, free_paths: Sequence[str]
    ) -> None:
        self.ledger = ledger_for(settings, context)
        self._settings = settings
        self._fail_open = fail_open
        self._free_paths = Globs(free_paths)
        self._patience = context.limits.hook_timeout / 2
        self._name = context.name
        self._record = BudgetRecord(context.name)
        self._offline_ledger = self.ledger if context.offline and isinstance(self.ledger, LocalLedger) else None
        self._decisions = context.metrics.counter(
            "payload_processor_budget_decisions_total", "What budgets made of requests.", ["plugin_name", "decision"]
        )

    @abstractmethod
    def budgets_of(self, state: CycleState) -> tuple[Budget, ...]:
        """Those of a user come before those of its team."""

    @abstractmethod
    def _claim(self, state: CycleState, request: InferenceRequest, budgets: tuple[Budget, ...]) -> Claim: ...

    @abstractmethod
    def _payer(self, state: CycleState) -> str:
        """The same for all who may fetch one another's responses."""

    def _price(self, state: CycleState) -> Price | None:
        """Of the model that answered, or that is about to be asked."""
        return None

    def _final_cost(self, state: CycleState, count: Count) -> float | None:
        return None

    async def start(self) -> None:
        await self.ledger.start(self._settings)

    async def close(self) -> None:
        await self.ledger.close(self._settings)

    def process_request(self, state: CycleState, request: InferenceRequest) -> Awaitable[None] | None:
        if request.mcp:  # no model is involved
            return None
        if budgets := self.budgets_of(state):
            if request.is_upgrade:
                raise Reject(403, "A budget cannot count an upgraded connection.", code="uncountable_request")
            if request.dialect.endpoint == "other" and any(budget.unit != "requests" for budget in budgets):
                refuse_uncountable(request, self._free_paths)
        if self in state:
            return None
        if not may_use_tokens(request):
            if response_id := fetched_id(request):
                state[Estimate] = response_id
            return None
        claim = state[self] = self._claim(state, request, budgets)
        state.ask_for_usage()
        return self._admit(state, claim) if budgets else None

    def _admit(self, state: CycleState, claim: Claim) -> Awaitable[None] | None:
        ledger = self._offline_ledger
        if ledger and Conditions in state and self._record.restore(state[Conditions], claim, ledger):
            ledger.reserve(claim.holds)
            self._decide(state, claim)
            return None
        try:
            pending = self.ledger.reserve(claim.holds)
        except LedgerUnavailable as error:
            self._refuse_unless_fail_open(state, claim, error)
            return None
        if pending is not None or self._may_wait(state, claim):
            return self._admit_later(state, claim, pending)
        self._decide(state, claim)
        return None

    async def _admit_later(self, state: CycleState, claim: Claim, pending: Awaitable[None] | None) -> None:
        pause = _FIRST_PAUSE_SECONDS
        try:
            while True:
                if pending is not None:
                    await pending
                if not self._may_wait(state, claim):
                    break
                await asyncio.sleep(random.uniform(pause / 2, pause))
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                pending = self.ledger.reserve(claim.holds)
        except LedgerUnavailable as error:
            self._refuse_unless_fail_open(state, claim, error)
        else:
            self._decide(state, claim)

    def _may_wait(self, state: CycleState, claim: Claim) -> bool:
        refusing = _strictest(claim)
        if refusing is None or claim.is_exact:
            return False
        return is_only_held(refusing) and perf_counter() < state.started_at + self._patience

    def _refuse_unless_fail_open(self, state: CycleState, claim: Claim, error: LedgerUnavailable) -> None:
        self._decisions.labels(self._name, "unavailable").inc()
        if not self._fail_open:
            message = f"The budget cannot be checked: {error}."
            raise Reject(503, message, code="budget_unavailable", headers={"retry-after": "1"}) from None
        for hold in claim.holds:
            hold.balance = None
        claim.is_unchecked = True
        if Conditions in state:
            self._record.note_standing(state[Conditions], claim)
        self._count_request(claim)

    def _decide(self, state: CycleState, claim: Claim) -> None:
        if Conditions in state:
            self._record.note_standing(state[Conditions], claim)
        if refusing := _strictest(claim):
            self._decisions.labels(self._name, "refused").inc()
            raise refusal(state.request, claim, refusing)
        self._decisions.labels(self._name, "admitted").inc()
        self._count_request(claim)

    def _count_request(self, claim: Claim) -> None:
        """At once, or a long stream would count in the next period too."""
        for hold in claim.holds:
            if hold.budget.unit == "requests":
                hold.note_payment(1, self.ledger.settle(hold, 1))

    def process_response_headers(self, state: CycleState, response: InferenceResponse) -> None:
        claim: Claim | None = state.get(self)
        if claim is None:
            return
        for hold in claim.holds:
            budget, balance = hold.budget, hold.balance
            if balance is not None and (tightest := _TIGHTEST.get(budget.unit)):
                remaining = max(budget.size - balance.spent - balance.reserved - hold.needed, 0)
                if remaining <= state.get(tightest, remaining):
                    state[tightest] = remaining
                    headers = response.headers
                    for name, value in rate_headers(state.request, budget, remaining, balance.resets_at).items():
                        put_header(headers, name, value)
        if claim.price and (price := self._price(state)):
            claim.reprice(price)

    def process_response_event(self, state: CycleState, response: InferenceResponse, event: Event) -> None:
        claim: Claim | None = state.get(self)
        if claim is not None:
            claim.tally.add(response, event)
            if claim.tally.output_estimate > claim.covered:
                self._pay_so_far(state, response, claim)

    def follow_part(self, state: CycleState, response: InferenceResponse, key: PartKey) -> Follow | None:
        claim: Claim | None = state.get(self)
        if claim is None:
            return keep_text

        def count(text: str) -> None:
            if claim.tally.add_text(text) > claim.covered:
                self._pay_so_far(state, response, claim)

        return count if claim.tally.is_current(response) else None

    def _pay_so_far(self, state: CycleState, response: InferenceResponse, claim: Claim) -> None:
        """A stream has outgrown its reservation. Once it has paid for what it wrote, that covers what follows."""
        if state.cached or response.raw:  # nothing is saved by stopping a reply that has come whole
            claim.covered = sys.maxsize
            return
        written = claim.tally.output_estimate - (claim.covered - claim.output)
        claim.covered += written
        for hold in claim.holds:
            budget = hold.budget
            if budget.unit != "requests" and (amount := budget.amount(0, written, claim.price)):
                balance = self.ledger.charge(hold.account, amount)
                hold.note_payment(amount, balance)
                if balance.spent + balance.reserved > OVERDRAFT * budget.size:
                    raise overdraft(budget, balance)

    def on_finish(self, state: CycleState, outcome: Outcome) -> Awaitable[None] | None:
        claim: Claim | None = state.pop(self, None)
        if claim is None:
            if Estimate in state and outcome.usage and state.response:
                return self._replace_estimate(state, reported_count(outcome.usage, state.response.billing))
            return None
        count = claim.tally.final(state, outcome)
        cost = self._final_cost(state, count)
        # A model wrote what we could not see.
        is_unseen = count.estimated and not count.output_tokens and outcome.kind == "completed"
        is_unseen = is_unseen and not state.request.dialect.billed_by
        charges = []
        for hold in claim.holds:
            if hold.budget.unit == "requests":
                used = 0 if state.cached else hold.paid
            else:
                used = count.total_tokens if hold.budget.unit == "tokens" else micros_of(cost or 0)
                used = max(used, hold.needed) if is_unseen else used
            balance = self.ledger.settle(hold, hold.still_owed(used))
            self._note_balance(state, hold.budget, balance)
            charges.append((hold, used, balance))
        self._note_use(state, count, cost)
        if Conditions in state:
            self._record.note_charges(state[Conditions], charges)
        if count.estimated and claim.tally.reply_id:
            with suppress(Reject):
                if runs_in_background(state.request):
                    key = estimate_key(self._payer(state), claim.tally.reply_id)
                    self.ledger.keep_estimate(key, Estimate.of(state, charges, count, self._price(state)).dump())
        return None

    async def _replace_estimate(self, state: CycleState, count: Count) -> None:
        """The first fetch that shows what a background response used makes that its charge."""
        try:
            text = await self.ledger.take_estimate(estimate_key(self._payer(state), state[Estimate]))
        except LedgerUnavailable:
            return
        if text is None:
            return
        estimate = Estimate.load(text)
        budgets, cost = self._correct_use(state, estimate, count)
        for budget in budgets:
            if budget.unit != "requests" and (charge := estimate.charges.get(budget.account.key)):
                owed = (count.total_tokens if budget.unit == "tokens" else micros_of(cost)) - charge[0]
                if owed > 0 or time() < charge[1]:  # a later period does not get what an earlier one paid
                    self._note_balance(state, budget, self.ledger.charge(budget.account, owed))

    def _correct_use(self, state: CycleState, estimate: Estimate, count: Count) -> tuple[tuple[Budget, ...], float]:
        """Gives the budgets that paid the estimate, and the true cost."""
        return self.budgets_of(state), 0

    def carry_over(self, then: dict[str, Any], now: dict[str, Any]) -> None:
        self._record.carry_over(then, now)

    def _note_balance(self, state: CycleState, budget: Budget, balance: Balance) -> None:
        """After the final charge."""

    def _note_use(self, state: CycleState, count: Count, cost: float | None) -> None:
        """Likewise."""


def _strictest(claim: Claim) -> Hold | None:
    """Of the budgets that refuse, the one that names the true wait."""
    refusing = [hold for hold in claim.holds if not hold.fits]
    if not refusing:
        return None
    return max(refusing, key=lambda hold: (hold.can_never_fit, not is_only_held(hold), hold.last_balance.resets_at))

"""What clients are told about their budgets."""

from datetime import UTC, datetime
from math import ceil
from time import time

from payload_plugins.tokens.claim import MICROS, Budget, Claim, Hold
from payload_plugins.tokens.ledger import Balance
from payload_processor import InferenceRequest, Reject

_PERIOD_UNITS = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))


def rate_headers(request: InferenceRequest, budget: Budget, remaining: int, resets_at: float) -> dict[str, str]:
    """As OpenAI and Anthropic send them. Neither has any for money."""
    unit, limit = budget.unit, str(budget.size)
    if unit == "cost":
        return {}
    headers = {
        f"x-ratelimit-limit-{unit}": limit,
        f"x-ratelimit-remaining-{unit}": str(remaining),
        f"x-ratelimit-reset-{unit}": f"{max(ceil(resets_at - time()), 0)}s",
    }
    if request.dialect.vendor == "anthropic":
        reset = datetime.fromtimestamp(ceil(resets_at), UTC)
        headers[f"anthropic-ratelimit-{unit}-limit"] = limit
        headers[f"anthropic-ratelimit-{unit}-remaining"] = str(remaining)
        headers[f"anthropic-ratelimit-{unit}-reset"] = reset.strftime("%Y-%m-%dT%H:%M:%SZ")
    return headers


def is_only_held(hold: Hold, balance: Balance) -> bool:
    """Whether only reservations are in the way, so that room may come as soon as any request ends."""
    return hold.budget.unit != "requests" and balance.spent + hold.least <= hold.budget.size


def refusal(request: InferenceRequest, claim: Claim, hold: Hold, balance: Balance) -> Reject:
    budget = hold.budget
    remaining = max(budget.size - balance.spent - balance.reserved, 0)
    headers = rate_headers(request, budget, remaining, time() + balance.resets_in)
    if claim.is_exact:
        needs = f"This request needs {hold.least} tokens for its input and its output cap"
        whole, advice = f"budget of {budget.size}", "Shorten the input or lower the cap."
    else:
        needs = f"This request needs about {_amount(budget, hold.least)} for its input"
        whole, advice = _budget(budget), "Shorten the input."
    if hold.least > budget.size:
        headers["x-should-retry"] = "false"  # the official SDKs obey this
        message = f"{needs}, which is more than the whole {whole}. {advice}"
    else:
        wait = headers["retry-after"] = str(1 if is_only_held(hold, balance) else max(ceil(balance.resets_in), 1))
        if claim.is_exact:
            problem = f"{needs}, but {remaining} of the {whole} remain"
        elif is_only_held(hold, balance):
            problem = f"Your running requests hold what is left of the {whole}"
        elif remaining:
            problem = f"{needs}, but only {_amount(budget, remaining)} of the {whole} remain"
        else:
            problem = f"The {whole} is used up"
        message = f"{problem}. Try again in {wait}s."
    return Reject(429, message, code="rate_limit_exceeded", headers=headers)


def overdraft(budget: Budget, balance: Balance) -> Reject:
    wait = max(ceil(balance.resets_in), 1)
    message = f"The {_budget(budget)} is used up, so this reply was stopped. Try again in {wait}s."
    return Reject(429, message, code="rate_limit_exceeded")


def _amount(budget: Budget, amount: int) -> str:
    if budget.unit == "cost":
        return f"{amount / MICROS:.6f}".rstrip("0").rstrip(".")
    return f"{amount} {budget.unit}"


def _budget(budget: Budget) -> str:
    seconds, unit = next((pair for pair in _PERIOD_UNITS if budget.period % pair[0] == 0), _PERIOD_UNITS[-1])
    kind = "cost budget" if budget.unit == "cost" else "budget"
    return f"{kind} of {_amount(budget, budget.size)} per {budget.period / seconds:.10g}{unit}"

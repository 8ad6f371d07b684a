"""What one request has used: the backend's counts where it gave them, and estimates where it did not."""

from contextlib import suppress

from payload_plugins.tokens.caps import asked_output, runs_in_background
from payload_plugins.tokens.count import NO_UNITS, Count
from payload_plugins.tokens.estimate import BYTES_PER_TOKEN, estimate_input
from payload_processor import (
    Completed,
    CycleState,
    Delta,
    Event,
    InferenceRequest,
    InferenceResponse,
    Outcome,
    Reject,
    Started,
    Usage,
)
from payload_processor.streaming import Billing

MAX_NAME_CHARS = 256
_FIRST_OF_TWO_BYTES = bytes(range(0xC2, 0xE0))


def may_use_tokens(request: InferenceRequest) -> bool:
    """Fetching a stored reply repeats its usage, and counting a prompt's tokens is free."""
    return request.method == "POST" and request.dialect.billable


def asked_model(request: InferenceRequest) -> str:
    try:
        return request.model[:MAX_NAME_CHARS]
    except Reject:
        return ""


def answered_by(state: CycleState) -> str:
    return state.response.model[:MAX_NAME_CHARS] if state.response else ""


def fallback_model(state: CycleState) -> str | None:
    """The model that a group turned to. A lone backend's `model` only renames what the client asked for."""
    return state.backend_model if state.attempts and state.attempts[-1].grouped else None


class Tally:
    """Serves one request, and keeps no text."""

    __slots__ = ("_bytes", "_deltas", "_interim", "input_estimate", "is_rough", "output_estimate", "reply_id")

    def __init__(self, input_estimate: int, *, is_rough: bool = False) -> None:
        self.input_estimate = input_estimate
        self.is_rough = is_rough  # so a proper estimate is made at the end, if the backend gives no count
        self.output_estimate = 0
        self.reply_id = ""
        self._bytes = 0
        self._deltas = 0
        self._interim: Usage | None = None  # a report that came while the model was still writing

    def add(self, response: InferenceResponse, event: Event) -> None:
        if isinstance(event, Delta):
            self.add_text(event.text)
            self._interim = response.usage
        elif isinstance(event, Started):
            self._interim, self.reply_id = response.usage, event.id
        elif isinstance(event, Completed) and event.usage is not None:
            self._interim = None

    def add_text(self, text: str) -> int:
        """Gives the new `output_estimate`. By itself it counts a delta only while the tally `is_current`."""
        size = self._bytes = self._bytes + (len(text) if text.isascii() else _weight(text))
        deltas = self._deltas = self._deltas + 1  # each is at least one token
        estimate = self.output_estimate = by_size if (by_size := size // BYTES_PER_TOKEN) > deltas else deltas
        return estimate

    def is_current(self, response: InferenceResponse) -> bool:
        return self._interim is response.usage

    def so_far(self, usage: Usage | None, *, generates: bool) -> Count:
        if usage is None:
            return Count(self.input_estimate, self.output_estimate if generates else 0, 0, 0, 0, True, NO_UNITS)
        output = usage.output_tokens or 0
        # Some APIs must name a count, so they say 0 for one that is not known.
        missing = usage.output_tokens is None or (not output and self.output_estimate > 0)
        unsure = generates and (missing or usage is self._interim)
        return Count(
            usage.input_tokens or self.input_estimate,
            max(output, self.output_estimate) if unsure else output,
            usage.cached_tokens or 0,
            usage.cache_write_tokens or 0,
            usage.reasoning_tokens or 0,
            unsure or not usage.input_tokens,
            NO_UNITS,
        )

    def final(self, state: CycleState, outcome: Outcome) -> Count:
        """Nothing, if no model worked on the request.

        The first plugin to ask stands nearest the backend, and decides for all. So records agree with the ledger.
        """
        count: Count | None = state.get(Tally)
        if count is None:
            count = state[Tally] = self._final(state, outcome)
        return count

    def _final(self, state: CycleState, outcome: Outcome) -> Count:
        if state.cached or (outcome.usage is None and state.request.dialect.endpoint == "other"):
            return Count()
        if outcome.usage is None and not self.output_estimate:
            if state.response is None:
                worked = outcome.kind == "aborted" and outcome.was_sent
            else:
                worked = state.response.ok and outcome.kind != "failed"
            if not worked:
                return Count()
        if self.is_rough and not (outcome.usage and outcome.usage.input_tokens):
            with suppress(Reject):
                self.input_estimate = estimate_input(state.request)
        count = self.so_far(outcome.usage, generates=state.request.dialect.generates)
        if count.estimated:
            with suppress(Reject):
                if runs_in_background(state.request):
                    count.output_tokens = max(count.output_tokens, asked_output(state.request)[0] or 0)
        if state.response and (billing := state.response.billing):
            _add_bill(count, billing)
        if state.request.dialect.billed_by:
            with suppress(Reject):
                _add_asked(count, state.request, outcome.usage)
        return count


def reported_count(usage: Usage, billing: Billing | None) -> Count:
    count = Tally(0).so_far(usage, generates=False)
    if billing:
        _add_bill(count, billing)
    return count


def _weight(text: str) -> int:
    """Its size in bytes, but a letter of an alphabet such as Cyrillic counts as one: a token has several of them."""
    return len(text.encode("utf-8", "replace").translate(None, _FIRST_OF_TWO_BYTES))


def _add_asked(count: Count, request: InferenceRequest, usage: Usage | None) -> None:
    """What the reply does not count is billed as it was asked for."""
    asked = request.asked_units()
    guessed = {} if usage and usage.total_tokens else asked.tokens
    count.estimated = count.estimated and not asked.units.keys() <= count.units.keys()
    count.input_tokens = max(count.input_tokens, int(guessed.get("input_tokens", 0)))
    count.output_tokens = max(count.output_tokens, int(guessed.get("output_tokens", 0)))
    count.units = {**guessed, **asked.units, **count.units}


def _add_bill(count: Count, billing: Billing) -> None:
    count.units = billing.units
    for model, usage, own_billing, is_in_usage in billing.side_work:
        side = Count(
            usage.input_tokens or 0,
            usage.output_tokens or 0,
            usage.cached_tokens or 0,
            usage.cache_write_tokens or 0,
            units=own_billing.units,
        )
        count.side_work += ((model[:MAX_NAME_CHARS], side),)
        if not is_in_usage:
            count.input_tokens += side.input_tokens
            count.output_tokens += side.output_tokens
            count.cached_tokens += side.cached_tokens

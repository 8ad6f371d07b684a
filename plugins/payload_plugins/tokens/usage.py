import sys
from datetime import UTC, datetime
from time import perf_counter
from typing import Any, Self

from pydantic import Field, model_validator

from payload_plugins.prices import report
from payload_plugins.prices.book import PriceBook
from payload_plugins.prices.configured import Prices
from payload_plugins.prices.price import Price
from payload_plugins.tokens.client_headers import private
from payload_plugins.tokens.count import Count
from payload_plugins.tokens.estimate import estimate_input
from payload_plugins.tokens.rough import rough_input
from payload_plugins.tokens.tally import MAX_NAME_CHARS, Tally, answered_by, asked_model, may_use_tokens
from payload_processor import (
    CycleState,
    Event,
    HeaderName,
    InferenceRequest,
    InferenceResponse,
    Outcome,
    Parameters,
    PluginContext,
    Reject,
    dump_json,
)
from payload_processor.internal import CREDENTIAL_HEADERS, Follow, PartFollower, PartKey, keep_text

_LABELS = ("gen_ai_operation_name", "gen_ai_provider_name", "gen_ai_request_model")
_TOKEN_BUCKETS = tuple(4**power for power in range(14))
_FIRST_TOKEN_BUCKETS = (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60)
_DURATION_BUCKETS = tuple(2**power / 100 for power in range(17))
# Sending metadata costs far more than counting, so a running total goes out once it has grown by this many
# tokens and by this fraction of itself.
_STEP_TOKENS = 8
_STEP_FRACTION = 1 / 8


class TokenUsageParameters(Parameters):
    prices: dict[str, Prices] = Field(default_factory=dict)
    """Prices by model name or glob, all in one currency. An exact name wins, then the first glob that matches."""
    list_prices: bool | None = None
    """Whether models without a configured price take their vendor's list price. By default, only with no `prices`."""
    list_price_factor: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """Multiplies the list prices, which are in US dollars, for another currency or a discount. It turns them on."""
    records: bool = False
    """Whether to write one line of JSON for each request to standard output."""
    record_headers: list[HeaderName] = Field(default_factory=list)
    """Request headers to copy into each record, such as the one that says whom to bill."""

    @property
    def list_factor(self) -> float | None:
        is_on = (bool(self.list_price_factor) or not self.prices) if self.list_prices is None else self.list_prices
        return (self.list_price_factor or 1) if is_on else None

    @model_validator(mode="after")
    def _factor_has_a_use(self) -> Self:
        if self.list_price_factor and self.list_prices is False:
            raise ValueError("listPriceFactor has no effect with listPrices: false")
        return self

    @model_validator(mode="after")
    def _headers_can_be_recorded(self) -> Self:
        if self.record_headers and not self.records:
            raise ValueError("recordHeaders needs records: true")
        for name in self.record_headers:
            if name in CREDENTIAL_HEADERS:
                raise ValueError(f"{name} holds a credential; record a header that names the client instead")
        return self


class _Meter:
    __slots__ = ("first_token_at", "headers", "price", "publish_at", "tally")

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.headers: dict[str, str] | None = None
        self.first_token_at = 0.0
        self.publish_at = 1
        self.price: Price | None = None  # as found at the first token, for the running totals


class TokenUsage(PartFollower):
    """Reports each request's tokens, cost and timing as metrics, Envoy metadata and JSON records.

    It changes no reply and holds back no stream. Where the backend gives no counts, as when a stream is aborted,
    it reports an estimate that is marked as one.
    """

    observes_only = True
    counts_only = True
    needs_both_directions = True

    def __init__(self, parameters: TokenUsageParameters, context: PluginContext) -> None:
        self._context = context
        factor = parameters.list_factor
        self.prices = PriceBook(parameters.prices, factor) if parameters.prices or factor else None
        self._records = parameters.records
        self._record_headers = parameters.record_headers
        self.private_headers = private(parameters.record_headers)
        metrics = context.metrics
        self._tokens = metrics.histogram(
            "gen_ai_client_token_usage",
            "Input and output tokens of one request.",
            [*_LABELS, "gen_ai_token_type", "estimated"],
            buckets=_TOKEN_BUCKETS,
        )
        self._first_token = metrics.histogram(
            "gen_ai_server_time_to_first_token_seconds",
            "From a request's arrival to the first token of its streamed reply.",
            _LABELS,
            buckets=_FIRST_TOKEN_BUCKETS,
        )
        self._duration = metrics.histogram(
            "gen_ai_server_request_duration_seconds",
            "From a request's arrival to its end.",
            [*_LABELS, "error_type"],
            buckets=_DURATION_BUCKETS,
        )
        self._cost = metrics.counter("payload_processor_cost_total", "What requests cost.", [*_LABELS, "estimated"])

    def link(self) -> None:
        for name in sorted(self.prices.backends if self.prices else ()):
            if not self._context.has_backend(name):
                raise ValueError(f'a price names the backend "{name}", which translate does not have')

    def describe_prices(self) -> tuple[list[tuple[str, str]], list[str]]:
        profiles = self._context.profiles.values()
        own = [one for one in profiles if any(member.plugin is self for member in one.request)]
        return report.describe(self.prices, own or profiles) if self.prices else ([], [])

    def process_request(self, state: CycleState, request: InferenceRequest) -> None:
        if not may_use_tokens(request):
            return
        meter = state[self] = _Meter(tally := Tally(0))
        if self._record_headers:
            meter.headers = {name: request.headers.get(name, "")[:MAX_NAME_CHARS] for name in self._record_headers}
        if request.dialect.operation == "other":
            return
        try:
            if rough := rough_input(state):
                request.check_keys()
            tally.input_estimate, tally.is_rough = rough or estimate_input(request), bool(rough)
            state.ask_for_usage()
        except Reject:
            pass  # what to make of a body that we cannot read is up to the backend
        count, price = tally.so_far(None, generates=request.dialect.generates), self._price(state)
        _publish(state, count, price.cost(count) if price else None)

    def process_response_event(self, state: CycleState, response: InferenceResponse, event: Event) -> None:
        meter: _Meter | None = state.get(self)
        if meter is None or state.cached:
            return
        meter.tally.add(response, event)
        if meter.tally.output_estimate >= meter.publish_at:
            self._publish_so_far(state, response, meter)

    def follow_part(self, state: CycleState, response: InferenceResponse, key: PartKey) -> Follow | None:
        meter: _Meter | None = state.get(self)
        if meter is None or state.cached:
            return keep_text

        def count(text: str) -> None:
            if meter.tally.add_text(text) >= meter.publish_at:
                self._publish_so_far(state, response, meter)

        return count if meter.tally.is_current(response) else None

    def _publish_so_far(self, state: CycleState, response: InferenceResponse, meter: _Meter) -> None:
        if not meter.first_token_at:
            meter.first_token_at, meter.price = perf_counter(), self._price(state)
        tokens = meter.tally.output_estimate
        meter.publish_at = tokens + max(_STEP_TOKENS, int(tokens * _STEP_FRACTION))
        count = meter.tally.so_far(response.usage, generates=True)
        _publish(state, count, meter.price.cost(count) if meter.price else None)

    def on_finish(self, state: CycleState, outcome: Outcome) -> None:
        meter: _Meter | None = state.pop(self, None)
        operation = state.request.dialect.operation
        if meter is None or (operation == "other" and outcome.usage is None):
            return
        count = meter.tally.final(state, outcome)
        cost = self.prices.final_cost(state, count) if self.prices else None
        _publish(state, count, cost)
        duration = perf_counter() - state.started_at
        first_token = meter.first_token_at - state.started_at if meter.first_token_at and _is_stream(state) else None

        labels = (operation, state.backend or "upstream", asked_model(state.request))
        estimated = "true" if count.estimated else "false"
        self._duration.labels(*labels, _error_type(outcome)).observe(duration)
        if first_token is not None:
            self._first_token.labels(*labels).observe(first_token)
        if count.total_tokens:
            self._tokens.labels(*labels, "input", estimated).observe(count.input_tokens)
            if state.request.dialect.generates or count.output_tokens:
                self._tokens.labels(*labels, "output", estimated).observe(count.output_tokens)
        if cost is not None and not count.is_nothing:
            self._cost.labels(*labels, estimated).inc(cost)
        if self._records:
            _write(
                _describe(state, outcome, count)
                | {
                    "cost": cost,
                    "time_to_first_token_seconds": first_token and round(first_token, 6),
                    "duration_seconds": round(duration, 6),
                    "headers": meter.headers or {},
                }
            )

    def _price(self, state: CycleState) -> Price | None:
        return None if self.prices is None else self.prices.for_request(state)


def _publish(state: CycleState, count: Count, cost: float | None) -> None:
    """Sets Envoy's metadata."""
    metadata = state.metadata
    metadata["input_tokens"] = count.input_tokens
    metadata["output_tokens"] = count.output_tokens
    metadata["total_tokens"] = count.total_tokens
    metadata["tokens_estimated"] = count.estimated
    if cost is not None or "cost" in metadata:  # Envoy would keep the cost of a model since replaced
        metadata["cost"] = cost


def _is_stream(state: CycleState) -> bool:
    try:
        return state.request.stream
    except Reject:
        return False


def _error_type(outcome: Outcome) -> str:
    if outcome.status is not None and outcome.status >= 400:
        return str(outcome.status)
    return "" if outcome.kind == "completed" else outcome.kind


def _describe(state: CycleState, outcome: Outcome, count: Count) -> dict[str, Any]:
    return {
        "kind": "usage",  # the access log may share the output, and repeats the cost
        "time": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "request_id": state.request_id[:MAX_NAME_CHARS],
        "api": state.request.dialect.name,
        "backend": state.backend,
        "model": asked_model(state.request),
        "response_model": answered_by(state) or None,
        "stream": _is_stream(state),
        "outcome": outcome.kind,
        "status": outcome.status,
        "input_tokens": count.input_tokens,
        "output_tokens": count.output_tokens,
        "total_tokens": count.total_tokens,
        "cached_tokens": count.cached_tokens,
        "cache_write_tokens": count.cache_write_tokens,
        "reasoning_tokens": count.reasoning_tokens,
        "estimated": count.estimated,
        **({"units": dict(count.units)} if count.units else {}),
        **{name: value for name in ("client", "user", "key_name") if (value := getattr(state, name)) is not None},
        **({"cached": True} if state.cached else {}),
    }


def _write(record: dict[str, Any]) -> None:
    """In one write, so that the lines of several workers do not mix. Not a log line, which a level could drop."""
    sys.stdout.buffer.write(dump_json(record) + b"\n")
    sys.stdout.buffer.flush()

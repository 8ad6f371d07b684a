from payload_processor import CycleState, InferenceRequest, InferenceResponse, Outcome, PluginContext


class Audit:
    """Tells the backend, the access log and Prometheus which team asked."""

    needs_both_directions = True

    def __init__(self, context: PluginContext) -> None:
        self._requests = context.metrics.counter("acme_requests_total", "Requests by team.", ["team", "outcome"])

    def process_request(self, state: CycleState, request: InferenceRequest) -> None:
        if request.has_fields:
            request.body["user"] = state["team"]

    def post_process(self, state: CycleState, response: InferenceResponse) -> None:
        state.metadata["audit"] = f"{state['team']} {response.status}"

    async def on_finish(self, state: CycleState, outcome: Outcome) -> None:
        self._requests.labels(state["team"], outcome.kind).inc()

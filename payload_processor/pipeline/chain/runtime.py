"""What one worker keeps across requests and config reloads."""

from collections.abc import Hashable
from typing import Any, Protocol

from payload_processor.api.contracts.translation import SideReply
from payload_processor.api.limits import DEFAULT_LIMITS, Limits
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.api.network.http import HttpCall, Incoming
from payload_processor.observability.metrics import CoreMetrics, MetricRegistry
from payload_processor.pipeline.capacity.admission import Admission
from payload_processor.pipeline.capacity.memory import MemoryBudget
from payload_processor.pipeline.capacity.overload import Refusals
from payload_processor.pipeline.chain.pipeline import Pipeline
from payload_processor.pipeline.chain.state_folder import StateFolder, default_state_dir
from payload_processor.pipeline.chain.trace import Tracer


class ScriptedNetwork(Protocol):
    """Answers, in a test, whatever the processor itself would send."""

    async def open(self, call: HttpCall) -> Incoming: ...

    def side_reply(self, request: InferenceRequest) -> SideReply | None:
        """The answer to a side call, in the API that it calls."""


class Runtime:
    pipeline: Pipeline  # the one that new requests get

    def __init__(self, limits: Limits = DEFAULT_LIMITS, *, workers: int = 1, offline: bool = False) -> None:
        self.limits = limits
        self.workers = workers
        self.offline = offline
        self.state = StateFolder(default_state_dir(), "unserved", writes=False)  # a worker has a real one
        self.access_log = False  # whether Envoy writes one, and so wants to be told about each request
        self.registry = MetricRegistry(limits.max_label_values)
        self.metrics = CoreMetrics(self.registry)
        self.tracer: Tracer | None = None  # besides `pipeline.tracers`, which are plugins
        self.network: ScriptedNetwork | None = None
        self.shared: dict[Hashable, Any] = {}
        self.memory = MemoryBudget(limits.max_held_bytes, self.registry)
        self.refusals = Refusals(self.metrics.refusals)
        self.admission: Admission | None = None  # a server's; the test kit lets every request through

"""The worker's Prometheus metrics: the core's own, and a registry that plugins add to."""

import logging
import math
import os
import re
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from prometheus_client import CollectorRegistry, GCCollector, Metric, PlatformCollector, ProcessCollector

from payload_processor.api.context import Series
from payload_processor.observability.output import DroppedLines
from payload_processor.observability.series import Counter, Gauge, Histogram, Reading

log = logging.getLogger(__name__)
OTHER = "other"
MAX_LABEL_CHARS = 200
# llm-d's buckets, so that its dashboards keep working.
HOOK_BUCKETS = (0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1)
TTFT_BUCKETS = (0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30)
DELAY_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_NAME = re.compile(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*")


class BoundedMetric:
    """A metric whose labels take a bounded number of values, whatever clients send."""

    def __init__(self, family: Metric, labels: Sequence[str], create: Callable[[], Any], max_values: int) -> None:
        self.kind = (family.type, tuple(labels))
        self._family = family
        self._labels = tuple(labels)
        self._create = create
        self._max_values = max_values
        self._seen: list[set[str]] = [set() for _ in labels]
        self._full: set[str] = set()
        self._series: dict[tuple[str, ...], Any] = {} if labels else {(): create()}

    def labels(self, *values: str) -> Series:
        series: Series | None = self._series.get(values)
        if series is None:
            if len(values) != len(self._labels):
                raise ValueError(f"the metric {self._family.name} takes {len(self._labels)} label values")
            admitted = tuple(map(self._admit, self._labels, values, self._seen))
            series = self._series.get(admitted) or self._series.setdefault(admitted, self._create())
        return series

    def _admit(self, label: str, value: str, seen: set[str]) -> str:
        value = str(value)[:MAX_LABEL_CHARS].encode("utf-8", "replace").decode()
        if value not in seen and len(seen) >= self._max_values:
            if label not in self._full:
                self._full.add(label)
                problem = 'the label %s of %s has %d values, so further ones count as "other"; see --max-label-values'
                log.warning(problem, label, self._family.name, self._max_values)
            return OTHER
        seen.add(value)
        return value

    def describe(self) -> list[Metric]:
        return [self._family]

    def collect(self) -> list[Metric]:
        family = Metric(self._family.name, self._family.documentation, self._family.type)
        for values, series in list(self._series.items()):
            series.write(family, dict(zip(self._labels, values, strict=True)))
        return [family]


class MetricRegistry:
    """Lives as long as its worker."""

    def __init__(self, max_label_values: int) -> None:
        self.registry = CollectorRegistry()
        self._max_label_values = max_label_values
        self._metrics: dict[str, BoundedMetric] = {}

    def counter(self, name: str, help: str, labels: Sequence[str] = ()) -> BoundedMetric:
        return self._get(Metric(name.removesuffix("_total"), help, "counter"), labels, Counter)

    def gauge(self, name: str, help: str, labels: Sequence[str] = ()) -> BoundedMetric:
        return self._get(Metric(name, help, "gauge"), labels, Gauge)

    def reading(self, name: str, help: str, read: Callable[[], float]) -> None:
        self._get(Metric(name, help, "gauge"), (), lambda: Reading(read))

    def histogram(self, name: str, help: str, labels: Sequence[str] = (), *, buckets: Sequence[float]) -> BoundedMetric:
        if "le" in labels:
            raise ValueError(f'the histogram {name} cannot have a label "le", which names its buckets')
        bounds = sorted({*map(float, buckets), math.inf})
        return self._get(Metric(name, help, "histogram"), labels, lambda: Histogram(bounds))

    def _get(self, family: Metric, labels: Sequence[str], create: Callable[[], Any]) -> BoundedMetric:
        name = family.name
        if name not in self._metrics:
            for word in (name.replace(":", "_"), *labels):
                if not _NAME.fullmatch(word):
                    raise ValueError(f'"{word}" cannot name a metric or a label: use letters, digits and _')
            metric = BoundedMetric(family, labels, create, self._max_label_values)
            self.registry.register(metric)
            self._metrics[name] = metric
        if self._metrics[name].kind != (family.type, tuple(labels)):
            raise ValueError(f"the metric {name} already exists with another type or other labels")
        return self._metrics[name]


class CoreMetrics:
    """`ipp_*` are llm-d's names, with its meanings."""

    def __init__(self, metrics: MetricRegistry) -> None:
        info = metrics.gauge("ipp_info", "The running build; always 1.", ["commit", "build_ref"])
        info.labels(os.environ.get("PAYLOAD_PROCESSOR_COMMIT", ""), version("payload-processor")).set(1)
        self.successes = metrics.counter(
            "ipp_success_total", "Request bodies that passed all request plugins."
        ).labels()
        self.hook_seconds = metrics.histogram(
            "ipp_plugin_duration_seconds",
            "Time in one call of a plugin's hook.",
            ["extension_point", "plugin_type", "plugin_name"],
            buckets=HOOK_BUCKETS,
        )
        self.ttft_seconds = metrics.histogram(
            "ipp_request_ttft_seconds",
            "From request headers to the first response chunk, where the processor sees response bodies.",
            ["model"],
            buckets=TTFT_BUCKETS,
        )
        self.requests = metrics.counter(
            "payload_processor_requests_total", "Requests that have ended.", ["profile", "outcome"]
        )
        self.in_flight = metrics.gauge("payload_processor_requests_in_flight", "Requests being processed.").labels()
        self.refusals = metrics.counter(
            "payload_processor_overload_refusals_total", "Requests refused for lack of time or memory.", ["reason"]
        )
        self.queue_seconds = metrics.histogram(
            "payload_processor_queue_wait_seconds",
            "How long a request waited for its turn, among those that had to wait.",
            buckets=DELAY_BUCKETS,
        ).labels()
        self.loop_lag = metrics.histogram(
            "payload_processor_event_loop_lag_seconds",
            "How late a timer fires. Every chunk of an open stream waits about as long.",
            buckets=DELAY_BUCKETS,
        ).labels()
        self.plugin_errors = metrics.counter(
            "payload_processor_plugin_errors_total", "Hooks that raised or ran out of time.", ["plugin_name", "hook"]
        )
        self.plugin_skips = metrics.counter(
            "payload_processor_plugin_skips_total",
            "Requests that went on without a plugin, because of its onError: skip.",
            ["plugin_name", "hook", "reason"],
        )
        self.stream_errors = metrics.counter(
            "payload_processor_stream_errors_total", "Backend streams that broke.", ["violation"]
        )
        self.lost_changes = metrics.counter(
            "payload_processor_lost_changes_total", "Plugins' changes that came too late to apply.", ["target"]
        )


class ServiceMetrics:
    """What is counted once for the whole service, however many workers it has."""

    def __init__(self) -> None:
        metrics = MetricRegistry(max_label_values=2)
        self.collect = metrics.registry.collect
        self.reloads = metrics.counter(
            "payload_processor_config_reloads_total", "Reloads of the config or the certificate.", ["result"]
        )
        for result in ("success", "failure"):  # `increase()` misses the first count of a series that was absent
            self.reloads.labels(result)
        self.last_reload_successful = metrics.gauge(
            "payload_processor_config_last_reload_successful", "0 while a refused config or certificate is on disk."
        ).labels()
        self.last_reload_successful.set(1)
        self.worker_restarts = metrics.counter(
            "payload_processor_worker_restarts_total", "Workers that were started in place of one that ended."
        ).labels()


def add_process_metrics(registry: CollectorRegistry) -> None:
    for collector in (ProcessCollector, PlatformCollector, GCCollector):
        collector(registry=registry)
    registry.register(DroppedLines())

"""Prometheus metrics of the runs that this process executes. A run is counted once, when it has ended."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sized
from itertools import accumulate

import trio
from msgspec.structs import asdict
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from lcdata._core.faults import fault_counts
from lcdata.engine import Run, Usage
from lcdata.runtime.admission import Admission
from lcdata.runtime.telemetry.stalls import StallMonitor
from lcdata.workspace.versions import Workspace

Load = Callable[[], tuple[int, int]]  # returns how many runs are running, and how many are queued

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, float("inf"))
_STEPS_AT_ONCE = 1000
_MAX_NODES = 1000
_NO_USAGE = Usage()


class Metrics:
    def __init__(
        self, workspace: Workspace, stalls: StallMonitor, queue: Admission, load: Load, conversations: Sized
    ) -> None:
        self.registry = registry = CollectorRegistry()
        self._workspace = workspace
        self._named: set[str] = set()

        def seconds(name: str, what: str, *labels: str) -> Histogram:
            return Histogram(f"lcdata_{name}_seconds", what, labels, registry=registry, buckets=_SECONDS)

        self._runs = Counter("lcdata_runs", "Runs that have ended", ["node", "status"], registry=registry)
        self._suspensions = Counter(
            "lcdata_suspensions", "Times that a durable run was suspended", ["node"], registry=registry
        )
        self._tokens = Counter("lcdata_tokens", "Tokens of models", ["node", "kind"], registry=registry)
        self._usage = Counter(
            "lcdata_usage", "What providers were used for", ["node", "unit"], registry=registry
        )
        self._cost = Counter("lcdata_cost_dollars", "The known cost of requests", ["node"], registry=registry)
        self._unknown_costs = Counter(
            "lcdata_unknown_cost_requests", "Requests whose cost is unknown", ["node"], registry=registry
        )
        self._durations = seconds("run_duration", "From a run's acceptance to its end", "node", "status")
        self._chunks = seconds("first_chunk", "From a run's acceptance to its first chunk", "node", "kind")
        self._cancels = seconds("cancel", "From the request to stop until the work has stopped", "kind")
        self._steps = _StepDurations()
        registry.register(self._steps)
        running = Gauge("lcdata_runs_running", "Runs in progress", registry=registry)
        running.set_function(lambda: load()[0])
        waiting = Gauge("lcdata_queue_depth", "Queued runs", registry=registry)
        waiting.set_function(lambda: load()[1])
        held = Gauge("lcdata_queue_bytes", "Estimated memory of waiting runs' inputs", registry=registry)
        held.set_function(lambda: queue.waiting_bytes)
        active = Gauge("lcdata_conversations_active", "Conversations in progress", registry=registry)
        active.set_function(lambda: len(conversations))
        self._conversations = Counter(
            "lcdata_conversations", "Conversations that have ended", ["node", "reason"], registry=registry
        )
        registry.register(_FaultsAndStalls(stalls))
        ProcessCollector(registry=registry)

    async def count(self, run: Run) -> None:
        record, node = run.record, self._label(run.record.node)
        if record.status == "suspended":  # the activation that ends the run has all its steps and usage
            self._suspensions.labels(node).inc()
            return
        if record.usage != _NO_USAGE:
            self._count_usage(run, node)
        if run.provisional:  # a discarded speculative run counts only towards usage and cost
            return
        self._runs.labels(node, record.status).inc()
        self._durations.labels(node, record.status).observe((record.duration_ms or 0) / 1000)
        for kind, ms in record.first_chunk_ms.items():
            self._chunks.labels(node, kind).observe(ms / 1000)
        for kind, taken in run.cancel_durations:
            self._cancels.labels(kind).observe(taken)
        for start in range(0, len(record.steps), _STEPS_AT_ONCE):
            if start:
                await trio.lowlevel.checkpoint()
            for step in record.steps[start : start + _STEPS_AT_ONCE]:
                if step.node is not None and step.duration_ms is not None:
                    self._steps.observe(self._label(step.node), step.status, step.duration_ms / 1000)

    def count_conversation(self, node: str, reason: str) -> None:
        self._conversations.labels(self._label(node), reason).inc()

    def _count_usage(self, run: Run, node: str) -> None:
        usage = run.record.usage
        for kind, tokens in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            if tokens > 0:
                self._tokens.labels(node, kind).inc(tokens)
        for unit, amount in asdict(usage).items():
            if amount > 0:
                self._usage.labels(node, unit).inc(amount)
        self._cost.labels(node).inc(run.spending.known)
        self._unknown_costs.labels(node).inc(run.spending.unknown_requests)

    def _label(self, node: str) -> str:
        """Return a node's label, from a bounded set: drafts and models can invent any number of names."""
        if node not in self._named:
            if node.partition("/")[0] not in self._workspace.serving or len(self._named) >= _MAX_NODES:
                return "(other)"
            self._named.add(node)
        return node


class _FaultsAndStalls(Collector):
    def __init__(self, stalls: StallMonitor) -> None:
        self._stalls = stalls

    def collect(self) -> Iterator[CounterMetricFamily]:
        faults = CounterMetricFamily("lcdata_faults", "Unexpected exceptions", labels=["kind"])
        for kind, count in ({"run": 0} | fault_counts()).items():
            faults.add_metric([kind], count)
        yield faults
        yield CounterMetricFamily("lcdata_stalls", "Task steps of over 100 ms", self._stalls.count)


class _StepDurations(Collector):
    """A histogram without the client's locks and label checks, which would cost a fifth of a step."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str, str], list[float]] = {}  # each bucket's own count, and then the sum

    def observe(self, node: str, status: str, seconds: float) -> None:
        if (row := self._rows.get((node, status))) is None:
            row = self._rows[node, status] = [0.0] * (len(_SECONDS) + 1)
        row[bisect_left(_SECONDS, seconds)] += 1
        row[-1] += seconds

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(
            "lcdata_step_duration_seconds", "Steps, by the node that they call", labels=["node", "status"]
        )
        for labels, (*counts, total) in self._rows.copy().items():
            buckets = zip(map(floatToGoString, _SECONDS), accumulate(counts), strict=True)
            family.add_metric(labels, list(buckets), total)
        yield family

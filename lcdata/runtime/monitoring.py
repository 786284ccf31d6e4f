"""Connects a runtime to its Prometheus metrics."""

from prometheus_client import CollectorRegistry

from lcdata.runtime.registry import RunRegistry
from lcdata.runtime.runtime import Runtime
from lcdata.runtime.telemetry.metrics import Metrics


def measure(runtime: Runtime, run_registry: RunRegistry) -> CollectorRegistry:
    """Start collecting the runtime's metrics, once, and return their registry, which any thread may read."""
    if not isinstance(runtime.metrics, Metrics):
        runtime.metrics = Metrics(
            runtime.workspace, runtime.stalls, run_registry.load, lambda: runtime.admission.waiting_bytes
        )
    return runtime.metrics.registry

"""The most that torch held during a call, beyond the inputs."""

from attnbench.core.metrics.base import AsvForm, Limit, Metric

METRICS = [
    Metric(
        name="memory",
        title="peak memory",
        label="Peak memory",
        unit="bytes",
        words=("less memory", "more memory"),
        limit=Limit(red="more-memory"),
        samples=lambda measurement: [measurement.peak_bytes],
        floor=0.02,
        asv=AsvForm(function="track_peak_memory", type="memory"),
    )
]

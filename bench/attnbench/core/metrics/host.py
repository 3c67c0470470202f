"""How long a call takes to return. Like the device's time, it is sampled in rounds."""

from attnbench.core.metrics.base import Limit, Metric

METRICS = [
    Metric(
        name="host",
        title="host time",
        label="Host time",
        unit="seconds",
        words=("faster", "slower"),
        limit=Limit(red="slower", share=0.25, slack=10e-6),
        samples=lambda measurement: [measurement.host_seconds],
        followed=False,
        timed=True,
    )
]

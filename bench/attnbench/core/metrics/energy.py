"""What the whole card draws for one call, under `timing: sustained`."""

from attnbench.core.metrics.base import Limit, Metric

METRICS = [
    Metric(
        name="joules",
        title="energy",
        label="Energy",
        unit="joules",
        words=("less energy", "more energy"),
        limit=Limit(red=None, share=0.05),  # at the power cap it follows the time, which is gated
        followed=False,
        timed=True,
    )
]

"""How many kernels, copies and memsets a call puts on the GPU."""

from attnbench.core.metrics.base import Limit, Metric

METRICS = [
    Metric(
        name="launches",
        title="launches",
        label="Launches",
        unit="launches",
        words=("fewer launches", "more launches"),
        limit=Limit(red=None),
        collect=lambda trial: {"launches": trial.launches} if trial.launches else {},
        followed=False,
    )
]

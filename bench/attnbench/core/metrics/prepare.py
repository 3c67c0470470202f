"""What an entry's `prepare` function costs, so that work cannot move there unseen."""

from collections.abc import Mapping

from attnbench.core.metrics.base import Limit, Metric, Trial


def _collect_seconds(trial: Trial) -> Mapping[str, float]:
    """The least, as the first call may compile."""
    times = trial.prepare_times
    return {"prepare_seconds": min(times)} if times else {}


def _collect_bytes(trial: Trial) -> Mapping[str, float]:
    return {"prepare_bytes": trial.prepare_bytes()} if trial.prepare_times else {}


METRICS = [
    Metric(
        name="prepare_seconds",
        title="prepare's time",
        label="Prepare time",
        unit="seconds",
        words=("faster", "slower"),
        limit=Limit(red="slower", share=1.0, slack=2e-3),  # a few wall-clock readings
        collect=_collect_seconds,
        followed=False,
        timed=True,
    ),
    Metric(
        name="prepare_bytes",
        title="prepare's memory",
        label="Prepare memory",
        unit="bytes",
        words=("less memory", "more memory"),
        limit=Limit(red="more-memory", slack=2**16),
        collect=_collect_bytes,
        followed=False,
    ),
]

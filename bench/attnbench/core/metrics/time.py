"""A call's time on the device. It is sampled in rounds, so that a gate can pair them."""

from attnbench.core.metrics.base import AsvForm, Limit, Metric

METRICS = [
    Metric(
        name="time",
        title="time",
        label="Runtime",
        unit="seconds",
        words=("faster", "slower"),
        limit=Limit(red="slower"),
        samples=lambda measurement: measurement.samples,
        timed=True,
        asv=AsvForm(function="track_time", type="time"),
    )
]

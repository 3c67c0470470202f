"""The root mean square error against float64, on the inputs that are timed."""

from collections.abc import Mapping

from attnbench.core.metrics.base import Limit, Metric
from attnbench.core.results import Errors

_FIGURES = {"max": "error_max", "rms": "error", "naive_rms": "error_naive"}
FP32_NOISE = 1e-6  # what another order of the same sums may add


def error_figures(errors: Errors) -> Mapping[str, float]:
    return {figure: getattr(errors, key) for key, figure in _FIGURES.items()}


METRICS = [
    Metric(
        name="error",
        title="error",
        label="Error",
        unit="rms",
        words=("more accurate", "less accurate"),
        # Other tiles move it by a fifth. One bit less doubles it.
        limit=Limit(red="less-accurate", share=0.5, slack=FP32_NOISE),
        parts=_FIGURES,
        method=lambda measurement: measurement.error_has_rounding,
        floor=0.5,
    )
]

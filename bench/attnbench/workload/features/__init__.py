"""What a case may have beyond dense attention on random inputs. Each is an axis of every sweep.

A new feature is a file here and a line below. `base.Feature` says what it may define.
"""

from collections.abc import Mapping
from importlib import import_module

from attnbench.workload.features.base import Feature

# In the order in which they act.
_MODULES = (
    "requests",
    "inputs",
    "model",
    "scale",
    "softcap",
    "score",
    "mask",
    "sinks",
    "head_dim_v",
    "latent",
    "paging",
    "shared_prefix",
    "fp8",
    "timing",
)

FEATURES: Mapping[str, Feature] = {
    feature.name: feature
    for module in _MODULES
    for feature in import_module(f"{__name__}.{module}").FEATURES
}

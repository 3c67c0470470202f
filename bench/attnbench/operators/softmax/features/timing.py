"""`timing`, which every operator has."""

from attnbench.core import timing
from attnbench.operators.softmax.features.base import Feature


class Timing(timing.Timing, Feature):
    pass

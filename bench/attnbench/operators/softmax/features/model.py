"""`model` and `tp`, as features of softmax."""

from attnbench.operators import model_axis
from attnbench.operators.softmax.features.base import Feature


class ModelLayers(model_axis.ModelLayers, Feature):
    pass


class TensorParallel(model_axis.TensorParallel, Feature):
    pass

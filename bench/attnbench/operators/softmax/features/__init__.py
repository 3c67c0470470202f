"""What a case may have beyond dense attention on random inputs. Each is an axis of every sweep.

A new feature is a file here and a line below. `base.Feature` says what it may define.
"""

from attnbench.core import timing
from attnbench.operators import model_axis
from attnbench.operators.softmax.features.base import Feature
from attnbench.operators.softmax.features.fp8 import Fp8
from attnbench.operators.softmax.features.inputs import InputValues
from attnbench.operators.softmax.features.mask import Mask
from attnbench.operators.softmax.features.paging import Paging
from attnbench.operators.softmax.features.requests import Requests
from attnbench.operators.softmax.features.scale import Scale
from attnbench.operators.softmax.features.score import Score
from attnbench.operators.softmax.features.shared_prefix import SharedPrefix
from attnbench.operators.softmax.features.sinks import Sinks
from attnbench.operators.softmax.features.softcap import Softcap
from attnbench.operators.softmax.features.top_k import TopK
from attnbench.operators.softmax.features.value_size import HeadDimV, Latent


# Other operators have these too. Here they also need the hooks that softmax calls.
class ModelLayers(model_axis.ModelLayers, Feature): ...


class TensorParallel(model_axis.TensorParallel, Feature): ...


class Timing(timing.Timing, Feature): ...


_IN_ACTING_ORDER = (
    Requests("requests"),
    InputValues("inputs"),
    ModelLayers(op="softmax"),
    TensorParallel("tp"),
    Scale("scale"),
    Softcap("softcap"),
    Score("score"),
    Mask("mask"),
    TopK("top_k"),
    Sinks("sinks"),
    HeadDimV("head_dim_v"),
    Latent("latent"),
    Paging("page_size"),
    SharedPrefix("shared_prefix"),
    Fp8("kv_dtype"),
    Timing("timing"),
)
FEATURES: dict[str, Feature] = {feature.name: feature for feature in _IN_ACTING_ORDER}

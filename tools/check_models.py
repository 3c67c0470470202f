"""Check the config reader against the models themselves.

    pip install transformers diffusers
    python tools/check_models.py [MODEL_TYPE ...]

For each model type that we accept, this runs tiny models on the CPU. It records every call that
reaches their attention function, their delta rule or their indexer's product, and compares the
calls and their numbers with what we read from the same config.json. Each config sets or omits a
few keys. We may refuse one, and transformers may fail to run one (both are counted), but where both
succeed they must agree. MLA's absorbed form is not checked: transformers runs the expanded one.
"""

import json
import sys
import tempfile
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from check_models_calls import SPARSE_TOKENS, UNDESCRIBED, Calls, observe
from check_models_configs import SIZE, configs

from attnbench.models import AnyLayer, Layer, Model, read_model
from attnbench.models.families import FAMILIES, WRAPPERS


def calls_of(model: Model) -> Calls:
    """A layer with pooled keys says how many keys its last query sees in all."""
    calls: Calls = [
        (n, True)
        for n, count in model.left_out
        if n in UNDESCRIBED.values()
        for _ in range(count or 0)
    ]
    for layer, count, caches in model.kinds:
        if isinstance(layer, Layer) and layer.pool:
            layer = replace(layer, top_k=layer.axes(SPARSE_TOKENS, reads_a_cache=False)["top_k"])
        calls += [(layer, True)] * caches + [(layer, False)] * (count - caches)
    return calls


def comparable(calls: Calls) -> Counter[Any]:
    def rounded(layer: AnyLayer | str) -> AnyLayer | str:
        if not isinstance(layer, Layer):
            return layer
        return replace(layer, absorbed=None, scale=round(layer.scale or layer.head_dim**-0.5, 9))

    return Counter((rounded(layer), has_cache) for layer, has_cache in calls)


def wrong_default_sizes(model_type: str) -> list[str]:
    """A model of the default size is too large to run, so ask its config class."""
    if model_type not in FAMILIES or model_type not in transformers.CONFIG_MAPPING:
        return []
    ours, theirs = FAMILIES[model_type].defaults, transformers.CONFIG_MAPPING[model_type]()
    return [key for key in SIZE if key in ours and ours[key] != getattr(theirs, key)]


def check(model_type: str, folder: Path) -> bool:
    outcomes: Counter[str] = Counter()
    failure = ""
    for key in wrong_default_sizes(model_type):
        outcomes["DIFFER"] += 1
        print(f"  the default of {key}")
    for values in configs(model_type):
        (folder / "config.json").write_text(json.dumps(values))
        try:
            model = read_model(folder)
        except ValueError:
            outcomes["refused"] += 1
            continue
        try:
            ours, theirs = map(comparable, (calls_of(model), observe(folder, values, model)))
        except Exception as error:
            outcomes["do not run"] += 1
            failure = failure or repr(error)
            continue
        if ours == theirs:
            outcomes["agree"] += 1
        else:
            outcomes["DIFFER"] += 1
            print(f"  {values}\n    ours   {ours - theirs}\n    theirs {theirs - ours}")
    counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))
    print(f"{model_type}: {counts}", "" if outcomes["agree"] else failure, flush=True)
    return outcomes["agree"] > 0 and not outcomes["DIFFER"]


def main() -> int:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)
    model_types = sys.argv[1:] or [*FAMILIES, *WRAPPERS]
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        failed = [each for each in model_types if not check(each, Path(folder))]
    print(f"transformers {transformers.__version__}; failed: {', '.join(failed) or 'none'}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())

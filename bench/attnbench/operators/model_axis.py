"""The axes `model` and `tp`, which each built-in operator has: a model's layers, on one GPU."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from attnbench.core import values
from attnbench.core.errors import print_warning
from attnbench.core.feature import Feature, Objection, Point
from attnbench.core.files import find_file
from attnbench.core.nodes import Mistake, Node, fold, show, suggest, text_of
from attnbench.models import PRESETS, Model, fetch_config, is_hub_name, read_model

MOST_DECODE_QUERIES = 16  # speculative decoding verifies a few tokens a request
KIND = "the model's kind"  # in a point that `expand` made


class _Name(str):
    """Reads as the model's name in patterns and ids, and carries its layers to `expand`."""

    model: Model


class ModelLayers(Feature):
    description = "A preset, the path of a Hugging Face config.json, or a name on the Hub."
    schema = {"anyOf": [{"enum": list(PRESETS)}, {"type": ["string", "null"]}]}  # noqa: RUF012
    needs_support = False

    def __init__(self, op: str) -> None:
        super().__init__("model")
        self._op = op

    def read(self, node: Node, folder: Path) -> str | None:
        if values.is_off(node):
            return None
        model = _find_model(node, folder)
        if not model.is_counted:
            _say_there_is_no_total(model)
        name = _Name(model.name)
        name.model = model
        return name

    def file_named(self, text: str) -> str:
        return "" if fold(text) in map(fold, PRESETS) else text

    def stands_for(self, value: str) -> Sequence[str]:
        return "heads", "kv_heads", "head_dim"

    def expand(self, point: Point) -> Sequence[Point]:
        model, points = point[self.name].model, []
        keys = point.get("kv_len") or point.get("seq_len", 1)
        for kind in (each for each in model.kinds if each.layer.op == self._op):
            try:
                layer = kind.layer.shard(point.get("tp", 1))
            except ValueError as error:
                raise Objection("tp", f"{model.name}: {error}") from None
            axes = layer.axes(keys, reads_a_cache=_reads_a_cache(point))
            points.append({self.name: model.name, KIND: kind, **axes})
        return points

    def title(self, value: str) -> str:
        return value


class TensorParallel(Feature):
    description = "How many GPUs share the model's heads. Default: 1."
    needs_support = False

    def is_idle(self, case: Any) -> bool:
        return bool(case.feature(self.name) == 1)

    def objection(self, case: Any) -> str | None:
        return None if case.feature("model") else "tp divides a model's heads, so it needs `model`"


def _find_model(node: Node, folder: Path) -> Model:
    text = text_of(node, "a preset, a config.json or a name on the Hub")
    for name, model in PRESETS.items():
        if fold(name) == fold(text):
            return model
    try:
        with suppress(Mistake):
            return read_model(find_file(node, text, folder, in_a_folder="config.json"))
        if is_hub_name(text):
            return read_model(fetch_config(text, folder))
    except ValueError as error:
        raise Mistake(node.line, str(error)) from None
    advice = f"it is no preset and no file, nor OWNER/NAME for the Hub; {suggest(text, PRESETS)}"
    raise Mistake(node.line, f"unknown model {show(node)}: {advice}")


def _say_there_is_no_total(model: Model) -> None:
    left_out = "".join(f"; left out: {name}" for name, _ in model.left_out)
    why = "its config has no num_hidden_layers, so there is no total"
    print_warning(f"{model.name}: {why}{left_out}")


def _reads_a_cache(point: Point) -> bool:
    """Servers decode from the latent cache, and expand it to whole heads for a prefill."""
    queries = point.get("seq_len", 0)
    is_decoding = queries <= MOST_DECODE_QUERIES and point.get("kv_len", 0) > queries
    return point.get("pass", "forward") == "forward" and (is_decoding or "page_size" in point)

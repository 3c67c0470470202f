"""A model's attention layers, from a preset or a config.json, on one of `tp` GPUs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from attnbench.core import values
from attnbench.core.feature import Objection, Point
from attnbench.core.files import find_file
from attnbench.core.nodes import Mistake, Node, fold, show, suggest, text_of
from attnbench.models import PRESETS, Layer, Model, read_model
from attnbench.operators.softmax.features.base import Feature

if TYPE_CHECKING:
    from attnbench.operators.softmax.features.base import Case

MOST_DECODE_QUERIES = 16  # speculative decoding verifies a few tokens a request


class _Name(str):
    """Reads as the model's name in patterns and ids, and carries its layers to `expand`."""

    model: Model


class ModelLayers(Feature):
    description = "A preset, or the path of a Hugging Face config.json."
    schema = {"anyOf": [{"enum": list(PRESETS)}, {"type": ["string", "null"]}]}  # noqa: RUF012
    needs_support = False

    def read(self, node: Node, folder: Path) -> str | None:
        if values.is_off(node):
            return None
        model = _find_model(node, folder)
        name = _Name(model.name)
        name.model = model
        return name

    def file_named(self, text: str) -> str:
        return "" if fold(text) in map(fold, PRESETS) else text

    def stands_for(self, value: str) -> Sequence[str]:
        return "heads", "kv_heads", "head_dim"

    def expand(self, point: Point) -> Sequence[Point]:
        model, points = point[self.name].model, []
        for layer in model.layers:
            if layer.absorbed and _reads_a_cache(point):
                layer = layer.absorbed
            try:
                layer = layer.shard(point.get("tp", 1))
            except ValueError as error:
                raise Objection("tp", f"{model.name}: {error}") from None
            points.append({self.name: model.name, **_axes(layer)})
        return points

    def title(self, value: str) -> str:
        return value


class TensorParallel(Feature):
    description = "How many GPUs share the model's heads. Default: 1."
    needs_support = False

    def is_idle(self, case: Case) -> bool:
        return bool(case.feature(self.name) == 1)

    def objection(self, case: Case) -> str | None:
        return None if case.feature("model") else "tp divides a model's heads, so it needs `model`"


def _find_model(node: Node, folder: Path) -> Model:
    text = text_of(node, "a preset or a config.json")
    for name, model in PRESETS.items():
        if fold(name) == fold(text):
            return model
    try:
        with suppress(Mistake):
            return read_model(find_file(node, text, folder, in_a_folder="config.json"))
    except ValueError as error:
        raise Mistake(node.line, str(error)) from None
    advice = f"it is no preset and no file; {suggest(text, PRESETS)}"
    raise Mistake(node.line, f"unknown model {show(node)}: {advice}")


def _reads_a_cache(point: Point) -> bool:
    """Servers decode from the latent cache, and expand it to whole heads for a prefill."""
    queries = point.get("seq_len", 0)
    is_decoding = queries <= MOST_DECODE_QUERIES and point.get("kv_len", 0) > queries
    return point.get("pass", "forward") == "forward" and (is_decoding or "page_size" in point)


def _axes(layer: Layer) -> Point:
    """What the layer lacks is left open, so that a sweep may add it."""
    on = {name: value for name, value in vars(layer).items() if value and name != "absorbed"}
    return on | {"causal": layer.causal}

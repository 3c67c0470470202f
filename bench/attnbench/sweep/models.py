"""A point that names a model, as one step of it: the cases of all of its layers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from attnbench.core.case import ELEMENT_BYTES, Device
from attnbench.core.digest import digest
from attnbench.core.feature import Objection, Point
from attnbench.core.lengths import Run, format_runs, parse_runs, short
from attnbench.core.spec import Spec
from attnbench.core.steps import LayerCount, LayerKind, Share, Step
from attnbench.models import AnyLayer, Layer, Model
from attnbench.operators import DEFAULT_OPERATOR, KIND, OPERATORS
from attnbench.sweep.points import expand_point
from attnbench.text.wording import counted

_LENGTHS = ("requests", "batch", "tokens", "seq_len", "kv_len")


class Problem(NamedTuple):
    operator: Spec
    point: Point
    objection: Objection | None
    layers: int | None = None
    shares: tuple[Share, ...] = ()


def problems_of(operator: Spec, given: Point, device: Device, *, names_op: bool) -> list[Problem]:
    """A sweep that names its `op` gets that operator's layers alone, and so no whole step."""
    problems = [Problem(operator, *each) for each in expand_point(operator, given)]
    if not given.get("model") or any(each.objection for each in problems):
        return problems
    model: Model = given["model"].model
    has_lengths = given.get("requests") or given.get("seq_len")
    if model.is_counted:
        problems = [each._replace(layers=each.point[KIND].layers) for each in problems]
    if names_op or operator is not DEFAULT_OPERATOR or not has_lengths:
        return problems
    left_out = [LayerCount(name=name, layers=layers) for name, layers in model.left_out]
    for found in _of_other_operators(model, given, device):
        if isinstance(found, LayerCount):
            left_out.append(found)
        else:
            problems.append(found)
    if not (model.is_counted and problems):
        return problems
    problems.sort(key=lambda each: model.kinds.index(each.point[KIND]))
    runs = _runs_of(given)
    step = Step(
        model=model.name,
        **_words(given, runs, device),
        context=max(run.keys for run in runs),
        kinds=tuple(_kind(each, given, runs, device) for each in problems),
        left_out=tuple(left_out),
    )
    return [each._replace(shares=(Share(step, at),)) for at, each in enumerate(problems)]


def _of_other_operators(
    model: Model, given: Point, device: Device
) -> Iterator[Problem | LayerCount]:
    """They take the axes that they have too. A layer that cannot take them is left out."""
    for op, operator in OPERATORS.items():
        kinds = [kind for kind in model.kinds if kind.layer.op == op]
        if operator is DEFAULT_OPERATOR or not kinds:
            continue
        found = [*expand_point(operator, operator.in_step(_for(operator, given)))]
        objections = (
            objection or operator.objection(operator.make_case(point, device, "", {}))
            for point, objection in found
        )
        if why := next(filter(None, objections), None):
            for kind in kinds:
                yield LayerCount(name=f"{kind.layer.kind}, as {why}", layers=kind.layers)
        else:
            yield from (Problem(operator, point, None, point[KIND].layers) for point, _ in found)


def _for(operator: Spec, given: Point) -> Point:
    """Without softmax's own shape. `kv_dtype` stays, for `in_step`."""
    kept = {*operator.features, "pass", "dtype", "kv_dtype"}
    own = {name: value for name, value in given.items() if name in kept}
    if given.get("requests"):
        return own
    ((batch, queries, keys),) = _runs_of(given)
    return own | {"batch": batch, "seq_len": queries, "kv_len": keys}


def _runs_of(given: Point) -> tuple[Run, ...]:
    if notation := given.get("requests"):
        return parse_runs(notation)
    on = {name: given[name] for name in _LENGTHS if given.get(name)}
    sizes = DEFAULT_OPERATOR.resolve(on | {"head_dim": 1})
    return (Run(sizes["batch"], sizes["seq_len"], sizes["kv_len"]),)


def _kind(problem: Problem, given: Point, runs: tuple[Run, ...], device: Device) -> LayerKind:
    kind, point = problem.point[KIND], problem.point
    layer = kind.layer.shard(given.get("tp") or 1)
    if isinstance(layer, Layer) and given.get("window"):
        layer = replace(layer, window=given["window"])
    element = ELEMENT_BYTES[point.get("kv_dtype") or point.get("dtype") or _usual_dtype(device)]
    one = _cache_bytes(layer, runs, element, given.get("shared_prefix") or 0)
    shape = digest(sorted(layer.axes(1, reads_a_cache=False).items()))
    return LayerKind(
        name=layer.kind, layers=kind.layers, cache_bytes=kind.caches * one, shape=shape
    )


def _cache_bytes(layer: AnyLayer, runs: tuple[Run, ...], element: int, prefix: int) -> int:
    """What the requests keep of a prefix that they share is stored once."""
    own = {run.keys: layer.cache_bytes(run.keys - prefix, element) for run in runs}
    shared = max(layer.cache_bytes(keys, element) - size for keys, size in own.items())
    return shared + sum(run.requests * own[run.keys] for run in runs)


def _words(given: Point, runs: tuple[Run, ...], device: Device) -> Mapping[str, Any]:
    """Two points that differ in what is measured must get different words."""
    features, (first, *others) = DEFAULT_OPERATOR.features, runs
    start = [given.get("pass", "forward"), given.get("dtype") or _usual_dtype(device)]
    rest = [
        features[name].title(value) if name in features else f"{name} {value}"
        for name, value in given.items()
        if value and name not in ("model", "pass", "dtype", *_LENGTHS)
        if (name, value) != ("tp", 1)
    ]
    lengths = features["requests"].spell(format_runs(runs))
    rest = ["packed"] * bool(given.get("requests")) + rest
    new = "prefill" if first.queries == first.keys else f"{short(first.queries)} new"
    alike = lengths if others else f"{counted(first.requests, 'request')}, {new}"
    return {
        "workload": " · ".join([*start, lengths, *rest]),
        "family": " · ".join([*start, alike, *rest]),
    }


def _usual_dtype(device: Device) -> Any:
    return DEFAULT_OPERATOR.make_case({"seq_len": 1, "head_dim": 1}, device, "", {}).dtype

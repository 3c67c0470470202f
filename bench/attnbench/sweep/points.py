"""From a point of a matrix to its cases, and why some values cannot go together."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from attnbench.sweep.axes import DEFAULT_HEADS, STANDS_FOR, Value
from attnbench.workload import captured
from attnbench.workload.case import Case, Device
from attnbench.workload.features import FEATURES
from attnbench.workload.features.base import Objection, Point


def expand_point(given: Point) -> Iterator[tuple[Point, Objection | None]]:
    """With the axes that its features set. An objection waits, as `exclude` may drop the point."""
    points = [{name: value for name, value in given.items() if value is not None}]
    off = {name: None for name in ("window", *FEATURES) if given.get(name, True) is None}
    objection = None
    for name in [name for name in FEATURES if name in points[0]]:
        expanded = []
        for point in points:
            try:
                for implied in FEATURES[name].expand(point):
                    objection = objection or _clash(name, {**off, **point}, implied)
                    expanded.append({**point, **implied})
            except Objection as raised:
                objection = objection or raised
                expanded.append({"seq_len": 1, "head_dim": 1, **point})
        points = expanded
    return ((_with_defaults(point, given), objection) for point in points)


def _with_defaults(point: Point, given: Point) -> Point:
    defaults = {
        axis: value
        for name in point.keys() & FEATURES
        for axis, value in FEATURES[name].defaults(point).items()
        if axis not in given
    }
    return {**defaults, **point}


def make_case(point: Point, device: Device, impl: str, knobs: Mapping[str, Value]) -> Case:
    """`point` holds a value for some of the axes; the others take their defaults."""
    seq_len, head_dim = point["seq_len"], point["head_dim"]
    batch = point.get("batch") or max(1, point.get("tokens", 0) // seq_len)
    heads = point.get("heads", DEFAULT_HEADS)
    if "hidden" in point:
        heads = max(1, point["hidden"] // head_dim)
    case = Case(
        impl=impl,
        device=device,
        pass_=point.get("pass", "forward"),
        dtype=point.get("dtype", "bf16" if device == "cuda" else "fp32"),
        batch=batch,
        heads=heads,
        kv_heads=point.get("kv_heads") or heads,
        seq_len=seq_len,
        kv_len=point.get("kv_len") or seq_len,
        head_dim=head_dim,
        causal=point.get("causal", False),
        window=point.get("window"),
        knobs=tuple(sorted((name, value) for name, value in knobs.items() if value is not None)),
        features=tuple(sorted((name, point[name]) for name in point.keys() & FEATURES)),
        inputs_digest=captured.digest(point["inputs"]) if "inputs" in point else "",
    )
    on = tuple(pair for pair in case.features if not FEATURES[pair[0]].is_idle(case))
    return case if on == case.features else replace(case, features=on)


def find_objection(case: Case) -> Objection | None:
    if case.window is not None and not case.causal:
        return Objection("window", "a window needs `causal: true`")
    if case.heads % case.kv_heads:
        return Objection("kv_heads", f"kv_heads ({case.kv_heads}) must divide heads ({case.heads})")
    for feature in case.active_features if case.features or case.dtype == "fp8" else ():
        if why := feature.objection(case):
            return Objection(feature.name if case.feature(feature.name) else "dtype", why)
    return None


def _clash(feature: str, point: Point, implied: Point) -> Objection | None:
    for name, value in point.items():
        axis = STANDS_FOR.get(name, name)
        if axis in implied and name != feature and (axis != name or implied[axis] != value):
            return Objection(name, f"{feature} sets {axis} to {str(implied[axis]).lower()}")
    return None

"""From a point of a matrix to its cases, and why some values cannot go together."""

from collections.abc import Iterator

from attnbench.core.feature import Objection, Point
from attnbench.core.spec import Spec


def expand_point(operator: Spec, given: Point) -> Iterator[tuple[Point, Objection | None]]:
    """With the axes that its features set. An objection waits, as `exclude` may drop the point."""
    points = [{name: value for name, value in given.items() if value is not None}]
    off = {
        name: None
        for name in (*operator.optional, *operator.features)
        if given.get(name, True) is None
    }
    objection = None
    for name in [name for name in operator.features if name in points[0]]:
        expanded = []
        for point in points:
            try:
                for implied in operator.features[name].expand(point):
                    objection = objection or _clash(operator, name, {**off, **point}, implied)
                    expanded.append({**point, **implied})
            except Objection as raised:
                objection = objection or raised
                expanded.append({**dict.fromkeys(operator.required, 1), **point})
        points = expanded
    return ((_with_defaults(operator, point, given), objection) for point in points)


def _with_defaults(operator: Spec, point: Point, given: Point) -> Point:
    defaults = {
        axis: value
        for name in point.keys() & operator.features
        for axis, value in operator.features[name].defaults(point).items()
        if axis not in given
    }
    return {**defaults, **point}


def _clash(operator: Spec, feature: str, point: Point, implied: Point) -> Objection | None:
    for name, value in point.items():
        axis = operator.stands_for.get(name, name)
        if axis in implied and name != feature and (axis != name or implied[axis] != value):
            return Objection(name, f"{feature} sets {axis} to {str(implied[axis]).lower()}")
    return None

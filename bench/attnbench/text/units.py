"""Numbers as people read them."""

from collections.abc import Sequence

MISSING = "–"


def seconds(value: float | None) -> str:
    return _scaled(value, 1e-9, ("ns", "µs", "ms", "s"))


def size(value: float | None) -> str:
    return _scaled(value, 1, ("B", "kB", "MB", "GB", "TB"))


def bandwidth(value: float | None) -> str:
    return _scaled(value, 1e6, ("MB/s", "GB/s", "TB/s"))


def flop_rate(value: float | None) -> str:
    return _scaled(value, 1e6, ("MFLOP/s", "GFLOP/s", "TFLOP/s"))


def energy(value: float | None) -> str:
    return _scaled(value, 1e-6, ("µJ", "mJ", "J"))


def in_unit(value: float | None, unit: str) -> str:
    if show := {"seconds": seconds, "bytes": size, "joules": energy}.get(unit):
        return show(value)
    return MISSING if value is None else f"{value:.{2 if unit == 'rms' else 4}g} {unit}"


def significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _scaled(value: float | None, smallest: float, names: Sequence[str]) -> str:
    if value is None:
        return MISSING
    value /= smallest
    for name in names[:-1]:
        if abs(value) < 999.5:
            return f"{value:.3g} {name}"
        value /= 1000
    return f"{value:.3g} {names[-1]}" if abs(value) < 999.5 else f"{value:,.0f} {names[-1]}"

"""A case in words, for the headings of charts."""

from attnbench.wording import counted
from attnbench.workload.case import Case, find_feature
from attnbench.workload.lengths import short


def title(case: Case, *, with_lengths: bool = True) -> str:
    """Such as "forward · bf16 · N=4k · d=128 · causal · softcap 50"."""
    with_lengths = with_lengths and len(case.runs) == 1
    parts = [
        case.pass_,
        case.dtype,
        with_lengths and f"N={short(case.seq_len)}",
        f"d={case.head_dim}",
        with_lengths and case.kv_len != case.seq_len and f"{short(case.kv_len)} keys",
        case.kv_heads != case.heads and counted(case.kv_heads, "KV head"),
        case.causal and "causal",
        case.window is not None and f"window {short(case.window)}",
        *(find_feature(name).title(value) for name, value in case.features),
    ]
    return " · ".join(part for part in parts if isinstance(part, str))


def traits(case: Case) -> list[str]:
    """All that tells it from its implementation's other cases, a word or two at a time."""
    sizes = [f"batch {case.batch}"] * (not case.feature("requests")) + [counted(case.heads, "head")]
    return [*title(case).split(" · "), *sizes, *(f"{name}={value}" for name, value in case.knobs)]

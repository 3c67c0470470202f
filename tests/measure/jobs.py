from pathlib import Path

from attnbench.core.implementation import Implementation
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.peers import BUILT_IN
from attnbench.project.subject import Subject
from attnbench.sweep.model import Job

SUBJECT = Subject.at([Path(__file__).parent / "subjects"])


def job(impl, device="cpu", timeout=120.0, **fields):
    """`impl` is a built-in name, a function of `misbehaving`, or "module:function"."""
    fields = {"batch": 1, "heads": 2, "seq_len": 64, "head_dim": 64, "causal": True, **fields}
    defaults = {
        "dtype": "bf16" if device == "cuda" else "fp32",
        "kv_heads": fields["heads"],
        "kv_len": fields["seq_len"],
    }
    call = impl if ":" in impl else f"misbehaving:{impl}"
    return Job(
        sweep="test",
        case=Case(impl=impl, device=device, **defaults | fields),
        implementation=BUILT_IN.get(impl) or Implementation(call=call),
        timeout=timeout,
    )

"""Runs of made-up measurements of a GPU."""

from attnbench import Results
from attnbench.core.results import Ceilings, Environment, Measurement
from attnbench.operators import DEFAULT_OPERATOR
from attnbench.operators.softmax.peers import BUILT_IN
from attnbench.store.saved_runs import SavedRun, write_document
from attnbench.sweep.model import Job

CEILINGS = {"cuda": Ceilings(bytes_per_second=1e12, flops_per_second={"bf16": 1e14})}
MACHINE = Environment(
    host="h", cpu="c", gpu="A Card", driver="1", python="3", torch="2", triton="3"
)


def outcome(impl, seconds, *, seq_len=1000, timer="cupti", knobs=None, **fields):
    point = {"seq_len": seq_len, "head_dim": 100, "heads": 100}
    case = DEFAULT_OPERATOR.make_case(point, "cuda", impl, knobs or {})
    samples = (seconds,) if seconds else ()
    measurement = Measurement(**{"status": "ok", "timer": timer, "samples": samples, **fields})
    return Job(sweep="s", case=case, implementation=BUILT_IN[impl]).result(measurement)


def results(*outcomes, **fields):
    fields = {"environment": MACHINE, "ceilings": CEILINGS, "baselines": {}, **fields}
    return Results(write_document(SavedRun(cases=outcomes, **fields)))

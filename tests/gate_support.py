"""What the gate's tests share: synthetic recordings, and repositories to gate."""

from pathlib import Path

import yaml

from attnbench.core.pairs import MAX_PAIRS
from attnbench.core.results import Conditions, Measurement
from attnbench.gate.decide import decide
from attnbench.store.saved_gates import CaseLog, Pair, PairedRound, Recording, Version

VERSIONS = {"base": Version(commit="a" * 40), "head": Version(commit="b" * 40)}


def rounds(base, head):
    return (PairedRound(first="base", base=(base,), head=(head,)),)


def make_case(
    *ratios, id="case", seconds=1e-3, host=None, peaks=None, conditions=None, figures=None, **fields
):
    """A case with one pair for each ratio. `host` and `peaks` are (base, head)."""
    pairs = [
        Pair(
            rounds=rounds(seconds, seconds * ratio),
            host_rounds=rounds(*host) if host else (),
            peak_bytes=peaks,
            conditions=conditions or Conditions(),
            figures=figures or {},
        )
        for ratio in ratios
    ]
    return CaseLog(sweep="sweep", id=id, pairs=pairs, most_pairs=MAX_PAIRS, **fields)


def ended(status, **fields):
    return Measurement(status=status, reason=None if status == "ok" else "why", **fields)


def report_on(*cases, **fields):
    return decide(Recording(cases=list(cases), **{**VERSIONS, **fields}))


SUBJECT = (Path(__file__).parent / "gate" / "subject.py").read_text()
CHANGED_SUBJECT = SUBJECT.replace("HEAD = False", "HEAD = True")
PROJECT = {"asv.conf.json": '{"attnbench": {"sources": ["src"]}}', "src/subject.py": SUBJECT}


def sweep_of(functions, *, only=None, **sections):
    """`functions` maps names to functions of the subject, or to whole entries."""
    implementations = {
        name: f"subject:{entry}" if isinstance(entry, str) else entry
        for name, entry in functions.items()
    }
    matrix = {"impl": only or list(functions), "seq_len": 16, "head_dim": 8, "heads": 1}
    return yaml.safe_dump(
        {"device": "cpu", "implementations": implementations, "matrix": matrix, **sections}
    )


def state_of(repo):
    """Every file of the work tree and of `.git`, with its content."""
    return {path: path.read_bytes() for path in repo.path.rglob("*") if path.is_file()}

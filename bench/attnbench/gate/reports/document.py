"""The object that `--json` prints."""

from dataclasses import asdict
from typing import Any

from attnbench.core.metrics import METRICS
from attnbench.gate.reports import cells
from attnbench.gate.verdicts import CaseReport, Report


def render_document(report: Report) -> dict[str, Any]:
    return {
        "notes": list(report.notes),
        "verdict": report.verdict,
        "reason": report.reason,
        "base": report.base and report.base.model_dump(),
        "head": report.head and report.head.model_dump(),
        "device": report.device,
        "cases": [_case(report, case) for case in report.cases],
    }


def _case(report: Report, case: CaseReport) -> dict[str, Any]:
    log = case.log
    return {
        "sweep": log.sweep,
        "id": log.id,
        "verdict": case.verdict,
        "reason": case.reason,
        "causes": cells.causes_of(case),
        "command": cells.reproduction(report, case),
        "metrics": {name: asdict(case.metric(name)) for name in METRICS},
        "threshold": log.threshold,
        "detectable": case.detectable,
        "pairs": len(log.pairs),
        "control": log.control,
        "concessions": list(log.concessions),
        "kernels": {
            name: [asdict(kernel) for kernel in side.kernels] if side else []
            for name, side in (("base", log.base), ("head", log.head))
        },
    }

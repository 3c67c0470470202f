"""A sweep's results in asv's tables, and the reasons that those have no room for."""

from collections import defaultdict
from collections.abc import Container, Mapping

from asv.console import log
from asv.results import Results
from asv.runner import log_benchmark_result

from attnbench.asv_plugin.derive import put_measured
from attnbench.core.results import FAULTS, Measurement, Result
from attnbench.store.files import CaseKey
from attnbench.text.wording import printable

CASES_NAMED = 4


def print_sweep(measured: Mapping[CaseKey, Result], selected: Container[str]) -> None:
    results = Results.unnamed()
    for benchmark in put_measured(results, measured):
        if benchmark["name"] in selected:
            log.step()
            log.info(benchmark["name"], reserve_space=True)
            log_benchmark_result(results, benchmark)
    remarks = defaultdict(list)
    for (_, case_id), result in measured.items():
        if remark := _remark(result):
            remarks[result.status in FAULTS, remark].append(case_id)
    for (is_fault, remark), case_ids in sorted(remarks.items()):
        others = len(case_ids) - CASES_NAMED
        named = [*case_ids[:CASES_NAMED], f"and {others} more"] if others > 1 else case_ids
        (log.error if is_fault else log.warning)("\n".join([remark, *named]))


def _remark(measurement: Measurement) -> str | None:
    if measurement.status != "ok":
        return printable(f"{measurement.status}: {measurement.reason}")
    if measurement.timer == "interpreter":
        return "correct, but run in Triton's interpreter, whose times are meaningless"
    if measurement.concessions:
        return f"checked less strictly ({', '.join(measurement.concessions)})"
    if throttled := measurement.conditions.throttled:
        return f"timed while the clocks were held down ({', '.join(throttled)})"
    return None

"""`attnbench doctor`: says whether this machine is fit to measure on."""

from dataclasses import asdict
from pathlib import Path

import typer

from attnbench.cli.options import JsonFlag
from attnbench.cli.output import note, out, print_json
from attnbench.core.case import Device
from attnbench.core.errors import AttnbenchError, Exit
from attnbench.core.results import CaseFailed
from attnbench.doctor import findings
from attnbench.doctor.compiler import compiler_finding
from attnbench.doctor.counters import counters_finding
from attnbench.doctor.findings import Finding, Noise
from attnbench.doctor.repository import git_finding, sweeps_finding
from attnbench.doctor.trial import run_trial
from attnbench.measure.card import find_card, gpu_turn
from attnbench.measure.cpu_load import CpuLoad
from attnbench.measure.environment import probe_environment
from attnbench.operators import DEFAULT_OPERATOR
from attnbench.sweep.model import DEFAULT_THRESHOLDS
from attnbench.text.columns import aligned
from attnbench.text.wording import printable

_STYLES = {"ok": "", "warn": "yellow", "fail": "red"}


def command(as_json: JsonFlag = False) -> None:
    """Say whether this machine is fit to measure on.

    It tries the C compiler, `flash`, CUPTI and ncu's counters. It looks for throttling and for
    other users of the GPU and the CPUs, times one call in three fresh processes, and reads
    the sweeps.

    A `warn` costs a feature or some precision. After a `fail`, the exit status is 3.
    """
    environment, card = probe_environment(), find_card()
    found = [
        findings.gpu_finding(environment, card.name if card else None),
        findings.versions_finding(environment),
        compiler_finding(has_gpu=environment.gpu is not None),
    ]
    note("Timing the same code in fresh processes...")
    with gpu_turn():
        load = CpuLoad()
        measured, noises = _measure("cuda" if environment.gpu else "cpu")
        found += [*measured, findings.cpu_finding(load.warning())]
        if card and environment.gpu:
            found.append(counters_finding(card.uuid))
        else:
            found.append(Finding("counters", "warn", "they and CUPTI need a GPU"))
    found += [git_finding(Path.cwd()), sweeps_finding()]

    fit = all(finding.level != "fail" for finding in found)
    if as_json:
        print_json(
            {
                "fit": fit,
                "environment": asdict(environment),
                "checks": [asdict(finding) for finding in found],
                "noise": [{**asdict(noise), "spread": noise.spread} for noise in noises],
            }
        )
    else:
        lines = aligned([(one.level, one.name, printable(one.detail)) for one in found])
        for finding, line in zip(found, lines, strict=True):
            out.print(line, style=_STYLES[finding.level], soft_wrap=True)
        scope = "" if environment.gpu else ", for CPU sweeps"
        out.print(f"\nFit to measure on{scope}." if fit else "\nNot fit to measure on.")
    raise typer.Exit(Exit.OK if fit else Exit.NO_VERDICT)


def _measure(device: Device) -> tuple[list[Finding], tuple[Noise, ...]]:
    try:
        trial = run_trial(device)
    except (CaseFailed, AttnbenchError) as error:
        why = error.reason if isinstance(error, CaseFailed) else error
        return [
            Finding(
                "timer", "fail", f"not even {DEFAULT_OPERATOR.baseline_title} can be timed: {why}"
            )
        ], ()
    return [
        findings.kernel_finding(trial.flash),
        findings.timer_finding(trial.timer),
        *(findings.card_findings(trial.conditions) if device == "cuda" else ()),
        findings.noise_finding(trial.noises, DEFAULT_THRESHOLDS[device]),
    ], trial.noises

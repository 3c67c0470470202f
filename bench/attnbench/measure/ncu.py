"""Nsight Compute: where it is, how it is started, and what it prints."""

import csv
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, groupby
from pathlib import Path

from attnbench.core.errors import AttnbenchError, Exit

# Few enough for one pass. For a second, ncu would save and restore every tensor.
METRICS = ("dram__bytes_read.sum", "dram__bytes_write.sum", "lts__t_bytes.sum")
# sm_120 calls the first two dram__bytes_op_*. A pattern finds the names that the card has.
_SELECTION = r"regex:^dram__bytes_(op_)?(read|write)\.sum$,lts__t_bytes.sum"
REFUSAL = "ERR_NVGPUCTRPERM"
HOW_TO_INSTALL = "install Nsight Compute, and put its `ncu` on PATH or in $CUDA_HOME/bin"
HOW_TO_PERMIT = (
    "run as root (in a container, with --cap-add=SYS_ADMIN), or ask an administrator to load the "
    "driver with NVreg_RestrictProfilingToAdminUsers=0"
)

# Digits in groups, by whatever mark the locale uses, and perhaps a short fraction.
_COUNT = re.compile(r"(\d+(?:\D\d{3})*)(?:[.,]\d{1,2})?")


class NoCounters(AttnbenchError):
    exit_status = Exit.NO_VERDICT

    def __init__(self, why: str) -> None:
        super().__init__(f"{why}. Until then, bandwidth stays labelled as modelled.")


@dataclass(frozen=True)
class Counts:
    hbm_read_bytes: int
    hbm_write_bytes: int
    l2_bytes: int

    @property
    def hbm_bytes(self) -> int:
        return self.hbm_read_bytes + self.hbm_write_bytes


def find_ncu() -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    return shutil.which("ncu") or shutil.which("ncu", path=toolkit)


def launcher(ncu: str, log: Path) -> list[str]:
    options = {
        "--clock-control": "none",
        # The worker empties L2 around a call. Within one, a kernel finds what the last one left.
        "--cache-control": "none",
        "--profile-from-start": "off",
        "--metrics": _SELECTION,
        "--print-units": "base",
        "--log-file": str(log),
    }
    return [ncu, "--csv", *(word for option in options.items() for word in option)]


def read_counts(output: str) -> list[Counts]:
    """One for each call that ended. Raises ValueError if the output cannot be understood.

    The worker flushes L2 once at the start, and then after each call, on a stream of its own.
    What that flush writes to HBM is what the call had left dirty in L2, so it is the call's.
    """
    launches = read_launches(output)
    stretches = [
        [counts for _, counts in stretch]
        for _, stretch in groupby(launches, key=lambda launch: launch[0] == launches[0][0])
    ]
    return [
        _total(call, left_dirty=sum(kernel.hbm_write_bytes for kernel in flush))
        for call, flush in zip(stretches[1::2], stretches[2::2], strict=False)
    ]


def errors_in(output: str) -> str:
    found = re.findall(r"^==ERROR==\s*(.+)", output, re.MULTILINE)
    return " ".join(list(dict.fromkeys(found))[:3])


def _total(kernels: Sequence[Counts], *, left_dirty: int) -> Counts:
    return Counts(
        sum(kernel.hbm_read_bytes for kernel in kernels),
        sum(kernel.hbm_write_bytes for kernel in kernels) + left_dirty,
        sum(kernel.l2_bytes for kernel in kernels),
    )


def read_launches(output: str) -> list[tuple[str, Counts]]:
    """Each kernel's stream and counts, in order. The table has a row a kernel and metric."""
    quoted = (line for line in output.splitlines() if line.startswith('"'))
    rows = csv.DictReader(dropwhile(lambda line: not line.startswith('"ID"'), quoted), restval="")
    kernels: dict[tuple[int, str], dict[str, int]] = defaultdict(dict)
    try:
        for row in rows:
            if (metric := row["Metric Name"].replace("_bytes_op_", "_bytes_")) in METRICS:
                kernels[int(row["ID"]), row["Stream"]][metric] = _bytes(row)
        return [
            (stream, Counts(*(values[metric] for metric in METRICS)))
            for (_, stream), values in sorted(kernels.items())
        ]
    except KeyError as missing:
        raise ValueError(f"its table lacks {missing}") from None


def _bytes(row: dict[str, str]) -> int:
    value, unit = row["Metric Value"].strip(), row["Metric Unit"]
    count = _COUNT.fullmatch(value)
    if not count or unit not in ("byte", "bytes"):
        raise ValueError(f"it gave {row['Metric Name']} as {value!r} {unit}")
    return int(re.sub(r"\D", "", count[1]))

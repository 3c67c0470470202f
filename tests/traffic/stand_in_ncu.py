"""Stands in for ncu: starts the worker as its child, and at the end writes a table in ncu's form.

The figures are made up. Each call of the test's kernels launches two "kernels" of N × 1,000 bytes.
During the very first call, something else on the card writes a gigabyte.
"""

import argparse
import csv
import os
import re
import subprocess
import sys
from pathlib import Path

COLUMNS = (
    "ID",
    "Process ID",
    "Kernel Name",
    "Stream",
    "Metric Name",
    "Metric Unit",
    "Metric Value",
)
LEFT_DIRTY = 7


def select(request):
    """Those of the card's metrics that `--metrics` asks for. NCU_DRAM is how it names DRAM's."""
    dram = os.environ.get("NCU_DRAM", "dram__bytes")
    bases = (f"{dram}_read", f"{dram}_write", "dram__bytes", "lts__t_bytes")
    known = [base + suffix for base in bases for suffix in (".avg", ".sum", ".sum.per_second")]
    patterns = [
        word.removeprefix("regex:") if word.startswith("regex:") else f"^{re.escape(word)}$"
        for word in request.split(",")
    ]
    return [name for name in known if any(re.search(pattern, name) for pattern in patterns)]


def write_table(log, metrics, lengths):
    flush = ("reduce_kernel<512, 1>(T1, T2)", 13, (200_000_000, LEFT_DIRTY, 300_000_000))
    launches = [flush]
    for call, n in enumerate(lengths):
        written = 100 * n + (0 if call else 10**9)
        launches += [("attend", 7, (1000 * n, written, 10_000 * n))] * 2 + [flush]
    table = csv.writer(log, quoting=csv.QUOTE_ALL)
    table.writerow(COLUMNS)
    for number, (name, stream, values) in enumerate(launches):
        for metric, value in zip(metrics, values, strict=True):
            table.writerow([number, 1, name, stream, metric, "byte", f"{value:,}"])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--csv", action="store_true", required=True)
    parser.add_argument("--clock-control", choices=["none"], required=True)
    for option in ("cache-control", "profile-from-start", "metrics", "print-units", "log-file"):
        parser.add_argument(f"--{option}", required=True)
    parser.add_argument("program", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    calls = Path(f"{options.log_file}.calls")
    calls.write_text("")
    with Path(options.log_file).open("w", buffering=1) as log:
        print("==PROF== Connected to process 1 (python)", file=log)
        if error := os.environ.get("NCU_ERROR"):
            print(f"==ERROR== {error}", file=log)
        environment = {**os.environ, "PROFILED_CALLS": str(calls)}
        status = subprocess.run(options.program, env=environment, close_fds=False).returncode
        print("==PROF== Disconnected from process 1", file=log)
        if not error:
            write_table(log, select(options.metrics), map(int, calls.read_text().split()))
    return status


if __name__ == "__main__":
    sys.exit(main())

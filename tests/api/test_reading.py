"""Results can be read with only what requirements-reading.txt lists."""

import json
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

from support import ROOT

RELEASED = ROOT / "tests" / "released" / "41e700f"
SCRIPT = """
import json, sys
absent, commands = json.load(sys.stdin)
sys.modules.update(dict.fromkeys(absent))  # importing one now fails
from attnbench.cli import main
for sys.argv[1:] in commands:
    try:
        main()
    except SystemExit as ended:
        print("status", int(ended.code))
"""


def test_reading_needs_nothing_else_and_measuring_says_what_it_lacks(tmp_path):
    everything = set(
        tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
    listed = set(re.findall(r"(?m)^\w.*", (ROOT / "requirements-reading.txt").read_text()))
    assert listed < everything
    others = {re.match(r"[\w-]+", line)[0] for line in everything - listed}
    absent = [
        module
        for module, distributions in packages_distributions().items()
        if others & {name.replace("_", "-") for name in distributions} and module != "__pycache__"
    ]
    assert {"torch", "triton"} <= set(absent)
    results, run = str(RELEASED / "results"), str(RELEASED / "run.json")
    commands = [
        ["--version"],
        ["report", "--results", results, "--out", "site"],
        ["history", "--results", results],
        ["compare", run, run, "--json"],
        ["gate", "--replay", str(RELEASED / "gate.json")],
        ["run", "N=8", "d=8"],
        ["exec", "impl=sdpa", "N=8", "d=8"],
    ]
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        input=json.dumps([absent, commands]),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert re.findall(r"(?m)^status (\d)", done.stdout) == list("0000022"), done.stderr
    assert done.stderr.count("torch is not installed") == 2
    assert (tmp_path / "site" / "index.html").exists() and '"ratio": 1.0' in done.stdout

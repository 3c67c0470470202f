"""Times the dashboard on SYNTHETIC histories of growing length: the build, then each view.

    python tools/dashboard_scale.py [--commits 250 500 1000] [--cases 500] [--keep DIR]

"Later ones" is the longest wait for any chart once plotly.js has loaded: after the chart before it,
or after a click on the tab.
Memory is that of the build and its workers together, at its peak. Needs Linux and chromium.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from dashboard_screenshots import SHOWS_ALL, view_names
from dashboard_synthetic import write_history
from playwright.sync_api import Page, sync_playwright

WATCH = """
let start = 0;
globalThis.moments = [];
addEventListener("hashchange", (event) => ([start, moments] = [event.timeStamp, []]));
const note = () => moments.push((performance.now() - start) / 1000);
new MutationObserver((changes) => {
  for (const { target } of changes) {
    if (target.ariaBusy === "false") requestAnimationFrame(() => setTimeout(note));
  }
}).observe(document, { subtree: true, attributeFilter: ["aria-busy"] });
"""


def resident_bytes(pid: int) -> int:
    """Of a process and its descendants."""
    with suppress(OSError):
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return own + sum(resident_bytes(int(child)) for child in children)
    return 0


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_build(results: Path, site: Path) -> str:
    command = [sys.executable, "-m", "attnbench", "report", "--results", results, "--out", site]
    start, cpu_before, peak = time.perf_counter(), cpu_seconds(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as build:
        while build.poll() is None:
            peak = max(peak, resident_bytes(build.pid))
            time.sleep(0.05)
    if build.returncode:
        sys.exit("the build failed")
    seconds, cpu = time.perf_counter() - start, cpu_seconds() - cpu_before
    size = sum(path.stat().st_size for path in site.rglob("*.*"))
    return f"{seconds:.1f} s ({cpu:.1f} s of CPU), {peak / 1e6:.0f} MB, site {size / 1e6:.0f} MB"


def time_views(site: Path) -> Iterator[str]:
    """Each view from a fresh page, as when a shared address is opened, and then from its tab."""
    index = (site / "index.html").as_uri()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        first = browser.new_page(offline=True)
        first.goto(index)
        views = view_names(first)
        first.close()
        for view in views:
            page = browser.new_page(offline=True)
            page.add_init_script(WATCH)
            text, *charts = moments(page, f"{index}#view={view}")
            page.close()
            page = browser.new_page(offline=True)
            page.add_init_script(WATCH)
            moments(page, f"{index}#view={'inputs' if view == 'leaderboard' else 'leaderboard'}")
            _, *later = moments(page, f"{index}#view={view}")
            page.close()
            waits = [b - a for a, b in (*pairwise(charts), *pairwise([0, *later]))]
            drawn = (
                f", first chart {charts[0]:.2f} s, later ones {max(waits):.2f} s" if charts else ""
            )
            yield f"{view}: text {text:.2f} s{drawn}"


def moments(page: Page, address: str) -> list[float]:
    """When the text was painted, and then each chart, in seconds since the address changed."""
    page.goto(address)
    page.wait_for_function(SHOWS_ALL)
    page.wait_for_function("moments.length > document.querySelectorAll('.plot').length")
    found: list[float] = page.evaluate("moments")
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, nargs="+", default=[250, 500, 1000])
    parser.add_argument("--cases", type=int, default=500)
    parser.add_argument("--keep", type=Path, help="keep the histories here, and reuse them")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for commits in arguments.commits:
            results = (arguments.keep or Path(scratch)) / f"synthetic-{commits}x{arguments.cases}"
            if not results.exists():
                write_history(results, commits, arguments.cases)
            print(f"{commits} commits × {arguments.cases} cases, synthetic")
            print("  build:", time_build(results, Path(scratch, "site")))
            for line in time_views(Path(scratch, "site")):
                print(f"  {line}", flush=True)

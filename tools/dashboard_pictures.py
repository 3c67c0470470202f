"""Makes the manual's pictures from reports/recorded.

    python tools/dashboard_pictures.py [--sweep prefill] [--results DIR] [--out DIR]

Needs playwright, and chromium on PATH.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlencode

from dashboard_screenshots import open_view
from playwright.sync_api import sync_playwright

from attnbench.dashboard.site import build_dashboard

ROOT = Path(__file__).parents[1]
# Each picture's view, its rows, and its filters. Charts fill one column after another.
PICTURES = {"leaderboard": (2, {}), "history": (1, {"d": 128, "case": "N4096"})}
# A card of the Traffic view for each of these sweeps, by its title.
TRAFFIC_CARDS = {"paper": "Arithmetic, traffic and time", "sram": "Against the SRAM budget"}
STYLE = """
  main { padding: 0 }
  .card footer .button { display: none }
  .columns { grid-template: repeat(var(--rows), auto) / none; grid-auto-flow: column;
             grid-auto-columns: 1fr; padding: 12px; gap: 12px }
"""


def make_pictures(results: Path, sweep: str, out: Path) -> None:
    with tempfile.TemporaryDirectory() as site, sync_playwright() as playwright:
        index = build_dashboard(results, Path(site)).as_uri()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for view, (rows, filters) in PICTURES.items():
            page = browser.new_page(viewport={"width": 1500, "height": 1000}, offline=True)
            open_view(page, index, "")
            page.add_style_tag(content=f"{STYLE} :root {{ --rows: {rows} }}")
            open_view(page, index, urlencode({"view": view, "sweep": sweep, **filters}))
            if not page.locator(".js-plotly-plot").count():
                sys.exit(f"the {view} of {results} has no chart for the sweep {sweep!r}")
            page.locator(".columns").screenshot(path=out / f"{view}.png")
            print(out / f"{view}.png")
        page = browser.new_page(viewport={"width": 1200, "height": 640}, offline=True)
        open_view(page, index, "")
        page.screenshot(path=out / "overview.png")
        print(out / "overview.png")
        for name, title in TRAFFIC_CARDS.items():
            page = browser.new_page(viewport={"width": 1200, "height": 1000}, offline=True)
            open_view(page, index, urlencode({"view": "traffic", "sweep": name}))
            page.add_style_tag(content=".card footer .button { display: none }")
            page.locator(".card", has_text=title).screenshot(path=out / f"traffic-{name}.png")
            print(out / f"traffic-{name}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", default="prefill")
    parser.add_argument("--results", type=Path, default=ROOT / "reports" / "recorded")
    parser.add_argument("--out", type=Path, default=ROOT / "docs" / "images")
    arguments = parser.parse_args()
    make_pictures(arguments.results, arguments.sweep, arguments.out)

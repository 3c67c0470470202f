"""Saves a screenshot of every view, wide and narrow, light and dark.

    python tools/dashboard_screenshots.py RESULTS OUT [--address 'view=history&d=128']

Needs playwright, and chromium on PATH. Exits with 1 if the page logged an error or overflowed.
"""

import argparse
import shutil
import sys
import tempfile
from itertools import product
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from attnbench.dashboard.site import build_dashboard

SHOWS_TEXT = "document.querySelector('main[aria-busy=false]')?.dataset.address === location.hash"
SHOWS_ALL = f"{SHOWS_TEXT} && !document.querySelector('[aria-busy=true]')"


def open_view(page: Page, index: str, address: str) -> None:
    page.goto(f"{index}#{address}")
    page.wait_for_function(SHOWS_ALL)


def view_names(page: Page) -> list[str]:
    names: list[str] = page.locator("#tabs a").evaluate_all("tabs => tabs.map(({id}) => id)")
    return [name.removeprefix("tab-") for name in names]


def take_screenshots(results: Path, out: Path, addresses: list[str], scale: float) -> list[str]:
    problems: list[str] = []
    with tempfile.TemporaryDirectory() as site, sync_playwright() as playwright:
        index = build_dashboard(results, Path(site)).as_uri()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for width, theme in product((1440, 400), ("light", "dark")):
            page = browser.new_page(
                viewport={"width": width, "height": 900},
                color_scheme=theme,
                device_scale_factor=scale,
                offline=True,
            )
            page.on("console", lambda message: problems.append(message.text))
            page.on("pageerror", lambda error: problems.append(str(error)))
            page.goto(index)
            for address in addresses or [f"view={name}" for name in view_names(page)]:
                open_view(page, index, address)
                name = "".join(c if c.isalnum() else "-" for c in address.removeprefix("view="))
                page.screenshot(path=out / f"{name}-{width}-{theme}.png", full_page=True)
                if page.evaluate("document.documentElement.scrollWidth") > width:
                    problems.append(f"{address} is wider than {width} pixels")
            page.close()
    return problems


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--address", action="append", default=[], help="instead of every view")
    parser.add_argument("--scale", type=float, default=1, help="pixels a CSS pixel")
    arguments = parser.parse_args()
    found = take_screenshots(arguments.results, arguments.out, arguments.address, arguments.scale)
    sys.exit("\n".join(found) or None)

import csv
import shutil
import time

import pytest
from playwright.sync_api import sync_playwright

from attnbench.dashboard.site import build_dashboard

_SERIES = """(chart) => chart.figure.series.map(({ name, role, color, marks }) => ({
  name, role, color,
  x: marks.map(({ x }) => x),
  y: marks.map(({ y }) => (Number.isNaN(y) ? null : y)),
  bands: marks.map(({ band }) => band),
  failed: marks.filter(({ failed }) => failed).map(({ x }) => x),
  labels: marks.map(({ label }) => label?.lines.join(" ")),
  tips: marks.map(({ tip }) => tip?.().filter(Boolean).join("; ")),
}))"""


class Site:
    """A built dashboard, open in Chromium from disk with the network off."""

    def __init__(self, browser, index, **options):
        self.index = index.as_uri()
        self.problems = []
        self._saved_at = 0
        self.page = browser.new_page(offline=True, **options)
        self.page.set_default_timeout(30_000)
        self.page.on("console", lambda message: self.problems.append(message.text))
        self.page.on("pageerror", lambda error: self.problems.append(str(error)))
        self.page.on("request", self._note_request)

    def _note_request(self, request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            self.problems.append(f"asked for {request.url}")

    def open(self, address=""):
        self.page.goto(f"{self.index}#{address}")
        return self.settle()

    def settle(self):
        self.page.wait_for_function(
            "document.querySelector('main[aria-busy=false]')?.dataset.address === location.hash"
        )
        assert self.problems == []
        return self

    def text(self, selector="main"):
        return " ".join(" ".join(self.page.locator(selector).all_inner_texts()).split())

    def views(self, settings=""):
        """Opens each in turn, and gives its name."""
        for tab in self.open().page.locator("#tabs a").evaluate_all("tabs => tabs.map(t => t.id)"):
            self.open(f"view={tab.removeprefix('tab-')}&{settings}")
            yield tab.removeprefix("tab-")

    def series(self, chart=0, role=None):
        """What a chart is drawn from, by the names of its series."""
        found = self.page.locator(".chart").nth(chart).evaluate(_SERIES)
        return {each["name"]: each for each in found if each["role"] == role}

    def drawn(self, selector):
        """The text of some of the charts' SVG elements."""
        return self.page.locator(f".chart {selector}").all_text_contents()

    def save(self, kind, chart=0):
        return self._download(self.page.locator(".chart").nth(chart).get_by_text(kind, exact=True))

    def export(self, table):
        """The CSV of a table by its name, or of a chart by its number."""
        if isinstance(table, int):
            path = self.save("CSV", table)
        else:
            whole = self.page.locator(f"[data-table={table}]").first
            path = self._download(whole.get_by_text("Export CSV"))
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def _download(self, button):
        # Chromium drops a page's downloads beyond ten a second.
        time.sleep(max(0, self._saved_at + 0.12 - time.monotonic()))
        with self.page.expect_download() as download:
            button.dispatch_event("click")
        self._saved_at = time.monotonic()
        return download.value.path()


@pytest.fixture(scope="module")
def open_site(tmp_path_factory):
    """Builds the dashboard of a results folder. Options are those of a browser page."""
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if program is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)

        def open_site(results, asv_link=None, **options):
            index = build_dashboard(results, tmp_path_factory.mktemp("site"), asv_link=asv_link)
            return Site(browser, index, **options)

        yield open_site

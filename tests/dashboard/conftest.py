import csv
import shutil
import time

import pytest
from playwright.sync_api import sync_playwright

from attnbench.dashboard.site import build_dashboard

BROWSERS = "chromium-headless-shell", "chromium", "google-chrome"  # the lightest first

# From plotly's own record of what it drew.
_TRACES = """(plot) => plot._fullData.map((trace) => {
  const known = (values) => values && [...values].map((each) => Number.isNaN(each) ? null : each);
  const { type, legendgroup, meta, text, hovertext, marker, visible, yaxis } = trace;
  const role = yaxis === "y2" ? "failed" : meta;
  return { type, name: legendgroup, role, x: known(trace.x), y: known(trace.y), text, visible,
           tips: hovertext, color: marker?.color };
})"""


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

    def open(self, address="", *, charts=True):
        self.page.goto(f"{self.index}#{address}")
        return self.settle(charts=charts)

    def settle(self, *, charts=True):
        self.page.wait_for_function(
            "document.querySelector('main[aria-busy=false]')?.dataset.address === location.hash"
            + " && !document.querySelector('[aria-busy=true]')" * charts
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
        """A plotly chart's traces, by their names."""
        found = self.page.locator(".js-plotly-plot").nth(chart).evaluate(_TRACES)
        return {each["name"]: each for each in found if each["role"] == role}

    def drawn(self, selector):
        """The text of some of the elements that plotly drew."""
        return list(filter(None, self.page.locator(f".main-svg {selector}").all_text_contents()))

    def findings(self, kind):
        return self.page.locator(f"[data-kind={kind}] h3").all_text_contents()

    def save(self, kind, chart=0):
        return self._download(
            self.page.locator(".chart:has(.js-plotly-plot)")
            .nth(chart)
            .get_by_text(kind, exact=True)
        )

    def export(self, table):
        """The CSV of a table by its name, or of a chart by its number."""
        if isinstance(table, int):
            path = self.save("CSV", table)
        else:
            whole = self.page.locator(f"[data-table={table}]").first
            path = self._download(whole.locator("button", has_text="Export CSV"))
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
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if program is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)

        def open_site(results, asv_link=None, **options):
            index = build_dashboard(results, tmp_path_factory.mktemp("site"), asv_link=asv_link)
            return Site(browser, index, **options)

        yield open_site

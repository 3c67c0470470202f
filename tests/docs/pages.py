"""The manual's pages, and the fenced blocks on them."""

import re

from support import ROOT

PAGES = {path.stem: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page):
    """Each one's language and text."""
    return FENCE.findall(PAGES[page].read_text())


def prose(page):
    return FENCE.sub("", PAGES[page].read_text())

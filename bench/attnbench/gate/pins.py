"""Notices a change to the pinned torch or triton, which one environment cannot judge."""

import re
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from attnbench.project.checkout import Checkout, changed_files

PIN_FILES = (
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "*requirements*.txt",
    "*requirements*.in",
    "*constraints*.txt",
    "environment*.y*ml",
    "Pipfile",
    "pixi.toml",
    "*.lock",
    "*Dockerfile*",
    "attnbench.txt",
)
_PIN = re.compile(
    r"""(?<![\w-])(?:py)?(?:torch-)?(?P<library>torch|triton)(?:\[[\w,]*\])?
    (?P<version>
        "?\s*\n\s*version\s*=\s*"[^"]*"        # a lock file's entry
      | \s*=\s*["{][^\n]*                      # a key of a TOML table
      | \s*(?:[=<>~!]=?=?|:)\s*\d[\w.*+-]*(?:\s*,\s*[=<>~!]=?\s*\d[\w.*+-]*)*
      | \s*@\s*\S+
    )""",
    re.VERBOSE | re.IGNORECASE,
)


def moved_pins(base: Checkout, head: Checkout) -> list[str]:
    """Such as "torch in pyproject.toml"."""
    return sorted(
        {
            f"{library} in {name}"
            for name in filter(_may_hold_pins, changed_files(base, head))
            for library, _ in _pins(base.top / name) ^ _pins(head.top / name)
        }
    )


def find_pins(text: str) -> set[tuple[str, str]]:
    text = re.sub(r"(?m)(^|\s)#.*", "", text)
    return {
        (found["library"].lower(), "".join(found["version"].split()))
        for found in _PIN.finditer(text)
    }


def _may_hold_pins(name: str) -> bool:
    path = PurePosixPath(name)
    in_folder = path.parent.name == "requirements" and path.suffix in (".txt", ".in")
    return in_folder or any(fnmatch(path.name, pattern) for pattern in PIN_FILES)


def _pins(path: Path) -> set[tuple[str, str]]:
    return find_pins(path.read_text(errors="replace")) if path.is_file() else set()

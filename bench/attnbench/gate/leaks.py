"""Refuses a comparison in which a side did not run its own version of the repository."""

import filecmp
import os
from collections.abc import Mapping
from dataclasses import replace

from attnbench.core.pairs import SideName
from attnbench.gate.side import Side
from attnbench.project.checkout import FOR_A_COMPILER, Checkout, changed_files
from attnbench.project.installs import leak_from_install
from attnbench.project.leaks import ignored_files, leak_from_work_tree, leak_of_ignored_code
from attnbench.project.subject import FilesUsed

FILES_NAMED = 3


def find_leak(base: Side, head: Side, used: Mapping[SideName, FilesUsed]) -> str | None:
    # Both sides replay one capture, whichever version it belongs to.
    shared = {str(path.resolve()) for side in (base, head) for path in side.inputs}
    used = {name: replace(files, data=files.data - shared) for name, files in used.items()}
    in_both = used["base"].code & used["head"].code
    # The sides have one build if the change leaves its inputs alone.
    outside = frozenset(name for name in in_both if not name.startswith(f"{base.code.top}/"))
    return (
        leak_from_work_tree(base.code, used["base"])
        or leak_from_work_tree(head.code, used["head"])
        or leak_of_ignored_code(head.code, used["head"])
        or leak_from_install(base.checkout, head.checkout, outside)
    )


def edited_code(base: Side, head: Side) -> list[str]:
    """The files of code under `sources` that the change adds or edits, as git names them."""
    sources = head.checkout.prefixes(head.checkout.sources)
    old, new = base.checkout.top, head.checkout.top
    return sorted(
        name
        for name in changed_files(base.checkout, head.checkout)
        if name.startswith(sources) and name.endswith((".py", *FOR_A_COMPILER))
        if (new / name).is_file()
        if not ((old / name).is_file() and filecmp.cmp(old / name, new / name, shallow=False))
    )


def not_loaded(names: list[str], head: Side, used: FilesUsed) -> list[str]:
    """Those that neither the head's workers nor its build were seen to take."""
    built = {name for name in head.code.read_by_build if name.endswith(FOR_A_COMPILER)}
    seen = used.code | used.data | built
    return [name for name in names if os.path.realpath(head.code.top / name) not in seen]


def note_on_ignored_code(base: Checkout) -> list[str]:
    """The usual reason why a base fails where the work tree runs."""
    # Not the top of the repository, which may hold a whole virtual environment.
    folders = [prefix for prefix in base.prefixes(base.sources) if prefix]
    folders += base.prefixes(
        package.parent for root in base.source_roots for package in root.glob("*/__init__.py")
    )
    names = [name for name in ignored_files(base, folders) if name.endswith((".py", ".so"))]
    if not names:
        return []
    return [
        f"git ignores {', '.join(names[:FILES_NAMED])}, so no commit has that. If the base needs "
        'it, commit it, or make it in a "build_command".'
    ]

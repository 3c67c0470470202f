"""Reads a commit's sweep, with the captures, lengths and models' configs that the commit has."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from attnbench.core.nodes import Items, Node, Scalar, Table, fold, items_of
from attnbench.measure.definitions import operator_finder
from attnbench.operators import DEFAULT_OPERATOR
from attnbench.project.checkout import Checkout
from attnbench.sweep.load import document_of, make_sweep
from attnbench.sweep.model import Sweep
from attnbench.sweep.sections import SweepFile


def load_in_checkout(path: Path, checkout: Checkout, *, has_gpu: bool) -> tuple[Sweep, bool]:
    """The sweep, and whether it is on the CPU only for want of a GPU."""
    with document_of(path) as document:
        if not checkout.is_work_tree:
            for value, name in _named_files(document):
                _point_into_checkout(value, name, path.parent, checkout)
        file = SweepFile.model_validate(document)
        find = operator_finder(
            lambda module: replace(checkout.subject(also_pin=()), skip_missing=False)
        )
        if file.device == "any":
            return make_sweep(path, file, "cuda" if has_gpu else "cpu", find), not has_gpu
        return make_sweep(path, file, file.device, find), False


def _named_files(node: Node) -> Iterator[tuple[Scalar, str]]:
    if isinstance(node, Items):
        for item in node.items:
            yield from _named_files(item)
    elif isinstance(node, Table):
        for key, value in node.pairs:
            if feature := DEFAULT_OPERATOR.features.get(fold(key.text)):
                for item in items_of(value):
                    if isinstance(item, Scalar) and (name := feature.file_named(item.text.strip())):
                        yield item, name
            elif fold(key.text) != "implementations":
                yield from _named_files(value)


def _point_into_checkout(value: Scalar, name: str, folder: Path, checkout: Checkout) -> None:
    """A name means what it would in the work tree, but the commit's own version comes first.

    So a change that edits the file cannot edit the base's cases, and a file that no commit holds,
    such as a capture that git ignores, is found all the same.
    """
    if folder.is_relative_to(checkout.top):
        folder = checkout.repo / folder.relative_to(checkout.top)
    with suppress(OSError, RuntimeError, ValueError):  # too long for a path, or no such user
        at_hand = [
            Path(os.path.normpath(one / Path(name).expanduser())) for one in (folder, Path.cwd())
        ]
        own = [
            checkout.top / place.relative_to(checkout.repo)
            for place in at_hand
            if place.is_relative_to(checkout.repo)
        ]
        for place in (*own, *at_hand):
            if place.is_file() or (place / "config.json").is_file():
                value.text = f"{place}{value.text.strip().removeprefix(name)}"
                return

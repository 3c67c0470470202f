"""A YAML document as plain text and containers, each of which knows its line."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches

_SHOWN_CHARACTERS = 60
_TYPO_LIKENESS = 0.75


class Mistake(Exception):
    """Something wrong on a line of a sweep. The loader adds the file's name."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass(slots=True)
class Scalar:
    """Text as it was typed. What it means depends on its key, never on YAML's guess."""

    line: int
    text: str
    quoted: bool = False
    # Only a comma parts it from the scalar before, as 024 is parted from 1 in [1,024].
    glued: bool = False
    # Of a key: its value defines an anchor, which may be all that the key is there for.
    holds_anchor: bool = False

    @property
    def is_null(self) -> bool:
        return not self.quoted and self.text.lower() in ("", "~", "null")


@dataclass(slots=True)
class Items:
    line: int
    items: list["Node"]


@dataclass(slots=True)
class Table:
    line: int
    pairs: list[tuple[Scalar, "Node"]]


Node = Scalar | Items | Table


def fold(name: str) -> str:
    """The form in which names are compared: `Head-Dim` is `head_dim`."""
    return re.sub(r"[-\s]+", "_", name.strip().lower())


def show(node: Node) -> str:
    if isinstance(node, Scalar):
        cut = "…" if len(node.text) > _SHOWN_CHARACTERS else ""
        return repr(node.text[:_SHOWN_CHARACTERS] + cut) if node.text else "an empty value"
    return "a list" if isinstance(node, Items) else "`key: value` pairs"


def closest(typed: str, choices: Collection[str]) -> str | None:
    """The choice that it may be a slip for."""
    likely = [choice for choice in choices if _may_be_a_typo(typed, choice)]
    return next(iter(get_close_matches(typed[:_SHOWN_CHARACTERS].lower(), likely, n=1)), None)


def suggest(typed: str, choices: Collection[str]) -> str:
    close = closest(typed, choices)
    return f"did you mean {close!r}?" if close else f"use one of: {', '.join(choices)}"


def _may_be_a_typo(typed: str, choice: str) -> bool:
    """fp4 is no slip for fp8, nor head_dim_qk for head_dim: they name something else."""
    ours, theirs = (re.findall(r"[a-z]+|\d+", text.lower()) for text in (choice, typed))
    if "".join(ours) == "".join(theirs):
        return True
    numbers = ([word for word in words if word.isdigit()] for words in (ours, theirs))
    if next(numbers) != next(numbers) or len(theirs) > len(ours):
        return False
    if any(
        max(map(len, pair)) <= 2 and pair[0] != pair[1] for pair in zip(ours, theirs, strict=False)
    ):
        return False
    if len(choice) - len(typed) >= 3 and choice.endswith(typed):  # normal, lognormal
        return False
    return SequenceMatcher(a="".join(ours), b="".join(theirs)).ratio() >= _TYPO_LIKENESS


def is_null(node: Node) -> bool:
    return isinstance(node, Scalar) and node.is_null


def text_of(node: Node, expected: str) -> str:
    if not isinstance(node, Scalar) or not node.text.strip():
        raise Mistake(node.line, f"expected {expected}, not {show(node)}")
    return node.text.strip()


def items_of(node: Node) -> list[Node]:
    """A lone value is a list of one, and a list in a list, as in [*short, 16k], is spliced in."""
    if not isinstance(node, Items):
        return [node]
    return [inner for item in node.items for inner in items_of(item)]


def pairs_of(node: Node) -> list[tuple[Scalar, Node]]:
    if isinstance(node, Table):
        return node.pairs
    if is_null(node):
        return []
    lacks_space = isinstance(node, Scalar) and ":" in node.text
    hint = ": put a space after each key's colon" if lacks_space else ""
    raise Mistake(node.line, f"expected `key: value` pairs, not {show(node)}{hint}")


def named_pairs(node: Node, aliases: Mapping[str, str]) -> Iterator[tuple[str, Scalar, Node]]:
    """Each pair with its key's folded name. Refuses a key that is given under two names."""
    seen: dict[str, Scalar] = {}
    for key, value in pairs_of(node):
        name = aliases.get(fold(key.text), fold(key.text))
        if name in seen:
            raise repeated_key(key, seen[name])
        seen[name] = key
        yield name, key, value


def repeated_key(key: Scalar, first: Scalar) -> Mistake:
    return Mistake(key.line, f"{show(key)} repeats {show(first)} of line {first.line}: keep one")


def unknown_key(key: Scalar, known: Collection[str]) -> Mistake:
    if key.text[:1].isdigit():
        advice = "inside { } a comma ends a value, so write a list as [1024, 4096]"
    elif ":" in key.text:
        advice = "put a space after the colon"
    else:
        advice = suggest(key.text, known)
    return Mistake(key.line, f"unknown key {show(key)}: {advice}")

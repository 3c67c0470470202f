"""Single values as people type them. Each reader gives one meaning or raises `Mistake`."""

import math
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from itertools import pairwise
from typing import Any, TypeVar

from attnbench.core.nodes import (
    Items,
    Mistake,
    Node,
    Scalar,
    Table,
    fold,
    is_null,
    items_of,
    show,
    suggest,
    text_of,
)

T = TypeVar("T")
KnobValue = bool | int | float | str

DTYPES = {
    **{name: name for name in ("bf16", "fp16", "fp32", "fp8")},
    **{"bfloat16": "bf16", "float16": "fp16", "half": "fp16", "float32": "fp32", "float": "fp32"},
    "float8_e4m3fn": "fp8",
}
DTYPES |= {f"torch.{name}": DTYPES[name] for name in list(DTYPES)[4:]}
DTYPES |= {"e4m3": "fp8", "fp8_e4m3": "fp8"}
_OFF = ("none", "off", "default")

COUNT_SCHEMA = {"type": ["integer", "string"], "minimum": 1, "pattern": r"^\d[\d,_.]* ?[kKmM]?$"}
OPTIONAL_COUNT_SCHEMA = {"anyOf": [COUNT_SCHEMA, {"enum": [None, *_OFF]}]}
OPTIONAL_NUMBER_SCHEMA = {
    "anyOf": [{"type": "number", "exclusiveMinimum": 0}, {"enum": [None, *_OFF]}]
}
FLAG_SCHEMA = {"enum": [True, False, "yes", "no"]}

TARGET_PATTERN = r"^[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*(\.[^\W\d]\w*)*$"
MAX_COUNT = 2**40
MAX_SECONDS = 7 * 24 * 3600
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_MULTIPLES = {"": 1, "k": 2**10, "m": 2**20}
_SECONDS = {"": 1, "ms": 1e-3, "s": 1, "sec": 1, "seconds": 1, "m": 60, "min": 60, "h": 3600}
_DECIMAL = r"(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_FLOAT = re.compile(rf"[-+]?{_DECIMAL}(?:e[-+]?\d{{1,2}})?", re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[, ']\d{3}){1,4}")
_SIZE = re.compile(rf"\+?({_DECIMAL}) ?([km]?)")


def count(node: Node) -> int:
    """4096, 4k, 4,096 or 4_096."""
    text = text_of(node, "a whole number, such as 4096 or 4k")
    number = _whole_number(node, text)
    if number is None:
        several = re.fullmatch(r"\w+(?:[,; ]+\w+)+", text) and text[0].isdigit()
        advice = "write a list as [1024, 4096]" if several else "write it as 4096 or 4k"
        raise Mistake(node.line, f"{show(node)} is not a whole number: {advice}")
    if not 1 <= number <= MAX_COUNT:
        raise Mistake(node.line, f"{show(node)} is out of range: use a number from 1 to 2^40")
    return number


def integer(node: Node) -> int:
    """Unlike a count, it may be 0 or less."""
    text = text_of(node, "a whole number")
    return int(text) if re.fullmatch(r"0|-\d{1,18}", text) else count(node)


def number(node: Node) -> float:
    if not _FLOAT.fullmatch(text := text_of(node, "a number")):
        raise Mistake(node.line, f"{show(node)} is not a number: write it as 0.5 or 1e-6")
    return float(text)


def is_off(node: Node) -> bool:
    return is_null(node) or (isinstance(node, Scalar) and fold(node.text) in _OFF)


def optional_count(node: Node) -> int | None:
    return None if is_off(node) else count(node)


def optional_number(node: Node) -> float | None:
    """To ten digits, which is what an id keeps."""
    if isinstance(node, Scalar) and fold(node.text) in ("0", "0.0", "false"):
        raise Mistake(node.line, f"{show(node)} is not a number above 0: `null` leaves it out")
    return None if is_off(node) else float(f"{factor(node):.10g}")


def optional_flag(node: Node) -> bool | None:
    return None if is_off(node) else flag(node) or None


def flag(node: Node) -> bool:
    word = text_of(node, "true or false").lower()
    if (value := {**_FLAGS, "y": True, "n": False, "1": True, "0": False}.get(word)) is None:
        raise Mistake(node.line, f"{show(node)} is neither true nor false: write one of them")
    return value


def choice(kind: str, names: Mapping[str, T]) -> Callable[[Node], T]:
    """A reader of one of `names`, in any letter case."""
    folded = {fold(name): value for name, value in names.items()}

    def read(node: Node) -> T:
        text = text_of(node, f"one {kind}")
        if fold(text) not in folded:
            several = "," in text and re.fullmatch(r"[\w ,.-]{,200}", text)
            advice = f"write a list as [{text}]" if several else suggest(text, names)
            raise Mistake(node.line, f"unknown {kind} {show(node)}: {advice}")
        return folded[fold(text)]

    return read


dtype = choice("dtype", DTYPES)


def target(node: Node) -> str:
    text = text_of(node, "module:function")
    if not re.fullmatch(TARGET_PATTERN, text):
        guess = ":".join(re.sub(r"(\.py)?[/:]+", ".", text).rsplit(".", 1))
        example = guess if re.fullmatch(TARGET_PATTERN, guess) else "mypkg.attention:forward"
        raise Mistake(node.line, f"{show(node)} is not module:function: write it as {example}")
    if ".py:" in text:
        raise Mistake(node.line, f"name the module, not its file: {text.replace('.py:', ':')}")
    return text


def percentage(node: Node) -> float:
    """0.02 for 2%. A bare number is refused: 0.5 could be 0.5% or 50%."""
    text = text_of(node, "a percentage, such as 2%")
    if re.fullmatch(_DECIMAL, text):
        meant = f"{text}%" + (f" or {float(text) * 100:g}%" if float(text) < 1 else "")
        raise Mistake(node.line, f"{text} has no unit: write {meant}")
    found = re.fullmatch(rf"\+?({_DECIMAL}) *%", text)
    if not found or not float(found[1]):
        raise Mistake(node.line, f"{show(node)} is not a percentage above 0: write it as 2.5%")
    return float(found[1]) / 100


def duration(node: Node) -> float:
    """Seconds, from 90, 90s or 1.5 min."""
    text = text_of(node, "seconds, such as 60").lower()
    found = re.fullmatch(rf"({_DECIMAL}) *([a-z]*)", re.sub(r"_|,(?=\d{3}\b)", "", text))
    seconds = float(found[1]) * _SECONDS.get(found[2], 0) if found else 0
    if not 0 < seconds <= MAX_SECONDS:
        raise Mistake(node.line, f"{show(node)} is not a time above 0 and within a week: write 60")
    return seconds


def factor(node: Node) -> float:
    text = text_of(node, "a number, such as 8").rstrip("x× ")
    if not _FLOAT.fullmatch(text) or not 0 < float(text) < math.inf:
        raise Mistake(node.line, f"{show(node)} is not a number above 0: write it as 8 or 1.5")
    return float(text)


def knob(node: Node) -> KnobValue | None:
    """A value of a user's own knob. It stands in ids, where "64" and 64 are one and the same."""
    if is_null(node) or (isinstance(node, Scalar) and node.text == "None" and not node.quoted):
        return None  # as Python spells it; `none` may well be the name of a mode
    text = text_of(node, "a number, a word, true, false or null")
    if (number := _whole_number(node, text)) is not None and ("." not in text or text[-1] in "kK"):
        return number
    if "/" in text or not text.isprintable() or len(text) > 100:
        advice = "use up to 100 printable characters, without /"
        raise Mistake(node.line, f"{show(node)} cannot stand in a case's id: {advice}")
    assert isinstance(node, Scalar)
    listed = ", ".join(text.split()) if re.fullmatch(r"\d+k?( +\d+k?)+", text) else text
    if "," in listed and not node.quoted:
        raise Mistake(node.line, f"write a list as [{listed}], or put one value in quotes")
    is_word = node.quoted and text.lower() not in ("true", "false") and not _FLOAT.fullmatch(text)
    return text if is_word else _unquoted(text)


def plain_data(node: Node) -> Any:
    """Arguments for a user's function. Here quotes do make a string."""
    if isinstance(node, Table):
        return {key.text: plain_data(value) for key, value in node.pairs}
    if isinstance(node, Items):
        return [plain_data(item) for item in node.items]
    return None if node.is_null else node.text if node.quoted else _unquoted(node.text)


def one_or_more(node: Node, read: Callable[[Node], T]) -> tuple[T, ...]:
    items = items_of(node)
    for left, right in pairwise(items):
        if isinstance(left, Scalar) and isinstance(right, Scalar) and right.glued:
            typed = f"{left.text},{right.text}"
            if _GROUPED.fullmatch(typed) and not _are_two_sizes(left.text, right.text):
                raise _ambiguous(right, typed)
    return tuple(read(item) for item in items)


def _unquoted(text: str) -> KnobValue:
    if re.fullmatch(r"[-+]?\d{1,20}(?:_\d{1,20}){0,6}", text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else _FLAGS.get(text.lower(), text)


def _whole_number(node: Node, text: str) -> int | None:
    if _GROUPED.fullmatch(text):
        groups = re.split(r"\D", text)
        if all(_are_two_sizes(*pair) for pair in pairwise(groups)):
            raise _ambiguous(node, text)
        return int("".join(groups))
    if re.fullmatch(r"0\d+", text):
        raise Mistake(node.line, f"{show(node)} starts with 0, which YAML takes for octal: drop it")
    found = _SIZE.fullmatch(re.sub(r"(?<=\d)_(?=\d)", "", text.lower()))
    if not found or re.fullmatch(r"\d{1,3}\.\d{3}", text):  # 4.000 is 4 or 4000, by country
        return None
    number = Fraction(found[1]) * _MULTIPLES[found[2]]
    return int(number) if number.denominator == 1 else None


def _are_two_sizes(left: str, right: str) -> bool:
    """Whether digits around a comma read as two sizes (64,128) rather than as one (16,384)."""
    if right.startswith("0"):
        return False
    sizes = int(left), int(right)
    if all(size.bit_count() == 1 for size in sizes):
        return True
    return all(size % 8 == 0 for size in sizes) and int(left + right) % 1024 != 0


def _ambiguous(node: Node, typed: str) -> Mistake:
    groups = re.split(r"\D", typed)
    apart = ", ".join(str(int(group)) for group in groups)
    return Mistake(node.line, f"is {typed} one number? Write {''.join(groups)}, or [{apart}]")

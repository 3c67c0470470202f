"""From a file's bytes to nodes. Only YAML's parser is used, so no tag can build an object."""

import re
from collections.abc import Iterator

import yaml

from attnbench.core.nodes import (
    Items,
    Mistake,
    Node,
    Scalar,
    Table,
    fold,
    is_null,
    items_of,
    repeated_key,
)

MAX_BYTES = 1_000_000
MAX_NODES = 100_000  # with aliases expanded
MAX_DEPTH = 20

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_PLAIN_TAGS = {f"tag:yaml.org,2002:{tag}" for tag in ("str", "int", "float", "bool", "seq", "map")}
# Text pasted from a web page has these in place of spaces.
_NO_BREAK_SPACES = str.maketrans("\u00a0\u202f", "  ")


def read_document(data: bytes) -> Node:
    if len(data) > MAX_BYTES:
        raise Mistake(1, "the file is larger than 1 MB: split it into several sweeps")
    text = decode(data)
    try:
        return _Composer(yaml.parse(text, Loader=_Parser)).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_mistake(error, text.split("\n")) from None


class _Reader(yaml.reader.Reader):
    def check_printable(self, data: str) -> None:
        """PyYAML's own error has no line."""
        if control := self.NON_PRINTABLE.search(data):
            line = data.count("\n", 0, control.start()) + 1
            advice = "remove it, or save the file as UTF-8"
            raise Mistake(line, f"control character {control[0]!r}: {advice}")


def decode(data: bytes) -> str:
    try:
        text: str = _Reader(data).prefix(len(data))
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise Mistake(line, f"this is not {error.encoding} text: save the file as UTF-8") from None
    # The reader leaves in the byte order mark, and ends the text with a null.
    return re.sub(r"\r\n?", "\n", text.strip("\ufeff\0")).translate(_NO_BREAK_SPACES)


def _syntax_mistake(error: yaml.MarkedYAMLError, lines: list[str]) -> Mistake:
    found = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    began = min(error.context_mark.line if error.context_mark else found, found)
    if re.match(r"[ -]*\t", lines[found]):
        return Mistake(found + 1, "YAML does not allow tabs here: indent with spaces")
    for number, line in enumerate(lines, start=1):
        if line.startswith("<<<<<<<"):
            return Mistake(number, "a merge conflict is left in the file: resolve it")
    if lines[found].startswith("```"):
        return Mistake(found + 1, "this is a Markdown fence: remove it, and the one that closes it")
    context = error.context or ""
    if "flow" in context or "quoted" in context:
        found, advice = began, "check the brackets, commas and quotes that start on this line"
    elif "simple key" in context:
        found, advice = began, "write `key: value`, with a space after the colon"
    else:
        advice = "check the indentation and the colons here and on the line above"
    return Mistake(found + 1, f"not valid YAML ({error.problem}): {advice}")


class _Composer:
    """Stands in for PyYAML's composer, which has no limits and lets a key repeat."""

    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Node, int, int]] = {}  # with its size and its height
        self._size = 0
        self._deepest = 0
        self._scalar_end = -2

    def document(self) -> Node:
        roots = [
            self._node(next(self._events), depth=0)
            for event in self._events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
        roots = [root for root in roots if not isinstance(root, Scalar) or root.text]
        if len(roots) > 1:
            raise Mistake(roots[1].line, "a second document: give each sweep a file of its own")
        return roots[0] if roots else Table(1, [])

    def _node(self, event: yaml.Event, depth: int) -> Node:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Mistake(line, f"*{event.anchor} needs a finished &{event.anchor} above it")
            node, size, height = self._anchors[event.anchor]
            self._count(line, size, depth + height)
            return node
        if (tag := getattr(event, "tag", None)) and tag not in _PLAIN_TAGS:
            raise Mistake(line, f"a sweep holds only plain values: remove the tag {tag!r}")
        size_before, deepest_before = self._size, self._deepest
        self._deepest = depth
        self._count(line, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, line)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Items(line, [self._node(child, depth + 1) for child in self._children()])
        else:
            node = _table(line, self._pairs(depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = node, self._size - size_before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_before)
        return node

    def _scalar(self, event: yaml.ScalarEvent, line: int) -> Scalar:
        assert event.start_mark and event.end_mark
        quoted = bool(event.style) or event.tag == "tag:yaml.org,2002:str"
        glued = not quoted and event.start_mark.index == self._scalar_end + 1
        if event.value:
            self._scalar_end = -2 if quoted else event.end_mark.index
        return Scalar(line, event.value, quoted, glued)

    def _children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _pairs(self, depth: int) -> list[tuple[Scalar, Node]]:
        pairs: list[tuple[Scalar, Node]] = []
        for event in self._children():
            if not isinstance(key := self._node(event, depth), Scalar):
                raise Mistake(key.line, "a key must be a name: check the brackets")
            anchors_before = len(self._anchors)
            value = self._node(next(self._events), depth)
            key.holds_anchor = len(self._anchors) > anchors_before
            # YAML reads {seq_len: 4,096} as two keys, of which the second can only be digits.
            is_digits = key.glued and re.fullmatch(r"\d{3}", key.text) and is_null(value)
            if is_digits and pairs and isinstance(start := pairs[-1][1], Scalar):
                pairs[-1] = pairs[-1][0], Scalar(start.line, f"{start.text},{key.text}")
            else:
                pairs.append((key, value))
        return pairs

    def _count(self, line: int, size: int, depth: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        if self._size > MAX_NODES:
            message = f"more than {MAX_NODES:,} values, with aliases expanded: split the sweep"
            raise Mistake(line, message)
        if depth > MAX_DEPTH:
            raise Mistake(line, f"nested more than {MAX_DEPTH} deep: check the brackets")


def _table(line: int, written: list[tuple[Scalar, Node]]) -> Table:
    own: dict[str, tuple[Scalar, Node]] = {}
    for key, value in written:
        if key.text in own:
            raise repeated_key(key, own[key.text][0])
        own[key.text] = key, value
    if "<<" not in own:
        return Table(line, list(own.values()))
    merge, sources = own.pop("<<")
    pairs = list(own.values())
    taken = {fold(name) for name in own}
    for source in items_of(sources):
        if not isinstance(source, Table):
            raise Mistake(merge.line, "<< merges `key: value` pairs: give it an alias of some")
        pairs += [pair for pair in source.pairs if fold(pair[0].text) not in taken]
        taken |= {fold(key.text) for key, _ in source.pairs}
    return Table(line, pairs)

"""The keys of a sweep file. These models read it, and give its JSON Schema."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic import WithJsonSchema as Schema

from attnbench.core import values
from attnbench.core.metrics import METRICS
from attnbench.core.nodes import (
    Mistake,
    Node,
    Scalar,
    Table,
    closest,
    fold,
    is_null,
    items_of,
    named_pairs,
    pairs_of,
    show,
    text_of,
    unknown_key,
)
from attnbench.core.values import FLAG_SCHEMA
from attnbench.operators import DEFAULT_OPERATOR, OPERATORS
from attnbench.sweep.model import UNBOUNDED
from attnbench.sweep.schema import Entry, Matrix

FORMAT_VERSION = 1
_MATRIX_KEYS = {
    "op",
    "impl",
    "include",
    "exclude",
    *DEFAULT_OPERATOR.all_axes(),
    *DEFAULT_OPERATOR.aliases,
}
# A feature's name is not among these: a knob may hide it, and a key that holds anchors may take it.
_RESERVED = {"device", *_MATRIX_KEYS} - {"op", *DEFAULT_OPERATOR.features}
_ACCEPTABLE = [*(name for name, metric in METRICS.items() if metric.limit.red), *UNBOUNDED]
_SUPPORTS = {
    name: feature.name
    for operator in OPERATORS.values()
    for feature in operator.features.values()
    for name in (feature.name, *feature.synonyms)
}


def _one_of(kind: str, *names: str, **synonyms: str) -> BeforeValidator:
    return BeforeValidator(values.choice(kind, {name: name for name in names} | synonyms))


def _listed(item: Any, read: Callable[[Node], Any] = lambda node: node) -> BeforeValidator:
    return BeforeValidator(
        lambda node: [] if is_null(node) else list(map(read, items_of(node))),
        json_schema_input_type=item | list[item],
    )


def _version(node: Node) -> int:
    if values.count(node) != FORMAT_VERSION:
        message = f"this attnbench reads sweeps of version {FORMAT_VERSION} only: upgrade it"
        raise Mistake(node.line, message)
    return FORMAT_VERSION


def _knob_name(node: Node) -> str:
    name = text_of(node, "the name of an argument")
    if not name.isidentifier():
        raise Mistake(node.line, f"{show(node)} is no argument name: write [block_m, page_size]")
    if fold(name) in _RESERVED:
        raise Mistake(node.line, f"{name} is a key of every matrix: give the knob another name")
    return name


def _kwargs(node: Node) -> dict[str, Any]:
    for key, _ in pairs_of(node):
        if not key.text.isidentifier():
            raise Mistake(key.line, f"{show(key)} is no argument name: write {{num_splits: 4}}")
        if key.text in DEFAULT_OPERATOR.keywords:
            raise Mistake(key.line, f"{key.text} changes the answer: set it in the matrix")
    return {key.text: values.plain_data(value) for key, value in pairs_of(node)}


def _own_implementations(node: Node) -> dict[str, Node]:
    entries = {}
    for _, key, value in named_pairs(node, {}):
        name = key.text.lower()
        if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
            advice = "use letters, digits, dots, hyphens and underscores"
            raise Mistake(key.line, f"{show(key)} cannot stand in a case's id: {advice}")
        short = isinstance(value, Scalar)
        entries[name] = Table(key.line, [(Scalar(key.line, "call"), value)]) if short else value
    return entries


def _only_holds_anchors(key: Scalar, known: Collection[str]) -> bool:
    """Such as `common: &common`. A key that looks misspelt is never passed over."""
    if fold(key.text).startswith("x_"):
        return True
    is_taken = fold(key.text) in _RESERVED or closest(fold(key.text), known)
    return key.holds_anchor and not is_taken


def _stray_key(name: str, key: Scalar, known: Collection[str]) -> Mistake:
    if name not in _MATRIX_KEYS:
        return unknown_key(key, known)
    parent = "match" if "match" in known else "matrix"
    return Mistake(key.line, f"{show(key)} is out of place: indent it under `{parent}:`")


Percentage = Annotated[
    float, BeforeValidator(values.percentage), Schema({"type": "string", "pattern": r"^[\d.]+ ?%$"})
]
Target = Annotated[
    str, BeforeValidator(values.target), Schema({"type": "string", "pattern": r"^[\w.]+:[\w.]+$"})
]
Flag = Annotated[bool, BeforeValidator(values.flag), Schema(FLAG_SCHEMA)]
# Which axes there are depends on the implementations, so these are read afterwards.
MatrixNode = Annotated[Any, PlainValidator(lambda node: node, json_schema_input_type=Matrix)]
EntryNode = Annotated[Any, PlainValidator(lambda node: node, json_schema_input_type=Entry)]


class Section(BaseModel, extra="forbid"):
    _line: int = 1

    @model_validator(mode="wrap")
    @classmethod
    def _from_node(cls, node: Node, validate: Callable[[Any], Self]) -> Self:
        pairs = {
            name: (key, value)
            for name, key, value in named_pairs(node, {})
            if not (cls is SweepFile and _only_holds_anchors(key, cls.model_fields))
        }
        try:
            section = validate({name: value for name, (_, value) in pairs.items()})
        except ValidationError as invalid:
            # An unknown key may be the one that is missing, misspelt.
            errors = sorted(invalid.errors(), key=lambda error: error["type"] == "missing")
            if (name := str(errors[0]["loc"][0])) not in pairs:
                raise Mistake(node.line, f"`{name}:` is missing: add it") from None
            raise _stray_key(name, pairs[name][0], cls.model_fields) from None
        section._line = node.line
        return section

    def mistake(self, message: str) -> Mistake:
        return Mistake(self._line, message)

    @field_validator("*", mode="wrap")
    @classmethod
    def _name_the_key(cls, node: Any, read: Callable[[Any], Any], info: ValidationInfo) -> Any:
        try:
            return read(node)
        except Mistake as mistake:
            if isinstance(node, Scalar):
                raise Mistake(mistake.line, f"{info.field_name}: {mistake}") from None
            raise


class ImplementationSection(Section):
    call: Target = Field("", description="Timed on the operator's inputs.")
    prepare: Target = Field(
        "", description="function(case, inputs...) is not timed, and returns what to time."
    )
    layout: Annotated[Literal["bhsd", "bshd"], _one_of("layout", "bhsd", "bshd")] = "bhsd"
    knobs: Annotated[list[str], _listed(str, _knob_name)] = Field(
        [], description="The matrix axes that it takes as keyword arguments."
    )
    kwargs: Annotated[dict[str, Any], BeforeValidator(_kwargs)] = Field(
        {}, description="Keyword arguments that never change."
    )
    tolerance: Annotated[float, BeforeValidator(values.factor)] = Field(
        1.0, description="Times the usual error against float64."
    )
    supports: Annotated[list[str], _listed(str, values.choice("feature", _SUPPORTS))] = Field(
        [], description="The features that it runs. For `call`, its signature tells by default."
    )
    optional: Flag = Field(False, description="A missing library is a skip, not an error.")
    bounded_scores: Flag = Field(
        False, description="It assumes that scores are small, and is marked so beside its times."
    )


class MeasureSection(Section):
    timeout: Annotated[
        float, BeforeValidator(values.duration), Schema({"type": ["number", "string"]})
    ] = Field(60.0, description="Seconds a case, compilation included.")


class AcceptSection(Section):
    match: EntryNode
    metric: Annotated[str, _one_of("metric", *_ACCEPTABLE), Schema({"enum": _ACCEPTABLE})] = "time"
    up_to: Percentage = Field(0.0, description="The most that the metric may grow by.")
    reason: Annotated[str, BeforeValidator(lambda node: text_of(node, "the reason, in words"))]


class GateSection(Section):
    enabled: Flag = True
    threshold: Percentage = Field(0.0, description="Default: 2% on cuda, 10% on cpu.")
    accept: Annotated[list[AcceptSection], _listed(AcceptSection)] = Field(
        [], description="Regressions that the change adding the entry may make."
    )


class SweepFile(Section, title="attnbench sweep"):
    model_config = ConfigDict(
        json_schema_extra={"patternProperties": {"^x-": {"description": "Only holds anchors."}}}
    )

    version: Annotated[Literal[1], BeforeValidator(_version)] = 1
    device: Annotated[
        Literal["cuda", "cpu", "any"], _one_of("device", "cuda", "cpu", "any", gpu="cuda")
    ] = "cuda"
    implementations: Annotated[
        Mapping[str, ImplementationSection],
        BeforeValidator(
            _own_implementations, json_schema_input_type=dict[str, Target | ImplementationSection]
        ),
    ] = Field({}, description="Your own kernels, by the name that `impl` lists.")
    baseline: Annotated[Any, Schema({"type": "string"})] = Field(
        None, description="The implementation that speed-ups are over. Default: the operator's."
    )
    matrix: MatrixNode
    measure: MeasureSection = MeasureSection.model_construct()
    gate: GateSection = GateSection.model_construct()

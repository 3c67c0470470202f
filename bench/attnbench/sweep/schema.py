"""What editors are told of a matrix. They know the usual spellings, and not every one."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, WithJsonSchema, create_model
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypeAliasType

from attnbench.core.values import KnobValue
from attnbench.operators import DEFAULT_OP, OPERATORS


class _Knobs(BaseModel, extra="allow", defer_build=True):
    __pydantic_extra__: dict[str, KnobValue | list[KnobValue | None] | None]


def _one_or_more(name: str, item: Any, description: str) -> Any:
    """With a name, so that the schema spells it out only once."""
    either = Annotated[item | list[item], Field(description=description)]
    return TypeAliasType(name, either), None


def _axis_fields() -> dict[str, Any]:
    """Where operators share an axis, the first one describes it."""
    operators: Any = Literal[*OPERATORS]
    built_in: Any = Literal[*(name for each in OPERATORS.values() for name in each.implementations)]
    described = "Built in, named in `implementations`, or module:function."
    fields = {
        "op": _one_or_more("op", operators | str, f"Or module:Class. Default: {DEFAULT_OP}."),
        "impl": _one_or_more("impl", built_in | str, described),
    }
    for operator in OPERATORS.values():
        for name, axis in operator.all_axes().items():
            value: Any = Annotated[object, WithJsonSchema(dict(axis.schema))]
            if name in operator.features:  # a knob may have taken the name
                value |= KnobValue | None
            fields.setdefault(name, _one_or_more(name, value, axis.description))
        for alias, name in operator.aliases.items():
            fields[alias] = fields[alias.upper()] = fields[name]
    return fields


Entry = create_model("Entry", __base__=_Knobs, **_axis_fields())
Matrix = create_model(
    "Matrix",
    __base__=Entry,
    exclude=_one_or_more("exclude", Entry, "Drops the cases that match."),
    include=_one_or_more("include", Entry, "Adds cases, which inherit the other axes."),
)


class _Generator(GenerateJsonSchema):
    """Leaves out titles, which repeat the keys, and defaults, of which some only mean "unset"."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])


def schema_text(model: type[BaseModel]) -> str:
    schema = model.model_json_schema(schema_generator=_Generator)
    return json.dumps({"$schema": _Generator.schema_dialect, **schema}, indent=2) + "\n"

"""What editors are told of a matrix. They know the usual spellings, and not every one."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, WithJsonSchema, create_model
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypeAliasType

from attnbench.implementations import BUILT_IN
from attnbench.sweep.axes import ALIASES, all_axes
from attnbench.sweep.values import KnobValue
from attnbench.workload.features import FEATURES


class _Knobs(BaseModel, extra="allow", defer_build=True):
    __pydantic_extra__: dict[str, KnobValue | list[KnobValue | None] | None]


def _one_or_more(name: str, item: Any, description: str) -> Any:
    """With a name, so that the schema spells it out only once."""
    either = Annotated[item | list[item], Field(description=description)]
    return TypeAliasType(name, either), None


def _axis_fields() -> dict[str, Any]:
    built_in: Any = Literal[*BUILT_IN]
    described = "Built in, named in `implementations`, or module:function."
    fields = {"impl": _one_or_more("impl", built_in | str, described)}
    for name, axis in all_axes(Path()).items():
        value: Any = Annotated[object, WithJsonSchema(dict(axis.schema))]
        if name in FEATURES:  # a knob may have taken the name
            value |= KnobValue | None
        fields[name] = _one_or_more(name, value, axis.description)
    return fields | {alias: fields[name] for alias, name in (ALIASES | {"N": "seq_len"}).items()}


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

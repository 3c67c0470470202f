"""The JSON Schema of a sweep file, for editors. It knows the usual spellings, not every one."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from attnbench.implementations import BUILT_IN
from attnbench.sweep.axes import ALIASES, all_axes
from attnbench.sweep.sections import SweepFile
from attnbench.workload.features import FEATURES

_LISTS = (
    ("ImplementationSection", "knobs"),
    ("ImplementationSection", "supports"),
    ("GateSection", "accept"),
)


class _Generator(GenerateJsonSchema):
    """Leaves out titles, which repeat the keys, and defaults, of which some only mean "unset"."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])


def schema_text() -> str:
    schema = SweepFile.model_json_schema(schema_generator=_Generator)
    sections = schema["$defs"]
    for section in (schema, *sections.values()):
        del section["title"]
    schema["patternProperties"] = {"^x-": {"description": "Only holds anchors."}}
    for section, key in _LISTS:
        listed = sections[section]["properties"][key]
        del listed["type"]
        listed |= _one_or_more(listed.pop("items"))
    short_form = sections["ImplementationSection"]["properties"]["call"]
    own = schema["properties"]["implementations"]
    own["additionalProperties"] = {"anyOf": [short_form, own["additionalProperties"]]}

    sections |= _matrix_definitions()
    schema["properties"]["matrix"] = _reference("Matrix")
    sections["AcceptSection"]["properties"]["match"] = _reference("Entry")
    heading = {"$schema": _Generator.schema_dialect, "title": "attnbench sweep"}
    return json.dumps(heading | schema, indent=2) + "\n"


def _matrix_definitions() -> dict[str, Any]:
    impl = {"anyOf": [{"enum": list(BUILT_IN)}, {"type": "string"}]}
    axes = {
        "impl": {
            "description": "Built in, named in `implementations`, or module:function.",
            **_one_or_more(impl),
        },
        **{
            name: {"description": axis.description, **_one_or_more(axis.schema)}
            for name, axis in all_axes(Path()).items()
        },
    }
    names = {name: name for name in axes} | ALIASES | {"N": "seq_len"}
    knob = {"type": ["string", "number", "boolean", "null"]}
    for name in FEATURES:  # a knob may have taken the name
        axes[name]["anyOf"] += _one_or_more(knob)["anyOf"]
    entry: dict[str, Any] = {
        "type": "object",
        "properties": {name: _reference(axis) for name, axis in names.items()},
        "additionalProperties": {"description": "A knob.", **_one_or_more(knob)},
    }
    entries = {"anyOf": [_reference("Entry"), {"type": "array", "items": _reference("Entry")}]}
    lists = {
        "exclude": {"description": "Drops the cases that match.", **entries},
        "include": {"description": "Adds cases, which inherit the other axes.", **entries},
    }
    matrix = {**entry, "properties": {**entry["properties"], **lists}}
    return {**axes, "Entry": entry, "Matrix": matrix}


def _one_or_more(item: Mapping[str, Any]) -> dict[str, Any]:
    return {"anyOf": [item, {"type": "array", "items": item}]}


def _reference(name: str) -> dict[str, str]:
    return {"$ref": f"#/$defs/{name}"}

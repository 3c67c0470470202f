import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from attnbench.sweep.schema import schema_text
from attnbench.sweep.sections import SweepFile
from support import ROOT

WHOLE = Path(__file__).with_name("whole.yaml")
PUBLISHED = (ROOT / "docs" / "sweep.schema.json").read_text()
VALIDATOR = Draft202012Validator(json.loads(PUBLISHED))


def test_the_published_schema_is_current():
    Draft202012Validator.check_schema(VALIDATOR.schema)
    assert json.loads(schema_text(SweepFile)) == VALIDATOR.schema, "run: attnbench plan --schema"


@pytest.mark.parametrize(
    "path",
    [WHOLE, *sorted(ROOT.glob("configs/**/*.yaml")), *sorted(ROOT.glob("examples/*/configs/*"))],
    ids=lambda path: path.stem,
)
def test_it_accepts_our_sweeps(path):
    VALIDATOR.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("measure:", "mesure:"),
        ("threshold: 3%", "threshold: 3"),
        ("dtype: bf16", "dtype: fp4"),
        ("tokens: 4096", "tokens: 0"),
        ("layout: bshd", "layout: sbhd"),
        ("seq_len: 16384}", "seq_len: long}"),
        ("attention:forward", "attention.forward"),
        (", reason: safer softmax", ""),
    ],
)
def test_it_flags_mistakes(clean, typed):
    assert not VALIDATOR.is_valid(yaml.safe_load(WHOLE.read_text().replace(clean, typed)))

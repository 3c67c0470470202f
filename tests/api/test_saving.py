"""A run's files hold every finished case at every moment, and take nothing's place."""

import json

import pytest

import attnbench
from attnbench.api.saving import Saving
from attnbench.runs import flat
from support import ROOT

SAVED = ROOT / "tests" / "released" / "6a99311" / "run.json"


def test_every_case_of_a_long_run_is_on_disk_and_is_spelt_only_once(tmp_path, monkeypatch):
    document, spelt, as_text = json.loads(SAVED.read_text()), [], flat._as_text
    rows = sorted(document["cases"], key=lambda row: row["status"] == "ok") * 10
    monkeypatch.setattr(flat, "_as_text", lambda cell: spelt.append(cell) or as_text(cell))
    saving = Saving(tmp_path / "a.json", tmp_path / "a.csv")
    for count, row in enumerate(rows, 1):
        saving.add(document | {"cases": [row]})
        assert (tmp_path / "a.json").read_text().count('"sweep"') == count
        assert (tmp_path / "a.csv").read_text().count("\n") == 1 + count
    kept = attnbench.load(tmp_path / "a.json").rows
    assert len(spelt) < 2 * len(rows) * len(flat.flatten(kept)[0])
    assert kept == [row | {"speedup": None, "baseline": None} for row in rows]
    assert (tmp_path / "a.csv").read_bytes().decode() == flat.as_csv(kept)


@pytest.mark.parametrize(
    "name", ["k.cu", "other.yaml", "asv.conf.json", "w.safetensors", "box/records/abc.jsonl"]
)
def test_an_output_never_replaces_what_another_command_reads(tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
    with pytest.raises(attnbench.UsageError, match="would be overwritten"):
        attnbench.load(SAVED).to_json(path)
    assert path.read_text() == "mine"

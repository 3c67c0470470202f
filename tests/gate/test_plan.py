"""What a change is held to. These use real commits, and start no worker."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from attnbench.core.errors import UsageError
from attnbench.core.results import CaseFailed
from attnbench.gate.comparison import prepare_comparison
from attnbench.gate.pins import find_pins
from attnbench.gate.selection import Selection
from attnbench.gate.side import Side
from attnbench.project.checkout import lay_out
from attnbench.project.config import find_project
from attnbench.sweep.select import Shard
from support import HAS_GPU

CONFIG = {"attnbench": {"sources": ["src"]}}
ACCEPT = "gate: {accept: [{match: {impl: mine}, metric: time, up_to: 50%, reason: why}]}"


def sweep(extra="", *, call="kernel:forward", tolerance=1, lengths="[8, 16]", impl="mine"):
    return (
        f"device: cpu\nimplementations: {{mine: {{call: '{call}', tolerance: {tolerance}}}}}\n"
        f"matrix: {{impl: {impl}, seq_len: {lengths}, head_dim: 8}}\n{extra}\n"
    )


@pytest.fixture
def prepare(repo, tmp_path_factory, monkeypatch):
    """Commits `base`, writes `head` over it, and plans the gate between them."""
    monkeypatch.chdir(repo.path)
    start = {"asv.conf.json": json.dumps(CONFIG), "src/kernel.py": "", "configs/a.yaml": sweep()}

    def prepare(base=None, head=None, **selection):
        repo.commit("base", {**start, **(base or {})})
        repo.write(head or {})
        checkouts = lay_out(find_project(), "main", None, tmp_path_factory.mktemp("scratch"))
        sides = (Side(checkout=checkout) for checkout in checkouts)
        return prepare_comparison(*sides, Selection(**selection), top=repo.path, threshold=None)

    return prepare


@pytest.mark.parametrize("names", [(), ("a",), ("configs/a.yaml",), ("configs",)])
def test_limits_come_from_the_base_and_code_from_each_side(prepare, names):
    loosened = sweep(
        "gate: {threshold: 900%, enabled: true}\nmeasure: {timeout: 999}",
        call="kernel:other",
        tolerance=99,
        lengths="[16, 32]",
    )
    gate = prepare(head={"configs/a.yaml": loosened}, sweeps=names)
    cases = gate.recording.cases
    assert [case.listed_by for case in cases] == ["base", "both", "head"]
    assert {case.threshold for case in cases} == {0.1}
    for side, call in ((gate.base, "kernel:forward"), (gate.head, "kernel:other")):
        for job in map(side.own_job, gate.jobs):
            assert (job.implementation.call, job.implementation.tolerance) == (call, 1)
            assert job.timeout == 60


@pytest.mark.parametrize(
    "head",
    [
        {"configs/a.yaml": None},
        {"configs/a.yaml": sweep("gate: {enabled: false}")},
        {"configs/a.yaml": sweep().replace("cpu", "cuda")},
        {"asv.conf.json": json.dumps({"attnbench": {"sources": ["none"], "configs": "none"}})},
    ],
    ids=["deleted", "switched off", "other device", "other folders"],
)
def test_a_change_cannot_take_its_cases_away(prepare, head):
    gate = prepare(head=head)
    assert [job.case.device for job in gate.jobs] == ["cpu", "cpu"]
    assert not any(case.control for case in gate.recording.cases)
    assert gate.head.subject(gate.base).owns("kernel")


def test_an_exploratory_sweep_is_gated_only_by_name(prepare):
    base = {"configs/a.yaml": sweep("gate: {enabled: false}")}
    assert not prepare(base).jobs
    assert prepare(base, sweeps=["a"]).jobs


def test_accept_counts_only_in_the_change_that_adds_it(prepare):
    def accepted(gate):
        return {bool(case.accept) for case in gate.recording.cases}

    with_entry = {"configs/a.yaml": sweep(ACCEPT)}
    assert accepted(prepare(head=with_entry)) == {True}
    assert accepted(prepare(base=with_entry)) == {False}
    renamed = {"configs/a.yaml": None, "configs/b.yaml": sweep(ACCEPT)}
    assert accepted(prepare(base=with_entry, head=renamed)) == {False}


def entry(reason="safer sofmax", up_to="50%", match="impl: mine"):
    return f"{{match: {{{match}}}, metric: time, up_to: {up_to}, reason: {reason}}}"


@pytest.mark.parametrize(
    ("entries", "counted"),
    [
        ([entry("safer softmax")], []),
        ([entry("words that are quite unlike")], []),
        ([entry(up_to="90%")], []),
        ([entry("Safer softmax.", "90%", "head_dim: 8")], []),
        ([entry(), entry("once more")], ["once more"]),
        ([entry("safer softmax"), entry("once more")], ["once more"]),
        ([entry("accumulate in fp32", "8%")], ["accumulate in fp32"]),
    ],
)
def test_an_edit_does_not_revive_a_merged_entry(prepare, entries, counted):
    def with_entries(*entries):
        return {"configs/a.yaml": sweep(f"gate: {{accept: [{', '.join(entries)}]}}")}

    gate = prepare(with_entries(entry()), with_entries(*entries))
    assert [accept.reason for accept in gate.recording.cases[0].accept] == counted


def test_mending_a_sweep_does_not_revive_its_entries(prepare):
    gate = prepare(
        {"configs/a.yaml": sweep(f"{ACCEPT}\noops: 1")},
        {"configs/a.yaml": sweep(ACCEPT.replace("why", "Why?"))},
    )
    assert gate.jobs and not any(case.accept for case in gate.recording.cases)


def test_renames_that_cannot_be_told_apart_are_not_guessed(prepare):
    def two(first, second):
        entries = f"{{{first}: 'kernel:{first}', {second}: 'kernel:{second}'}}"
        matrix = f"{{impl: [{first}, {second}], seq_len: 8, head_dim: 8}}"
        return {"configs/a.yaml": f"device: cpu\nimplementations: {entries}\nmatrix: {matrix}"}

    gate = prepare(two("a", "b"), two("c", "d"))
    with pytest.raises(CaseFailed, match="d may be a or b under a new name"):
        gate.base.own_job(gate.jobs[-1])


def test_a_change_cannot_excuse_itself_from_the_hard_inputs(prepare):
    excused = sweep().replace("tolerance: 1", "bounded_scores: true")
    gate = prepare(head={"configs/a.yaml": excused})
    assert not any(gate.head.own_job(job).implementation.bounded_scores for job in gate.jobs)
    assert "edits how mine is checked" in gate.recording.notes[0]


def test_a_function_is_followed_when_its_name_passes_to_another(prepare):
    both = sweep(call="kernel:other", impl="[mine, old]", lengths=8)
    gate = prepare(head={"configs/a.yaml": both.replace("{mine:", "{old: 'kernel:forward', mine:")})
    assert gate.jobs[-1].case.impl == "old"
    assert gate.base.own_job(gate.jobs[-1]).implementation.call == "kernel:forward"


@pytest.mark.parametrize(("axis", "new"), [("mask", "moved:f"), ("score", "masks:g")])
def test_a_renamed_mask_or_score_is_compared_with_its_old_self(prepare, axis, new):
    def using(function):
        return {"configs/a.yaml": sweep(lengths=f"8, {axis}: '{function}'")}

    gate = prepare(using("masks:f"), using(new))
    for side, function in ((gate.base, "masks:f"), (gate.head, new)):
        assert [side.own_job(job).case.feature(axis) for job in gate.jobs] == [function] * 2


def test_other_knobs_are_noted(prepare):
    knobbed = sweep(lengths="8, reps: 1").replace("tolerance: 1", "knobs: [reps]")
    gate = prepare({"configs/a.yaml": knobbed}, {"configs/a.yaml": knobbed.replace("s: 1", "s: 4")})
    assert any("gives mine other knobs" in note for note in gate.recording.notes)


def test_only_unchanged_code_outside_the_sources_is_a_control(prepare):
    def controls(gate):
        return {
            job.case.impl
            for job, log in zip(gate.jobs, gate.recording.cases, strict=True)
            if log.control
        }

    base = {"configs/a.yaml": sweep(impl="[mine, sdpa]")}
    assert controls(prepare(base)) == {"sdpa"}
    moved_out = {"configs/a.yaml": sweep(impl="[mine, sdpa]", call="elsewhere:forward")}
    assert controls(prepare(base, moved_out)) == {"sdpa"}


def test_a_bad_sweep_stops_the_head_and_not_the_change_that_mends_it(prepare):
    with pytest.raises(UsageError, match=r"a\.yaml:4"):
        prepare(head={"configs/a.yaml": sweep("gate: {threshold: 2}")})
    gate = prepare({"configs/a.yaml": sweep("gate: {threshold: 2}")}, {"configs/a.yaml": sweep()})
    assert len(gate.jobs) == 2
    assert "configs/a.yaml:4" in gate.recording.gaps[0]
    with pytest.raises(UsageError, match="no sweep or file 'b'"):
        prepare(sweeps=["b"])


def test_bad_settings_stop_the_head_and_not_the_change_that_mends_them(prepare, repo, tmp_path):
    gate = prepare({"asv.conf.json": "{oops"}, {"asv.conf.json": json.dumps(CONFIG)})
    broken = repo.git("rev-parse", "HEAD")
    assert len(gate.jobs) == 2
    assert f"{broken[:8]}:asv.conf.json:1 Unexpected" in gate.recording.gaps[0]
    with pytest.raises(UsageError, match=f"^{broken[:8]}:asv.conf.json"):
        lay_out(find_project(), "main", broken, tmp_path / "scratch")


def test_shards_split_the_cases_of_one_plan(prepare):
    first, second = (prepare(shard=Shard(index, 2)).recording for index in (1, 2))
    assert len({case.id for case in (*first.cases, *second.cases)}) == first.shard.all_cases == 2
    assert first.shard.plan == second.shard.plan


def test_each_side_is_built_outside_the_work_tree(prepare, repo):
    config = json.dumps({**CONFIG, "build_command": ["cp src/kernel.py src/built.py"]})
    gate = prepare({"asv.conf.json": config}, {"src/kernel.py": "edited"})
    built = [(side.code.top / "src/built.py").read_text() for side in (gate.base, gate.head)]
    assert built == ["", "edited"]
    assert not (repo.path / "src/built.py").exists()
    assert (
        "the build failed"
        in prepare({"asv.conf.json": config}, {"src/kernel.py": None}).head.build_failure
    )


def test_a_moved_pin_is_the_first_note(prepare):
    head = {"requirements.txt": "torch==2.12\nrich", "configs/a.yaml": sweep(lengths=8)}
    notes = prepare({"requirements.txt": "torch==2.11"}, head).recording.notes
    assert "torch in requirements.txt, but both sides ran in one environment" in notes[0]
    assert not prepare(
        {"requirements.txt": "torch==2.12"}, {"requirements.txt": "rich\ntorch == 2.12"}
    ).recording.notes


@pytest.mark.parametrize(
    ("text", "libraries"),
    [
        ('dependencies = ["torch>=2.11,<3", "triton[tests]~=3.6"]', {"torch", "triton"}),
        ('[[package]]\nname = "triton"\nversion = "3.6.0"', {"triton"}),
        ('torch = "^2.11"', {"torch"}),
        ("FROM nvcr.io/nvidia/pytorch:25.01-py3", {"torch"}),
        ("torchvision==1\nlion-pytorch==2\n# torch==2.0", set()),
    ],
)
def test_pins_as_people_write_them(text, libraries):
    assert {library for library, _ in find_pins(text)} == libraries


def test_the_base_is_the_merge_base(repo, tmp_path):
    fork = repo.commit("fork", {"asv.conf.json": "{}"})
    repo.git("branch", "change")
    repo.commit("main moves on")
    repo.git("switch", "change")
    repo.commit("the change")
    base, _ = lay_out(find_project(repo.path), "main", "change", tmp_path / "scratch")
    assert base.commit == fork

    clone = tmp_path / "shallow"
    repo.git("clone", "--depth=1", "--no-single-branch", repo.path.as_uri(), clone)
    for ref in ("origin/main", "HEAD~1"):
        with pytest.raises(UsageError, match=r"git fetch --unshallow.*fetch-depth: 0"):
            lay_out(find_project(clone), ref, None, tmp_path / "unused")


@pytest.mark.parametrize("flaw", [{"configs/a.yaml": "oops: 1"}, {"asv.conf.json": "{oops"}])
def test_a_base_that_cannot_be_read_lends_no_looser_limit(prepare, flaw):
    mends = "gate: {threshold: 900%, accept: [{match: {impl: mine}, metric: new, reason: mended}]}"
    head = {"asv.conf.json": json.dumps(CONFIG), "configs/a.yaml": sweep(mends)}
    recording = prepare(flaw, head).recording
    assert not recording.gaps and {case.threshold for case in recording.cases} == {0.1}


def test_a_sweep_that_is_gated_by_its_new_name_keeps_its_old_limit(prepare):
    renamed = {"configs/a.yaml": None, "configs/b.yaml": sweep("gate: {threshold: 900%}")}
    assert {case.threshold for case in prepare(head=renamed, sweeps=["b"]).recording.cases} == {0.1}


def capture(path, value):
    save_file({name: np.full((1, 1, 8, 8), value, "float32") for name in "qkv"}, path)


def naming(axes, extra=""):
    entries = "implementations: {mine: 'kernel:forward'}"
    return {"configs/a.yaml": f"device: cpu\n{entries}\nmatrix: {{impl: mine, {axes}}}\n{extra}"}


@pytest.mark.parametrize("name", ["ignored.safetensors", "../../outside.safetensors"])
def test_a_capture_that_no_commit_holds_leaves_the_base_its_say(prepare, repo, name):
    repo.write({".gitignore": "*.safetensors", "configs/a.yaml": ""})
    capture(repo.path / "configs" / name, 1)
    axes = f"inputs: {name}"
    recording = prepare(naming(axes), naming(axes, "gate: {threshold: 900%}")).recording
    assert not recording.gaps and [case.threshold for case in recording.cases] == [0.1]


@pytest.mark.parametrize("folder", ["../data", "data", "{top}/data"])
def test_a_change_that_edits_lengths_or_a_model_is_held_to_the_old_ones(prepare, repo, folder):
    def files(length, heads):
        model = {"model_type": "llama", "hidden_size": 8 * heads, "num_attention_heads": heads}
        config = json.dumps({**model, "num_hidden_layers": 1})
        return {"data/lengths.txt": str(length), "data/config.json": config}

    folder = folder.format(top=repo.path)
    gate = prepare(
        naming(f"model: {folder}, requests: {folder}/lengths.txt") | files(64, 4), files(4, 2)
    )
    assert [(job.case.seq_len, job.case.heads) for job in gate.jobs] == [(64, 4), (4, 2)]


def test_both_sides_replay_the_capture_of_the_base(prepare, repo, tmp_path):
    capture(repo.path / "calls.safetensors", 1)
    (job,) = prepare(naming("inputs: calls.safetensors")).jobs
    capture(repo.path / "calls.safetensors", 2)
    sides = (Side(checkout=one) for one in lay_out(find_project(), "main", None, tmp_path / "s"))
    gate = prepare_comparison(*sides, Selection(), top=repo.path, threshold=None)
    digests = {side.own_job(gate.jobs[0]).case.inputs_digest for side in (gate.base, gate.head)}
    assert digests == {job.case.inputs_digest}
    assert "edits the captured inputs of 1 case" in gate.recording.notes[0]


@pytest.mark.skipif(HAS_GPU, reason="needs a machine with no GPU")
@pytest.mark.parametrize(
    ("selection", "gap"),
    [
        ({}, "these sweeps were not compared: card"),
        ({"device": "cpu"}, None),
        ({"case_globs": ["a/*"]}, None),
        ({"case_globs": ["a/*", "typo"]}, "no case matches --case typo"),
        ({"shard": Shard(1, 2)}, "there is no GPU here"),
    ],
)
def test_what_was_asked_for_and_left_out_is_a_gap(prepare, selection, gap):
    gate = prepare({"configs/card.yaml": sweep().replace("cpu", "cuda")}, **selection)
    assert [gap in found for found in gate.recording.gaps] == ([True] if gap else [])
    assert gate.jobs and all(case.required for case in gate.recording.cases)


@pytest.mark.skipif(HAS_GPU, reason="needs a machine with no GPU")
def test_the_plan_says_which_kernels_must_be_timed(prepare):
    anywhere = {"configs/a.yaml": sweep(lengths=8, impl="[mine, sdpa]").replace("cpu", "any")}
    cases = prepare(anywhere).recording.cases
    assert [(case.required, case.wants_gpu) for case in cases] == [(True, True), (False, True)]
    optional = {"configs/a.yaml": sweep().replace("tolerance: 1", "optional: true")}
    assert not any(case.required for case in prepare(head=optional).recording.cases)

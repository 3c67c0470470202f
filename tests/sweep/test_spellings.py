"""However a sweep is typed or saved, it means what the clean file means."""

import re
from pathlib import Path

import pytest

WHOLE = Path(__file__).with_name("whole.yaml").read_text()

RETYPED = [
    *(
        ("tokens: 4096", f"tokens: {typed}")
        for typed in ["4k", "4K", "4 k", "4,096", "4_096", '"4096"', "'4,096'", "4 096", "4096.0"]
    ),
    ("tokens: 4096", "tokens: [4096, 4k]"),
    ("tokens: 4096", "tokens:\n  - 4,096"),
    ("tokens: 4096", "tokens:\u00a04096  # pasted"),
    ("[1024, 16384]", '["1,024", 16k]'),
    ("[1024, 16384]", "[1024,16384,]"),
    ("seq_len: 16384}", "seq_len: 16,384}"),
    ("kv_len: 8192", "kv_len: 8,192"),
    ("window: 256", "window: 0.25k"),
    ("[64, 128]", "[64,128]"),
    ("[64, 128]", "['64', '128']"),
    *(("[false, true]", typed) for typed in ["[no, yes]", "[False, TRUE]", "['off', 'On']"]),
    *(("bf16", typed) for typed in ["BF16", "bfloat16", "torch.bfloat16", "!!str bf16"]),
    ("pass: forward", "pass: FWD"),
    ("device: cuda", "device: GPU"),
    ("seq_len", "N"),
    ("head_dim", "d"),
    ("head_dim", "Head-Dim"),
    ("[flash, naive, mine, paged]", "[Flash, NAIVE, Mine, paged]"),
    ("3%", "3 %"),
    ("3%", '"3.0%"'),
    *(("timeout: 90", f"timeout: {typed}") for typed in ["90s", "1.5 min", "'90'"]),
    ("tolerance: 8", "tolerance: 8x"),
    ("# Every", "---\nversion: 1\n# Every"),
]


@pytest.mark.parametrize(("clean", "typed"), RETYPED)
def test_values(load, clean, typed):
    assert clean in WHOLE
    assert load(WHOLE.replace(clean, typed)) == load(WHOLE)


@pytest.mark.parametrize("change", [str.upper, str.title])
def test_keys_in_any_letter_case(load, change):
    # But for the user's own argument, which Python tells apart by case.
    typed = re.sub(r"\b(?!num_splits)\w+(?=:\s)", lambda key: change(key[0]), WHOLE)
    assert change("matrix:") in typed
    assert load(typed) == load(WHOLE)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings(load, encoding, newline):
    assert load(WHOLE.replace("\n", newline).encode(encoding)) == load(WHOLE)


@pytest.mark.parametrize("name", ["my-sweep.yml", "My sweep (2).YAML", "v1.2.yaml"])
def test_file_names(load, name):
    sweep = load(WHOLE, name=name)
    assert sweep.name == name.rpartition(".")[0]
    assert [job.case for job in sweep.jobs] == [job.case for job in load(WHOLE).jobs]


def test_anchors_and_merges(load):
    anchored = """
        base: &common {impl: sdpa, head_dim: 32, causal: true}
        x-lengths: &short [128, 256]
        matrix:
          <<: *common
          HEAD_DIM: &d 64
          seq_len: [*short, 1k]
          include: [{<<: *common, seq_len: *d}]
    """
    plain = """
        matrix:
          {impl: sdpa, d: 64, causal: true, N: [128, 256, 1k], include: {d: 32, N: 64}}
    """
    assert load(anchored) == load(plain)

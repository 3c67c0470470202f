"""What is wrong or ambiguous is refused with the file, the line and a suggestion."""

from pathlib import Path

import pytest

from attnbench.core.errors import UsageError
from attnbench.sweep.load import load_sweep

WHOLE = Path(__file__).with_name("whole.yaml").read_text()

# (clean text, its replacement, what the message says). The mistake is on the last line typed.
MISTAKES = [
    ("  head_dim: 64\n", "  hed_dim: 64\n", "did you mean 'head_dim'"),
    ("  causal: [", "  casual: [", "did you mean 'causal'"),
    ("measure:", "mesure:", "did you mean 'measure'"),
    ("gate:", "gates: &unused", "did you mean 'gate'"),
    ("  threshold: 3%", "  treshold: 3%", "did you mean 'threshold'"),
    ("    layout: bshd", "    layout: bsdh", "layout: unknown layout 'bsdh'"),
    ("  impl: [flash, naive", "  impl: [flsh, naive", "did you mean 'flash'"),
    ("[flash, naive, mine, paged]", "flash, naive", "write a list as [flash, naive]"),
    ("  dtype: bf16", "  dtype: bf16\n  dtype: fp16", "repeats 'dtype' of line 18"),
    ("  dtype: bf16", "  dtype: bf16\n  DTYPE: fp16", "repeats 'dtype' of line 18"),
    ("  dtype: bf16", "  dtype: bf16\n  N: 8", "repeats 'seq_len' of line 13"),
    ("  dtype: bf16", "  dtype: fp4", "unknown dtype"),
    ("  dtype: bf16", "  dtype: bf16\n  batch: 2", "tokens sets batch"),
    ("  dtype: bf16", "  dtype: bf16\n  sram_kb: 64", "sram_kb is no knob of flash or naive"),
    ("  dtype: bf16", "  dtype: bf16\n  kv_heads: 5", "must divide heads (32)"),
    ("measure:", "causal: true  #", "indent it under `matrix:`"),
    ("[1024, 16384]", "[1,024]", "Write 1024, or [1, 24]"),
    ("[1024, 16384]", "[512, 16,384]", "Write 16384, or [16, 384]"),
    ("[1024, 16384]", "[1,500]", "Write 1500, or [1, 500]"),
    ("[1024, 16384]", "128,256", "Write 128256, or [128, 256]"),
    ("[1024, 16384]", "1024, 16384", "write a list as"),
    ("[1024, 16384]", "[1024, 16384", "check the brackets"),
    *(("tokens: 4096", f"tokens: {bad}", "not a whole number") for bad in ["4.000", "-4", "1:30"]),
    ("tokens: 4096", "tokens: 9" + "9" * 5000, "not a whole number"),
    ("tokens: 4096", "tokens: 0", "out of range"),
    ("tokens: 4096", "tokens: 010", "octal"),
    ("tokens: 4096", "tokens: []", "is empty"),
    ("tokens: 4096", "tokens:", "is empty"),
    ("tokens: 4096", "tokens:4096", "space after the colon"),
    ("tokens: 4096", "tokens: *nowhere", "&nowhere"),
    ("tokens: 4096", "tokens: &loop [*loop]", "&loop"),
    ("tokens: 4096", "tokens: 40\x0096", "control character"),
    ("  tokens: 4096", "\ttokens: 4096", "indent with spaces"),
    ("  tokens: 4096", "  \ttokens: 4096", "indent with spaces"),
    ("  tokens: 4096", "     tokens: 4096", "check the indentation"),
    ("# Every", "```yaml ", "Markdown fence"),
    ("  dtype: bf16", '  dtype: "fp16, \\e[2J"', r"'fp16, \x1b[2J': use one of"),
    ("[false, true]", "maybe", "neither true nor false"),
    ("[64, 128]", "[64, a/b]", "cannot stand in a case's id"),
    ("naive, seq_len: 16384", "naive, seq_len: 8k", "no case has that seq_len"),
    ("naive, seq_len: 16384", "naive, block_m: 64", "matches nothing"),
    ("{impl: naive, seq_len: 16384}", "{}", "names no axis"),
    ("{impl: paged, seq_len: 1,", "{impl: mine, seq_len: 1,", "page_size is no knob of mine"),
    ("threshold: 3%", "threshold: 2", "threshold: 2 has no unit: write 2%"),
    ("threshold: 3%", "threshold: 0.02", "write 0.02% or 2%"),
    ("threshold: 3%", "threshold: -1%", "above 0"),
    ("timeout: 90", "timeout: .inf", "write 60"),
    ("tolerance: 8", "tolerance: .nan", "above 0"),
    (", up_to: 8%", "", "needs a bound"),
    (", reason: safer softmax", "", "`reason:` is missing"),
    ("{impl: flash, head_dim: 64}", "{tokens: 4k}", "match on batch"),
    ("mypkg.attention:forward", "ops.attn.fwd", "write it as ops.attn:fwd"),
    ("mypkg.attention:forward", "ops/attn.py:fwd", "write it as ops.attn:fwd"),
    ("mypkg.attention:forward", "attn.py:fwd", "not its file: attn:fwd"),
    ("mypkg.attention:forward", "{layout: bshd}", "`call` or `prepare`"),
    ("  mine:", "  my/kernel:", "cannot stand in a case's id"),
    ("  mine:", "  sdpa:", "pick another name"),
    ("[block_m, page_size]", "[heads]", "another name"),
    ("{num_splits: 4}", "{causal: true}", "set it in the matrix"),
    ("device: cuda", "version: 2", "upgrade"),
]


@pytest.mark.parametrize(("clean", "typed", "advice"), MISTAKES, ids=lambda text: text[:30])
def test_mistake(load, clean, typed, advice):
    line = WHOLE[: WHOLE.index(clean)].count("\n") + typed.rstrip().count("\n") + 1
    with pytest.raises(UsageError) as refusal:
        load(WHOLE.replace(clean, typed, 1))
    assert f"sweep.yaml:{line}: " in str(refusal.value)
    assert advice in str(refusal.value)


def alias_bomb():
    levels = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    return "\n".join(["x-0: &a0 [1]", *levels])


WHOLE_FILES = {
    "`matrix:` is missing": "# nothing\n",
    "`key: value` pairs, not a list": "- flash\n",
    "every case needs seq_len and head_dim": "matrix: {impl: flash}",
    "exclude leaves no case": "matrix: {impl: flash, N: 8, d: 8, exclude: {N: 8}}",
    "a second document": f"{WHOLE}---\n{WHOLE}",
    "merge conflict": f"<<<<<<< HEAD\n{WHOLE}=======\n>>>>>>> theirs\n",
    "save the file as UTF-8": f"{WHOLE}# 5 µs".encode("cp1252"),
    "or save the file as UTF-8": WHOLE.encode("utf-16-le"),
    "larger than 1 MB": WHOLE + "#" * 1_000_000,
    "100,000 values": alias_bomb(),
    "nested more than": "matrix: " + "[" * 100 + "]" * 100,
    "20 deep": "x-0: &a0 1\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(400)),
    "100,000 cases": "matrix: {impl: sdpa, N: &n NUMBERS, d: *n, batch: *n, heads: *n}".replace(
        "NUMBERS", str(list(range(1, 1000)))
    ),
}


@pytest.mark.parametrize("advice", WHOLE_FILES)
def test_whole_file(load, advice):
    with pytest.raises(UsageError, match=rf"sweep.yaml:\d+: .*{advice}"):
        load(WHOLE_FILES[advice])


def test_yaml_builds_no_objects(load, tmp_path):
    made = tmp_path / "made"
    with pytest.raises(UsageError, match=r"sweep.yaml:9: .*remove the tag"):
        load(WHOLE.replace("num_splits: 4", f"a: !!python/object/apply:os.mkdir ['{made}']"))
    assert not made.exists()


def test_a_missing_file(tmp_path):
    with pytest.raises(UsageError, match=r"gone\.yaml: No such file"):
        load_sweep(tmp_path / "gone.yaml", has_gpu=False)

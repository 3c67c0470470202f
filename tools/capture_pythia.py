"""Writes the `pythia` sweep: the attention calls of EleutherAI's pythia-160m on English text.

    python tools/capture_pythia.py

It needs `transformers`, and downloads the model. The calls take 113 MB, so git ignores them and
their sweep.
"""

from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

import attnbench

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "configs" / "extra"
MODEL, TOKENS = "EleutherAI/pythia-160m", 1024
SWEEP = """\
# Written by tools/capture_pythia.py. In the later layers, far keys lead by up to 250 nats.
matrix:
  impl: [flash, sdpa-cudnn, fa3, fa4]
  inputs: pythia.safetensors
  dtype: bf16
  batch: 16
"""


def main() -> None:
    model = AutoModel.from_pretrained(MODEL, attn_implementation="sdpa", dtype=torch.float32)
    text = (ROOT / "LICENSE").read_text("utf-8").replace("   ", "")
    tokenize = AutoTokenizer.from_pretrained(MODEL)
    with torch.no_grad(), attnbench.capture(FOLDER / "pythia.safetensors"):
        model(**tokenize(text, return_tensors="pt", truncation=True, max_length=TOKENS))
    (FOLDER / "pythia.yaml").write_text(SWEEP, "utf-8")


if __name__ == "__main__":
    main()

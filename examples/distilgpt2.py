"""Lets distilgpt2 continue a padded batch of prompts with our kernel, and again with SDPA.

pip install transformers
python examples/distilgpt2.py                       # on a GPU
TRITON_INTERPRET=1 python examples/distilgpt2.py    # without one
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import attnkernels.transformers  # noqa: F401

MODEL = "distilbert/distilgpt2"
PROMPTS = [
    "Standard attention writes a score for every pair of tokens to memory, reads them all back "
    "to take a softmax, and then reads them once more. Tiling avoids that, because the",
    "The fastest way to",
]


def continued(implementation: str) -> list[str]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left", pad_token="<|endoftext|>")
    model = AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation=implementation)
    batch = tokenizer(PROMPTS, padding=True, return_tensors="pt").to(device)
    tokens = model.to(device).generate(**batch, max_new_tokens=8, do_sample=False)
    return tokenizer.batch_decode(tokens, skip_special_tokens=True)


if __name__ == "__main__":
    ours = continued("attnkernels")
    print(*ours, sep="\n")
    if ours != continued("sdpa"):
        sys.exit("SDPA writes another text")
    print("SDPA writes the same.")

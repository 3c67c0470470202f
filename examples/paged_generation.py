"""Generates text from a paged cache with `flash_attention_varlen`, and compares it with SDPA's.

pip install transformers
python examples/paged_generation.py                       # on a GPU
TRITON_INTERPRET=1 python examples/paged_generation.py    # without one
"""

import sys
from dataclasses import dataclass, field
from itertools import accumulate

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

from attnkernels import flash_attention_varlen

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # 9 query heads share 3 KV heads
PROMPTS = [  # each with the step at which it joins the batch
    (0, "The capital of France is"),
    (0, "A GPU reads its main memory far more slowly than it multiplies, so a fast kernel has to"),
    (2, "One, two, three, four, five, six,"),
]
NEW_TOKENS = 4
PAGE_SIZE, PAGES_PER_REQUEST = 16, 4


@dataclass
class Request:
    first_step: int
    tokens: list[int]
    pages: Tensor
    cached: int = 0  # how many of its tokens are in the pages


@dataclass
class Cache:
    pages: int
    layers: dict[int, Tensor] = field(default_factory=dict)

    def write(self, layer: int, slots: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Returns the layer's K and V, each (pages, page_size, kv_heads, head_dim)."""
        if layer not in self.layers:  # NaN, so that reading an unused slot would show
            self.layers[layer] = k.new_full((2, self.pages, PAGE_SIZE, *k.shape[1:]), torch.nan)
        self.layers[layer].flatten(1, 2)[:, slots] = torch.stack([k, v])
        return self.layers[layer]


def attention(
    module: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **options: object
) -> tuple[Tensor, None]:
    """To transformers, the packed requests are one sequence: (1, heads, tokens, head_dim)."""
    q, k, v = (each[0].transpose(0, 1) for each in (q, k, v))
    k, v = options["kv_pages"].write(module.layer_idx, options["slots"], k, v)
    out = flash_attention_varlen(q, k, v, causal=True, scale=module.scaling, **options["batch"])
    return out[None], None


def step(model: nn.Module, cache: Cache, requests: list[Request]) -> None:
    """Adds a token to each request, in one pass over the tokens that are not yet cached."""
    positions = [torch.arange(r.cached, len(r.tokens)) for r in requests]
    slots = [
        r.pages[new // PAGE_SIZE] * PAGE_SIZE + new % PAGE_SIZE
        for r, new in zip(requests, positions, strict=True)
    ]
    starts = torch.tensor([0, *accumulate(map(len, positions))], dtype=torch.int32)
    batch = {
        "cu_seqlens_q": starts,
        "page_table": torch.stack([r.pages for r in requests]),
        "kv_lens": torch.tensor([len(r.tokens) for r in requests], dtype=torch.int32),
        "max_seqlen_q": max(map(len, positions)),
        "max_seqlen_k": max(len(r.tokens) for r in requests),
    }
    print(f"queries {starts.diff().tolist()}, keys {batch['kv_lens'].tolist()}")
    logits = model(
        torch.tensor([[token for r in requests for token in r.tokens[r.cached :]]]),
        position_ids=torch.cat(positions)[None],
        use_cache=False,
        kv_pages=cache,
        slots=torch.cat(slots),
        batch=batch,
    ).logits[0, starts[1:] - 1]
    for request, token in zip(requests, logits.argmax(-1).tolist(), strict=True):
        request.cached = len(request.tokens)
        request.tokens.append(token)


def generate(model: nn.Module, prompts: list[tuple[int, list[int]]]) -> list[list[int]]:
    cache = Cache(len(prompts) * PAGES_PER_REQUEST)
    shuffled = torch.randperm(cache.pages, dtype=torch.int32).split(PAGES_PER_REQUEST)
    requests = [
        Request(first_step, list(tokens), pages)
        for (first_step, tokens), pages in zip(prompts, shuffled, strict=True)
    ]
    for now in range(max(r.first_step for r in requests) + NEW_TOKENS):
        if running := [r for r in requests if 0 <= now - r.first_step < NEW_TOKENS]:
            step(model, cache, running)
    return [r.tokens for r in requests]


@torch.no_grad()
def main() -> None:
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    prompts = [(first_step, tokenizer(text).input_ids) for first_step, text in PROMPTS]
    # In fp32, rounding is too small to change which token is likeliest.
    model = AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32, attn_implementation="sdpa"
    )
    greedy = {"do_sample": False, "max_new_tokens": NEW_TOKENS, "eos_token_id": None}
    theirs = [model.generate(torch.tensor([ids]), **greedy)[0].tolist() for _, ids in prompts]

    AttentionInterface.register("attnkernels", attention)
    model.set_attn_implementation("attnkernels")
    ours = generate(model, prompts)
    for tokens in ours:
        print(f"{tokenizer.decode(tokens[:-NEW_TOKENS])}[{tokenizer.decode(tokens[-NEW_TOKENS:])}]")
    sys.exit(0 if ours == theirs else f"SDPA generates {tokenizer.batch_decode(theirs)}")


if __name__ == "__main__":
    main()

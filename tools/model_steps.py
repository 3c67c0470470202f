"""Times whole steps of models with `attn_implementation="sdpa"` and with ours, in turns.

    python tools/model_steps.py [NAME...]

The configs are transformers' defaults but for the changes below. Weights and tokens are random, in
bf16. A training step is the forward and the backward pass, with no optimiser.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM

import attnkernels.transformers  # noqa: F401

FEWEST_ROUNDS, SECONDS = 3, 2  # with SDPA, after a first step
MASKED = 0.3  # of its tokens, as when ModernBERT was trained
LLAMA = {"num_hidden_layers": 4, "num_key_value_heads": 8, "intermediate_size": 14336}


class Step(NamedTuple):
    model_type: str
    changes: dict[str, Any]
    batch: int
    longest: int
    shortest: int
    new_tokens: int = 0  # with none, it trains


STEPS = {
    "gemma4": Step("gemma4_text", {"num_hidden_layers": 6}, 1, 16384, 16384),
    "modernbert": Step("modernbert", {"sparse_prediction": True}, 8, 8192, 2048),
    "llama": Step("llama", LLAMA, 4, 8192, 2048),
    "llama-short": Step("llama", LLAMA, 2, 256, 100),
    "llama-generate": Step("llama", LLAMA, 1, 512, 512, 32),
    "llama-generate-padded": Step("llama", LLAMA, 8, 2048, 512, 32),
}


def work_of(step: Step) -> tuple[Any, Callable[[], float]]:
    """The model, and a step of it that gives the loss or the mean of the new tokens."""
    is_masked = step.model_type == "modernbert"
    kind = AutoModelForMaskedLM if is_masked else AutoModelForCausalLM
    with torch.device("cuda"):
        config = AutoConfig.for_model(step.model_type, **step.changes)
        model = kind.from_config(config, dtype=torch.bfloat16).train(not step.new_tokens)
        tokens = torch.randint(5, 30000, (step.batch, step.longest))
        lengths = torch.linspace(step.longest, step.shortest, step.batch)
        real = (torch.arange(step.longest) < lengths[:, None]).long()
        labels = tokens.where(real * torch.rand(real.shape) > (1 - MASKED) * is_masked, -100)

    def train() -> float:
        model.zero_grad()
        if is_masked:
            loss = model(input_ids=tokens, attention_mask=real, labels=labels).loss
        else:  # in bf16: the model's own loss copies Gemma's logits to fp32, which do not fit
            logits = model(input_ids=tokens, attention_mask=real).logits.flatten(0, 1)
            loss = torch.nn.functional.cross_entropy(logits, labels.flatten())
            del logits
        loss.backward()
        return float(loss.detach())

    def generate() -> float:
        count = {"min_new_tokens": step.new_tokens, "max_new_tokens": step.new_tokens}
        written = model.generate(tokens, attention_mask=real.flip(1), pad_token_id=0, **count)
        return float(written[:, step.longest :].float().mean())

    return model, generate if step.new_tokens else train


def main() -> None:
    for name in sys.argv[1:] or STEPS:
        torch.manual_seed(0)
        model, work = work_of(STEPS[name])
        seconds: dict[str, list[float]] = {"sdpa": [], "attnkernels": []}
        results = {}
        while len(later := seconds["sdpa"][1:]) < FEWEST_ROUNDS or sum(later) < SECONDS:
            for implementation, own in seconds.items():
                model.set_attn_implementation(implementation)
                torch.cuda.synchronize()
                start = time.perf_counter()
                results[implementation] = work()
                torch.cuda.synchronize()
                own.append(time.perf_counter() - start)
        theirs, ours = (1000 * statistics.median(each[1:]) for each in seconds.values())
        print(
            f"{name}: SDPA {theirs:.1f} ms, ours {ours:.1f} ms, {theirs / ours:.2f}x; "
            f"our first step {seconds['attnkernels'][0]:.1f} s; results {results}",
            flush=True,
        )
        del model, work
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()

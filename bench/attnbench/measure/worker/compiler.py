"""So that `torch.compile` treats a case as the first that it meets, whoever calls it."""

import sys

import torch._functorch.config

# Past its limit, dynamo would quietly run the slow eager version.
RECOMPILE_LIMIT = 2**16


def reset_compiler() -> None:
    torch._functorch.config.donated_buffer = False  # a loop runs backward on one forward
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset()  # or the second shape would get a kernel for dynamic shapes
        dynamo.config.recompile_limit = dynamo.config.accumulated_recompile_limit = RECOMPILE_LIMIT

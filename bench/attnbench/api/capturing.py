"""`attnbench.capture`."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from attnbench.drafts import check_writable, writing
from attnbench.errors import UsageError
from attnbench.workload import captured


@contextmanager
def capture(path: str | os.PathLike[str], *, limit: int | None = None) -> Iterator[None]:
    """Records the q, k, v and options of each SDPA call in the block, for `inputs` to replay.

    >>> with capture("llama.safetensors"):
    ...     model(batch)

    `limit` keeps only the first so many calls. The file is written when the block ends, unless it
    raises. Compiled models run uncompiled meanwhile.
    """
    import torch

    from attnbench.api.recorder import Recorder

    path = Path(path).expanduser()
    if path.suffix != captured.SUFFIX:
        raise UsageError(f"{path}: a capture's name must end in {captured.SUFFIX}")
    if limit is not None and limit < 1:
        raise UsageError(f"limit must be 1 or more, not {limit}")
    check_writable(path)
    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        recorder = stack.enter_context(Recorder(limit))
        yield
    if not recorder.calls:
        raise UsageError(
            "nothing was captured, as no call of scaled_dot_product_attention could be recorded. "
            'Load a Hugging Face model with attn_implementation="sdpa"'
        )
    with writing(path) as draft:
        captured.save_calls(recorder.calls, draft)

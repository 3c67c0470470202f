"""`attnbench.capture`."""

import os
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from attnbench.core.drafts import check_writable, naming_failures, writing
from attnbench.core.errors import AttnbenchError, UsageError
from attnbench.operators.softmax import captured

if TYPE_CHECKING:
    from attnbench.operators.softmax.capturing.recorder import Recorder


@contextmanager
def capture(path: str | os.PathLike[str], *, limit: int | None = None) -> Iterator[None]:
    """Records the q, k, v and options of each attention call in the block, for `inputs` to replay.

    >>> with capture("llama.safetensors"):
    ...     model(batch)

    `limit` keeps only the first so many calls. The file is written when the block ends, and a
    warning then counts the calls that were left out. If the block raises, the calls so far go to
    another file, which the exception names. Compiled models run uncompiled meanwhile.
    """
    from attnbench.operators.softmax.capturing.hooks import listening
    from attnbench.operators.softmax.capturing.recorder import Recorder

    path = Path(path).expanduser().absolute()
    if path.suffix != captured.SUFFIX:
        raise UsageError(f"{path}: a capture's name must end in {captured.SUFFIX}")
    if limit is not None and limit < 1:
        raise UsageError(f"limit must be 1 or more, not {limit}")
    if _holds_other_tensors(path):
        raise UsageError(f"{path} is no capture, and its tensors would be lost: name another file")
    check_writable(path)
    with naming_failures(path):
        recorder = Recorder(path.resolve().parent, limit)
    with closing(recorder):
        try:
            with listening(recorder):
                yield
        except BaseException as stop:
            if recorder.stop():
                stop.add_note(_save_beside(path, recorder))
            raise
        if not recorder.stop():
            advice = 'Load a Hugging Face model with attn_implementation="sdpa"'
            raise UsageError(f"nothing was captured. {recorder.omissions() or advice}")
        with writing(path) as draft:
            recorder.save(draft)
    if omissions := recorder.omissions():
        warnings.warn(f"attnbench: {path.name} is written. {omissions}", stacklevel=3)


def _save_beside(path: Path, recorder: "Recorder") -> str:
    """Under its own name, a part would replace a whole capture, or be taken for one."""
    names = (path.with_stem(f"{path.stem}-unfinished-{number}") for number in count(1))
    spare = next(name for name in names if not os.path.lexists(name))
    try:
        with writing(spare) as draft:
            recorder.save(draft)
    except AttnbenchError as error:
        return f"attnbench: the calls so far are lost: {error}"
    return f"attnbench: the calls so far are in {spare}. {recorder.omissions()}".rstrip()


def _holds_other_tensors(path: Path) -> bool:
    """Such as the model's own weights."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy"):
            captured.describe_calls(str(path))
    except (SafetensorError, OSError):
        return False
    except ValueError:
        return True
    return False

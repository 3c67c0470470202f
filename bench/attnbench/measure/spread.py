"""Measuring on several of this machine's cards at once: `--gpus all`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed

from attnbench.core.errors import UsageError
from attnbench.measure.card import find_cards
from attnbench.measure.process import interrupted

_CHOOSING = "To choose cards, set CUDA_VISIBLE_DEVICES"


def count_cards(gpus: str | None) -> int:
    """How many to spread over. They are numbered from 0, as CUDA does."""
    if gpus is None:
        return 1
    if str(gpus).lower() != "all":
        raise UsageError(f"gpus takes only `all`, not {gpus!r}. {_CHOOSING}")
    cards = find_cards()
    if len(models := sorted({card.name for card in cards})) > 1:
        raise UsageError(
            f"one run cannot mix models of GPU, and here are {' and '.join(models)}. {_CHOOSING}"
        )
    return max(len(cards), 1)


def on_each_card(count: int, work: Callable[[int], None]) -> None:
    """Calls `work` with each card's number, all at once. If one call fails, the others stop."""
    if count == 1:
        return work(0)
    pool = ThreadPoolExecutor(count)
    try:
        for done in as_completed([pool.submit(work, card) for card in range(count)]):
            done.result()
    finally:
        interrupted.set()
        try:
            pool.shutdown()
        finally:
            interrupted.clear()

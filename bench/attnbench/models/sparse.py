"""How many keys an indexed layer sees, and the indexer that chooses them."""

from typing import NamedTuple

from .config import Config
from .layer import IndexerLayer
from .patterns import POOLED, POOLED_AND_INDEXED


class Choice(NamedTuple):
    top_k: int
    # A string names one that no operator describes. None takes an earlier layer's choice.
    indexer: IndexerLayer | str | None


def deepseek(config: Config, index: int, pool: int = 1) -> Choice:
    heads, head_dim = config.count("index_n_heads"), config.count("index_head_dim")
    return Choice(
        config.count("index_topk"), IndexerLayer(heads=heads, head_dim=head_dim, pool=pool)
    )


def deepseek_v4(config: Config, index: int) -> Choice:
    return deepseek(config, index, pool_of(config, POOLED_AND_INDEXED))


def glm(config: Config, index: int) -> Choice:
    choice = deepseek(config, index, config.optional_count("index_kpool") or 1)
    return choice if _has_own_indexer(config, index) else choice._replace(indexer=None)


def qwen(config: Config, index: int) -> Choice:
    heads, head_dim, pool, top_k = (
        config.count(f"indexer_{key}")
        for key in ("n_heads", "head_dim", "compress_ratio", "budget")
    )
    return Choice(top_k, IndexerLayer(heads=heads, head_dim=head_dim, pool=pool))


def minimax(config: Config, index: int) -> Choice:
    published = config.section("sparse_attention_config")
    blocks, size = (
        published.optional_count(f"sparse_{key}") or config.count(f"index_{key}")
        for key in ("topk_blocks", "block_size")
    )
    return Choice(blocks * size, "block indexer")


def pool_of(config: Config, kind: str) -> int:
    """The tokens that DeepSeek-V4 makes one key of."""
    short, usual = {POOLED_AND_INDEXED: ("csa", 4), POOLED: ("hca", 128)}[kind]
    listed = config.section("compress_rates").optional_count(kind)
    return config.optional_count(f"compress_rate_{short}") or listed or usual


def _has_own_indexer(config: Config, index: int) -> bool:
    for key in ("indexer_types", "index_topk_pattern"):
        if (listed := config.get(key)) is None:
            continue
        entry = listed[index] if isinstance(listed, list | str) and index < len(listed) else None
        if entry not in ("full", "F", "shared", "S"):
            raise config.invalid(key, 'a list with "full" or "shared" for each layer')
        return entry in ("full", "F")
    past = index + 1 - config.count("index_skip_topk_offset", least=0)
    return max(past, 0) % max(config.count("index_topk_freq", least=0), 1) == 0

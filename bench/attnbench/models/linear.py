"""What a config means by a linear layer. A string names one that no operator describes."""

from .config import Config
from .layer import DeltaLayer


def gated_delta(config: Config) -> DeltaLayer:
    """OLMo derives the sizes that it omits. The other types have defaults for them."""
    key_heads, heads = (
        config.optional_count(f"linear_num_{each}_heads") or config.count("num_attention_heads")
        for each in ("key", "value")
    )
    if heads % key_heads:
        raise config.invalid("linear_num_value_heads", f"a multiple of the {key_heads} key heads")
    head_dim = config.optional_count("linear_key_head_dim") or max(
        3 * config.count("hidden_size") // (4 * key_heads), 1
    )
    head_dim_v = config.optional_count("linear_value_head_dim") or 2 * head_dim
    return DeltaLayer(heads=heads, key_heads=key_heads, head_dim=head_dim, head_dim_v=head_dim_v)


def kimi_delta(config: Config) -> DeltaLayer:
    published = config.section("linear_attn_config")
    heads, size = (
        published.optional_count(key) or config.count(f"linear_{key}")
        for key in ("num_heads", "head_dim")
    )
    return DeltaLayer(heads=heads, key_heads=heads, head_dim=size, head_dim_v=size, decay="channel")

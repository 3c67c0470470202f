"""Settings whose attention a Layer cannot describe. We refuse them rather than approximate."""

import json

from .config import Config
from .families import PUBLISHED_CODE, Family
from .patterns import SLIDING

_FEATURES = {
    "is_encoder_decoder": "an encoder-decoder model has cross-attention, which we do not read",
    "add_cross_attention": "we do not read cross-attention",
    "dual_chunk_attention_config": "we do not read dual chunk attention",
}


def refuse_features(config: Config) -> None:
    for key, reason in _FEATURES.items():
        if config.get(key):
            raise config.unsupported(key, reason)


def refuse_custom_code(config: Config, model_type: str) -> None:
    for auto_class, target in config.section("auto_map").values.items():
        module = str(target).rpartition("--")[2].partition(".")[0]  # [repository--]module.Class
        if auto_class.startswith("AutoModel") and module != PUBLISHED_CODE.get(model_type):
            raise config.unsupported(
                "auto_map", f"the model brings its own code, which may not attend like {model_type}"
            )


def refuse_variants(config: Config, family: Family) -> None:
    for dotted_key, value in family.fixed.items():
        holder, key = config.holder_of(dotted_key)
        if holder.get(key) not in (None, value):
            raise holder.unsupported(key, f"we read this model only with {json.dumps(value)} there")
    for key in ("index_topk", "sparse_attention_config"):
        if config.get(key) and not family.choice:
            raise config.unsupported(key, "this model type has no sparse attention")
    if config.get("per_layer_config") and not family.at_layer:
        raise config.unsupported("per_layer_config", "this model type's layers do not differ so")
    if (
        SLIDING not in family.pattern.kinds
        and config.get("sliding_window")
        and config.get("use_sliding_window") is not False
    ):
        raise config.unsupported(
            "sliding_window", "this model type has no window, so an engine may or may not apply it"
        )

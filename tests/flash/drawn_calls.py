"""Calls that mix every feature at random, as `cross_compile` takes them."""

import random

FP8 = "float8_e4m3fn"
DIMS = (16, 20, 40, 64, 64, 72, 96, 128, 128, 128, 160, 192, 256, 256, 320, 512, 512, 576)
QUERIES = (1, 1, 3, 16, 33, 100, 197, 512, 1000, 2048, 4096)
# Each with its chance, and its values.
OPTIONS = {
    "causal": (0.5, [True]),
    "backward": (0.5, [True]),
    "value_dim": (0.2, [32, 64, 128, 192, 256, 512]),
    "window": (0.25, [17, 128, 1024, (64, 30)]),
    "softcap": (0.2, [30.0]),
    "sinks": (0.2, [True]),
    "alibi": (0.2, [True]),
    "scale": (0.1, [-0.1, 0.0, 1.0]),
    "deterministic": (0.1, [True]),
    "batch_invariant": (0.15, [True]),
    "path": (0.2, ["portable"]),  # as a layout that TMA cannot take would choose
}


def drawn_call(seed):
    dice = random.Random(seed)
    one_of = dice.choice
    call = {name: one_of(own) for name, (chance, own) in OPTIONS.items() if dice.random() < chance}
    call["gpu"] = one_of(["sm_90"] * 8 + ["sm_80", "sm_89", "sm_100", "sm_120"])
    call["dtype"] = one_of(["bfloat16"] * 5 + ["float16"] * 2 + ["float32"])
    if "batch_invariant" not in call and dice.random() < 0.2:
        call["dropout"] = 0.1
    dim, batch, kv_heads, queries = one_of(DIMS), one_of([1, 3]), one_of([1, 4]), one_of(QUERIES)
    heads = kv_heads * one_of([1, 1, 2, 4, 7, 16])
    keys = one_of([queries] * 6 + [7, 77, 1500, 4099])
    storage = one_of(["dense"] * 4 + ["packed", "paged"])
    if storage == "dense":
        call |= {"q_shape": (batch, heads, queries, dim), "k_shape": (batch, kv_heads, keys, dim)}
        if dice.random() < 0.45:
            call["mask"] = one_of([1, batch]), one_of([1, 1, heads])
        if dice.random() < 0.35:
            rows = one_of([(), (queries,), (queries,), (batch, 1, 1), (heads, 1)])
            call["bias"] = one_of([call["dtype"], "float32"]), *rows
            call["learns_bias"] = dice.random() < 0.3 and queries * keys * heads < 2**22
    else:
        slots = (keys,) if storage == "packed" else (8, one_of([1, 16, 64, 256]))
        call |= {"q_shape": (queries, heads, dim), "k_shape": (*slots, kv_heads, dim)}
    if call["dtype"] != "float32" and call["gpu"] != "sm_80" and dice.random() < 0.1:
        call |= {"kv_dtype": FP8, "dtype": one_of([FP8, call["dtype"]])}
    if dim == 576:
        call |= {"value_dim": 512, "is_latent": dice.random() < 0.7}
    has_tiny_pages = storage == "paged" and call["k_shape"][1] == 1
    if "batch_invariant" in call and (has_tiny_pages or call.get("is_latent") is False):
        call["path"] = "portable"  # as the error would ask
    if storage == "paged" or "kv_dtype" in call or dim == 576:
        call["backward"] = False
    return call

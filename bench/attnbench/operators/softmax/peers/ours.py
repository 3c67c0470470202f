"""The kernels of `attnkernels`, which the harness calls as it would any user's."""

from attnbench.core.implementation import Implementation


def _flash(**kwargs: str | bool) -> Implementation:
    return Implementation(
        call="attnkernels:flash_attention",
        knobs=("block_m", "block_n", "num_warps", "num_stages"),
        packed_call="attnkernels:flash_attention_varlen",
        kwargs=kwargs,
        supports=(
            *("scale", "softcap", "sinks", "head_dim_v", "latent"),
            *("requests", "page_size", "kv_dtype"),
        ),
        algorithm="flash",
    )


ENTRIES = {
    "flash": _flash(),
    "flash-portable": _flash(path="portable"),
    "flash-invariant": _flash(batch_invariant=True),
    "flash-v1": Implementation(
        call="attnkernels:flash_attention_v1",
        knobs=("sram_kb",),
        supports=("scale",),
        algorithm="flash-v1",
    ),
    "naive": Implementation(call="attnkernels:naive_attention", algorithm="naive"),
}

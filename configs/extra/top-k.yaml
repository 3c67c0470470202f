# Sparse attention on a latent cache, at the shapes of DeepSeek-V3.2 and of DeepSeek-V4-Flash.
matrix:
  impl: [flashmla, flashinfer, sdpa]
  heads: 128
  kv_heads: 1
  d: 576
  head_dim_v: 512
  latent: true
  causal: true
  top_k: 2k
  requests: [q2ks32k, 64q1s32k]
  page_size: 64
  include:
    - {impl: flashmla, requests: 64q1s32k, kv_dtype: fp8}
    # A window of 128 and 512 chosen keys make one list.
    - {impl: [flashmla, attn-gym, sdpa], heads: 64, d: 512, top_k: 640, requests: q2ks8k}
    # No model chooses so few, but before Blackwell attn-gym cannot run many more.
    - {impl: [flashmla, attn-gym, sdpa], heads: 64, d: 512, top_k: 32, requests: q2ks8k}
measure:
  timeout: 600  # FlashInfer compiles for minutes at first use

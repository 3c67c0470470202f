# FP8 beside bf16: the whole forward pass, and decoding from an FP8 cache.
matrix:
  impl: [flash, fa3, flashinfer]
  include:
    - {dtype: [bf16, fp8], seq_len: 8k, head_dim: 128, tokens: 16k, hidden: 2048}
    - {dtype: [bf16, fp8], seq_len: 8k, head_dim: 256, tokens: 16k, hidden: 2048, impl: [flash, fa3]}
    - {kv_dtype: [null, fp8], requests: 64q1s2k, page_size: 16, model: llama3-8b}
measure:
  timeout: 600  # FlashInfer compiles its kernels at first use

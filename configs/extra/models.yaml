# Each kind of attention layer of today's models, on one GPU.
matrix:
  impl: [flash, sdpa, fa2, fa3, fa4, flashinfer]
  model: [llama3-8b, llama3-70b, qwen3-235b, gemma2-27b, gemma3-27b, gpt-oss-120b, deepseek-v3]
  include:
    - {seq_len: 8k}                                      # prefill
    - {seq_len: 1, kv_len: 4k, batch: 128}               # decode
    - {seq_len: 1, kv_len: 4k, batch: 128, model: deepseek-v3, tp: 8}
    - {seq_len: 4608, model: flux}                       # a 1,024 × 1,024 image and its prompt
measure:
  timeout: 300  # FlashInfer compiles its kernels at first use

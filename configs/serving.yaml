# Batches as an inference server forms them, on Llama 3 8B's heads.
matrix:
  impl: [flash, fa2, fa3, fa4, flashinfer]
  heads: 32
  kv_heads: 8
  head_dim: 128
  causal: true
  include:
    - {requests: 64q1s2k, page_size: [null, 16, 128]}           # decode
    - {requests: 2q1s32k_62q1s1k, page_size: [null, 16, 128]}   # the same bytes, skewed
    - {requests: 64q1s2k, page_size: 16, shared_prefix: 1536}   # with one system prompt
    - {requests: 2q2k_32q1s4k, page_size: [null, 16]}           # prefill mixed with decode
    - {requests: 16q4s8k, page_size: [null, 16]}                # speculative
    - requests: {draw: lognormal, count: 32, median: 700, sigma: 1, max: 8k}  # packed prefill
measure:
  timeout: 600  # FlashInfer compiles its kernels at first use

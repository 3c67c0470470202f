# The indexer of DeepSeek-V3.2, in prefill and in decoding. Servers run it in FP8.
matrix:
  op: indexer
  impl: [deep-gemm, cudnn, naive]
  heads: 64
  d: 128
  dtype: [fp8, bf16]
  requests: [q8k, q2ks32k, 64q1s32k]
  exclude: [{impl: deep-gemm, dtype: bf16}]

# True fp32, beside the only fused kernel that torch has for it.
matrix:
  impl: [flash, sdpa-efficient]
  dtype: fp32
  pass: [forward, backward]
  seq_len: 2k
  head_dim: [64, 128, 256]
  tokens: 8k
  hidden: 2048

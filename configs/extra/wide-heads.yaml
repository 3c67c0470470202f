# Heads of 512, as in Gemma 4's full layers.
matrix:
  impl: [flash, ffpa, sdpa]
  pass: [forward, backward]
  head_dim: 512
  heads: 32
  seq_len: [1k, 5000, 8k]
  tokens: 8k
  causal: true
measure:
  timeout: 300  # FFPA compiles in each worker

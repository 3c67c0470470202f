# The path for other cards than Hopper, beside FlashAttention-2 as torch ships it.
matrix:
  impl: [flash-portable, sdpa-flash]
  pass: backward
  seq_len: 4k
  head_dim: [64, 128, 256]
  tokens: 16k
  hidden: 2048
  causal: true
baseline: sdpa-flash

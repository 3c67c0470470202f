# True fp32, beside the only fused kernel that torch has for it.
matrix:
  impl: [flash, sdpa-efficient]
  dtype: fp32
  pass: [forward, backward]
  seq_len: 2k
  head_dim: [64, 128, 256]
  tokens: 8k
  hidden: 2048
gate:
  accept:
    - match: {impl: flash, pass: backward, head_dim: [128, 256]}
      metric: memory
      up_to: 900%
      reason: blocks of the weights and the parts of the inputs go through memory, which is much faster

# Scores 30 and 100 times their usual size, as in some layers of trained models.
matrix:
  impl: [flash, sdpa-cudnn, fa3]
  seq_len: 4k
  tokens: 16k
  hidden: 2048
  causal: true
  include:
    - {head_dim: 64, scale: [3.75, 12.5]}
    - {head_dim: 128, scale: [2.65, 8.84]}
    - {head_dim: 256, scale: [1.875, 6.25]}

# Masks that are no band, and biases: each against the peers that have a kernel for it.
matrix:
  impl: [flash, flex, fa4]
  pass: [forward, backward]
  head_dim: 128
  heads: 16
  tokens: 16k
  include:
    - {seq_len: [1k, 5000, 16k, 64k], mask: "documents:7", causal: true}
    - {seq_len: [5000, 16k], mask: "prefix-lm:4k"}
    - {seq_len: [5000, 16k, 64k], mask: "blocks:16"}
    - {seq_len: [5000, 16k], window: 513}
    - {seq_len: [1k, 16k], score: alibi, causal: true, impl: [flash, flex]}
    - {seq_len: 4k, mask: "padding:576", impl: [flash, sdpa-cudnn, fa4]}  # 57% are keys
    - {seq_len: 4k, score: bias, impl: [flash, sdpa-cudnn]}
measure:
  timeout: 300  # flex compiles the mask and the kernel

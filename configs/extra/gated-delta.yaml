# The gated delta rule at Qwen3.5-35B's shape, and with a decay for each channel at Kimi Linear's.
matrix:
  op: gated-delta
  impl: [fla, flashinfer, flash-qla, naive]
  heads: 32
  key_heads: 16
  d: 128
  requests:
    - q8k
    - q32k
    - 8q4k
    - q6000_q1500_3q211_q59  # off the chunks' edges
    - 64q1
    - 256q1
  exclude: [{impl: flash-qla, requests: [64q1, 256q1]}]  # it is for prefill and training
  include:
    - {impl: [fla, naive], key_heads: 32, decay: channel, requests: [q8k, 256q1]}
    - {impl: [fla, flash-qla, naive], pass: backward, requests: 8q4k}
measure:
  timeout: 600  # at first use, fla tunes and FlashQLA compiles for minutes

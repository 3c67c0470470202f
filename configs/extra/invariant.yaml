# The same bits in any batch. vLLM gets them from FlashAttention-3, by not splitting the keys.
matrix:
  impl: [flash-invariant, fa3]
  way: planned-unsplit
  model: llama3-8b
  page_size: 16
  requests: [64q1s2k, 4q1s32k, 2q1s32k_62q1s1k, 16q4s8k, 2q2k_32q1s4k, 4q4k]

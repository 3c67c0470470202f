# DeepSeek's MLA decoding from pages, with 128 and 16 heads.
matrix:
  impl: [flash, flashmla]
  model: deepseek-v3
  tp: [1, 8]
  requests: [128q1s4k, 32q2s8k]
  page_size: 64

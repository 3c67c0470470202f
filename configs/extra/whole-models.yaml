# What attention takes in one step of a whole model, in prefill and in decoding, at two contexts.
matrix:
  impl: flash
  requests: [q4k, q16k, 32q1s2k, 32q1s8k]
  include:  # `reference` is plain torch for the layers that are not softmax
    - {model: qwen3.5-35b, impl: [flash, sdpa, fa3, fa4, flashinfer, fla, reference]}
    - {model: deepseek-v3.2, impl: [flashmla, sdpa, cudnn, reference]}
    # FlashInfer would compile for minutes for each kind of these two models' layers.
    - {model: gemma4-31b, impl: [flash, sdpa, fa4, ffpa]}
    - {model: gpt-oss-120b, impl: [flash, flex, fa4]}
measure:
  timeout: 600  # FlashInfer and fla compile for minutes at first use

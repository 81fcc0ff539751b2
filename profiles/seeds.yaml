# The seeds of docs/findings.md: two small copy transformers. On CNN news it takes one to two hours of one core.
format: 2
profile: seeds
seeds: [1, 2]

corpus:
  max_words: 400
  test_articles: 300
  validation_articles: 100
  draw: first  # as the published figures did. Leave it out for a corpus that may be sorted.

tagging:  # the light taggers
  pos: lexicon
  ner: dslim/bert-base-NER

models:
  copy:
    architecture:
      vocabulary: 6000
      encoder_layers: 2
      decoder_layers: 2
      heads: 4
      width: 128
      feed_forward: 256
      dropout: 0.0
    training:
      # So short a run learns to copy only if it is taught to. That shapes its heads, and the report says so.
      copy_warmup: {steps: 700, batch_size: 32, window: 48, span: 16}
      curriculum:
        - {steps: 3000, max_words: 100, batch_tokens: 1600}
      steps: 400
      batch_tokens: 6400
      schedule: linear
      learning_rate: 0.002
      warmup_steps: 150
      adam_beta2: 0.98
      weight_decay: 0.01
      max_grad_norm: 1.0
      validate_every: 1000
      validation_articles: 100
    decoding:
      beams: 4
      min_length: 35
      max_length: 100
      length_penalty: 0.9
      coverage_penalty: 5.0
      block_ngrams: 3

pretrained: {}

analysis:
  positional_ratio: 0.6
  pos_kl_excess: 0.1
  nep_ratio: 1.5
  sink_mass: 0.9
  false_discovery_rate: 0.05

interventions:  # on validation articles
  articles: 100
  layers: [all]
  decoded_articles: 20
  heads: 2
  attack_articles: 2
  curve: []
  importance: false

# Two small copy transformers and t5-small on whatever is in data/: a laptop, for about an hour.
format: 2
profile: small
seeds: [1, 2]

corpus:
  max_words: 400
  test_articles: 200
  validation_articles: 100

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
      residual_scale: 0.1
    training:
      # So short a run learns to copy only if it is taught to. That shapes its heads, and the report says so.
      copy_warmup: {steps: 600, batch_size: 16, window: 48, span: 16}
      curriculum:
        - {steps: 1000, max_words: 128, batch_tokens: 2048}
      steps: 250
      batch_tokens: 3200
      optimizer: muon
      schedule: linear
      learning_rate: 0.003
      warmup_steps: 100
      adam_beta2: 0.98
      weight_decay: 0.01
      max_grad_norm: 1.0
      validate_every: 370
      validation_articles: 100
    decoding:
      beams: 4
      min_length: 35
      max_length: 100
      length_penalty: 0.9
      coverage_penalty: 5.0
      block_ngrams: 3

pretrained:
  t5-small:
    checkpoint: google-t5/t5-small
    articles: 50  # the first of the test articles; leave this out for all of them

analysis:
  positional_ratio: 0.6
  pos_kl_excess: 0.1
  nep_ratio: 1.5
  sink_mass: 0.9
  false_discovery_rate: 0.05

interventions:  # on validation articles
  articles: 32
  decoded_articles: 16
  heads: 3
  attack_articles: 2
  epsilon: 0.01
  per_model:
    t5-small: {articles: 12, heads: 2, attack_articles: 1, controls: 19}  # without a limit, its controls take hours

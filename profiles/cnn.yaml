# Ten seeds of Baan et al.'s 4 + 4 layers of 8 heads, at a quarter of their width, on CNN news.
# A seed takes 17 minutes of one core. docs/scaling.md shows how to run several side by side.
format: 2
profile: cnn
seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]

corpus:
  max_words: 400
  test_articles: 1092
  validation_articles: 200

tagging:  # the light taggers
  pos: lexicon
  ner: dslim/bert-base-NER

models:
  copy:
    architecture:
      vocabulary: 5000
      encoder_layers: 4
      decoder_layers: 4
      heads: 8
      width: 128
      feed_forward: 256
      dropout: 0.0
      residual_scale: 0.1
    training:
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
    decoding:  # sweeps/cnn.yaml chose min_length, coverage_penalty and block_ngrams
      beams: 4
      min_length: 45
      max_length: 100
      length_penalty: 0.9
      coverage_penalty: 5.0
      block_ngrams: 2

pretrained: {}

analysis: {}

interventions:  # on validation articles
  articles: 20
  decode: false
  controls: 3
  decoded_articles: 20
  attack_articles: 6
  curve: []
  importance: false

# Ten seeds of Baan et al.'s 4 + 4 layers of 8 heads, at half their width, on CNN. It needs a GPU, and has not been run
# at this size. Its recipe is reasoned, and not tuned: run sweeps/cnn.yaml first.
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
      vocabulary: 10000
      encoder_layers: 4
      decoder_layers: 4
      heads: 8
      width: 256
      feed_forward: 1024
      dropout: 0.1
    training:
      copy_warmup: {steps: 400, batch_size: 128, window: 48, span: 16}
      curriculum:
        - {steps: 1000, max_words: 120, batch_tokens: 15360}
      steps: 450
      batch_tokens: 38400
      schedule: linear
      learning_rate: 0.0015
      warmup_steps: 200
      adam_beta2: 0.98
      weight_decay: 0.1
      max_grad_norm: 1.0
      validate_every: 1000
      validation_articles: 500
    decoding:
      beams: 5
      min_length: 35
      max_length: 100
      length_penalty: 0.9
      coverage_penalty: 5.0
      block_ngrams: 3

pretrained: {}

analysis:
  batch_size: 128  # A step of the search costs a GPU's host about the same for one article as for these.
  use_weighted: true

interventions:  # on validation articles
  articles: 30
  ablate: roles
  modes: [zero]
  decode: false
  controls: 3
  decoded_articles: 20
  heads: 2
  attack_articles: 2
  curve: []
  importance: false

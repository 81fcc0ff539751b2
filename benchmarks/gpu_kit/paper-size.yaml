# The model of profiles/paper.yaml, trained for a minute of one H100 a seed, without the copying drill.
format: 2
profile: cnn
seeds: [1, 2]

corpus: {max_words: 400, test_articles: 1092, validation_articles: 200}
tagging: {pos: lexicon, ner: dslim/bert-base-NER}

models:
  copy:
    architecture:
      vocabulary: 50000
      encoder_layers: 4
      decoder_layers: 4
      heads: 8
      width: 512
      feed_forward: 2048
      dropout: 0.2
      residual_scale: 0.1
    training:
      curriculum:
        - {steps: 1400, max_words: 128, batch_tokens: 8192}
      steps: 1000
      batch_tokens: 19200
      optimizer: muon
      schedule: linear
      learning_rate: 0.0015
      warmup_steps: 100
      adam_beta2: 0.98
      weight_decay: 0.1
      max_grad_norm: 1.0
      validate_every: 1200
      validation_articles: 200
    decoding: {beams: 4, min_length: 45, max_length: 100, length_penalty: 0.9, coverage_penalty: 5.0, block_ngrams: 2}

pretrained: {}

analysis:
  batch_size: 128

interventions:  # on validation articles
  articles: 20
  batch_size: 20
  decode: false
  controls: 3
  decoded_articles: 20
  attack_articles: 3
  curve: []
  importance: false

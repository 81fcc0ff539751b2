# The model and the search of profiles/paper.yaml, with a training of a few minutes on one large GPU.
format: 2
profile: cnn
seeds: [1]

corpus: {max_words: 400, test_articles: 1092, validation_articles: 200}
tagging: {pos: lexicon, ner: dslim/bert-base-NER}

models:
  copy:
    architecture: {
      vocabulary: 50000, encoder_layers: 4, decoder_layers: 4, heads: 8, width: 512, feed_forward: 2048, dropout: 0.2}
    training:
      copy_warmup: {steps: 500, batch_size: 128, window: 48, span: 16}
      curriculum:
        - {steps: 1000, max_words: 120, batch_tokens: 15360}
      steps: 600
      batch_tokens: 38400
      schedule: linear
      learning_rate: 0.001  # the peak of the paper's schedule
      warmup_steps: 300
      adam_beta2: 0.98
      weight_decay: 0.1
      max_grad_norm: 1.0
      validate_every: 800
      validation_articles: 500
    decoding: {beams: 10, min_length: 35, max_length: 100, length_penalty: 0.9, coverage_penalty: 5.0, block_ngrams: 3}

pretrained: {}

analysis:
  batch_size: 64

# One tiny model per attention variant, on generated news. docs/attention.md has the settings and the results.
format: 2
profile: attention
seeds: [1, 2]

corpus:
  max_words: 400
  test_articles: 60
  validation_articles: 10
  draw: first  # as the published figures did. Leave it out for a corpus that may be sorted.

tagging:  # Flair taggers, trained on the demo corpus's own labelled sentences
  pos: {train: [data/labelled-train.conllu], validation: [data/labelled-test.conllu], epochs: 3, width: 32}
  ner: {train: [data/labelled-train.conllu], validation: [data/labelled-test.conllu], epochs: 4, width: 32}

models:
  # The plain copy transformer. Each transformer below differs from it in one setting.
  scaled-dot:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}

  # Score functions
  dot:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0,
      attention: {cross: {score: dot}}}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}
  cosine:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0,
      attention: {cross: {score: cosine}}}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}
  bilinear:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0,
      attention: {cross: {score: bilinear}}}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}
  mlp:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0,
      attention: {cross: {score: mlp}}}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}
  additive:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0,
      attention: {cross: {score: additive}}}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}
  deep:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0,
      attention: {cross: {score: deep}}}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}
  conv:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0,
      attention: {cross: {score: conv}}}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}

  # Distribution functions
  sparsemax:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0,
      attention: {cross: {distribution: sparsemax}}}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}
  entmax:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0,
      attention: {cross: {distribution: entmax}}}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}
  gumbel:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0,
      attention: {cross: {distribution: gumbel}}}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}
  noise:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0,
      attention: {cross: {distribution: noise}}}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}
  hard:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0,
      attention: {cross: {distribution: hard}}}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}

  # Supervision, memory, co-attention and pruning
  supervised:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50,
      supervision: [{heads: [cross.0.1], tag: LOC, articles: 1000}]}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}
  memory:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0,
      memory_hops: 2}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}
  coattention:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0,
      coattention: true}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}
  pruned:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 2, heads: 4, width: 48, feed_forward: 96, dropout: 0.0,
      pruning: {penalty: 0.02, speed: 5}}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.008, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}

  # Recurrent models, with a recipe of their own
  recurrent-none:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 1, heads: 1, width: 48, dropout: 0.0,
      recurrent: {attention: none}}
    training: {
      steps: 500, batch_tokens: 800, schedule: linear, learning_rate: 0.015, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}
  bahdanau:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 1, heads: 1, width: 48, dropout: 0.0,
      recurrent: {attention: bahdanau, copying: true}}
    training: {
      steps: 200, batch_tokens: 800, schedule: linear, learning_rate: 0.015, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}
  luong:
    architecture: {
      vocabulary: 600, encoder_layers: 1, decoder_layers: 1, heads: 1, width: 48, dropout: 0.0,
      recurrent: {attention: luong, copying: true}}
    training: {
      steps: 200, batch_tokens: 800, schedule: linear, learning_rate: 0.015, warmup_steps: 50, adam_beta2: 0.98,
      max_grad_norm: 1.0, validation_articles: 50}
    decoding: {beams: 1, min_length: 5, max_length: 40, coverage_penalty: 0.0}

pretrained: {}

analysis:
  match_articles: 8

interventions:  # enough to exercise each on every variant, and too little to conclude from
  articles: 6
  heads: 1
  controls: 1
  attack_articles: 1
  curve: []
  iterations: 5
  retries: 0
  leave_one_out_articles: 1
  leave_one_out_words: 5

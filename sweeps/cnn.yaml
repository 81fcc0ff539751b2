# For the cnn profile: the copying drill, the learning rate and the decoding. Trials that differ only in their decoding
# share one training, so twelve trials train four models.
format: 1
model: copy
seeds: [1]
sampler: grid
objectives: {rougeLsum: maximize}

space:
  models.copy.decoding:
    - {beams: 5, min_length: 35, max_length: 100, length_penalty: 0.9, coverage_penalty: 5.0, block_ngrams: 3}
    - {beams: 5, min_length: 45, max_length: 100, length_penalty: 0.9, coverage_penalty: 5.0, block_ngrams: 3}
    - {beams: 5, min_length: 45, max_length: 100, length_penalty: 0.9, coverage_penalty: 0.0, block_ngrams: 3}
  models.copy.training.copy_warmup.steps: [500, 0]
  models.copy.training.learning_rate: [0.001, 0.002]

# The decoding of the cnn profile. The first of each pair is the paper's. All trials share the study's first seed.
format: 1
model: copy
seeds: [1]
sampler: grid
objectives: {rougeLsum: maximize}

fixed:
  analysis.use_weighted: false

space:
  models.copy.decoding.block_ngrams: [3, 2]
  models.copy.decoding.min_length: [35, 45]
  models.copy.decoding.coverage_penalty: [5.0, 0.0]

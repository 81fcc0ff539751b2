# For the cnn profile: the copying drill and the decoding. Trials that differ only in their decoding share one
# training, so twelve trials train two models.
format: 1
model: copy
seeds: [1]
sampler: grid
objectives: {rougeLsum: maximize}

space:
  models.copy.decoding.min_length: [35, 45, 55]
  models.copy.decoding.coverage_penalty: [5.0, 0.0]
  models.copy.training.copy_warmup.steps: [400, 0]

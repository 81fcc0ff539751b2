# For the demo profile: six short trials, each the mean of two seeds. `headwise sweep sweeps/demo.yaml`
format: 1
model: copy
seeds: [1, 2]
trials: 6
objectives: {rouge1: maximize}

fixed:
  models.copy.training.steps: 300
  models.copy.training.warmup_steps: 30
  models.copy.training.validate_every: 100

space:
  models.copy.training.learning_rate: {low: 0.0005, high: 0.02, log: true}
  models.copy.architecture.heads: [2, 4, 8]

pruning: {after_trials: 2}

# For the paper profile: what does a head that attends to entities cost in ROUGE? It needs a GPU for each worker.
format: 1
model: copy
seeds: [1, 2]
trials: 30
objectives: {rougeLsum: maximize, max_nep_excess: maximize}

fixed:  # a quarter of the recipe's steps
  models.copy.training.steps: 50000
  models.copy.training.validate_every: 5000
  corpus.validation_articles: 500

space:
  models.copy.training.learning_rate: {low: 0.5, high: 4.0, log: true}
  models.copy.training.warmup_steps: [4000, 8000, 16000]
  models.copy.architecture.dropout: {low: 0.0, high: 0.3, step: 0.05}
  models.copy.architecture.heads: [4, 8, 16]

pruning: {after_trials: 5, after_steps: 20000}

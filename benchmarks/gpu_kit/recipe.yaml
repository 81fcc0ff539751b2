# What a few minutes on one large GPU change in the paper's recipe. The model, the seeds and the search are the profile's.
train_seconds: 200
trial_seconds: 10  # in the step `checks`
reserve_seconds: 180  # of a step, for decoding and the audit: training ends early rather than use them

batch_articles: 128
max_summary_words: 79  # with the end token, 80. A longer summary is cut, and every batch is padded to this.
learning_rate: 0.001  # the peak of the paper's schedule. It rises over warmup_steps, and falls to 0 with the clock.
warmup_steps: 300
adam_beta2: 0.98
weight_decay: 0.1
max_grad_norm: 1.0
# A short run learns to copy only if it is taught to. That shapes its heads.
copy_warmup: {steps: 600, batch_size: 256, window: 48, span: 15}
validations: 14
validation_articles: 1000

# The profile's search is held against these changes to it, on validation articles.
searches:
  - {coverage_penalty: 0.0}
  - {min_length: 50}
  - {min_length: 50, coverage_penalty: 0.0}
search_articles: 300
trial_articles: 32

tests: [tests/test_device.py, tests/test_beam.py, tests/test_copy_transformer.py, tests/test_training.py]

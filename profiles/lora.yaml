# SmolLM2 fine-tuned with LoRA from two seeds, beside its base, with timelines: a short first run on two cores.
format: 2
profile: lora
seeds: [1, 2]

corpus:
  max_words: 200  # null reads whole articles, in about four times as long
  test_articles: 30
  validation_articles: 10

tagging:  # the light taggers
  pos: lexicon
  ner: dslim/bert-base-NER

models:
  smol-lora:
    checkpoint: HuggingFaceTB/SmolLM2-135M-Instruct
    prompt: "{article} Summarize this in three sentences."
    lora: {rank: 8}
    training:
      steps: 30
      batch_tokens: 400  # two articles
      schedule: linear
      learning_rate: 0.0005
      warmup_steps: 5
      max_grad_norm: 1.0
      validate_every: 15
      validation_articles: 10
      keep_every: 15
    decoding: {max_length: 60}

pretrained:
  smol:
    checkpoint: HuggingFaceTB/SmolLM2-135M-Instruct
    prompt: "{article} Summarize this in three sentences."
    decoding: {max_length: 60}

analysis: {}

interventions:
  articles: 0  # the timeline has ablations of its own

timeline:  # on test articles, at each kept checkpoint
  articles: 10
  exact_articles: 4
  exact_heads: 3

# For any profile: how far do ROUGE and the heads' roles move from seed to seed? Each seed is a trial.
format: 1
model: copy
seeds: [1, 2, 3, 4, 5]
objectives: {rouge1: maximize, entity_heads: maximize}

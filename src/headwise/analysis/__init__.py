"""Per-head metrics, nulls, roles, ROUGE, and the statistics across articles and seeds: arrays in, tables out."""

"""Per-head metrics, nulls, roles and ROUGE: arrays in, tables out."""

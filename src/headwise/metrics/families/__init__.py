"""A file for each family of metrics. `metrics.registry` finds them."""

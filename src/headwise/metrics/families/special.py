"""The attention that falls on no word."""

from headwise.metrics.declaration import Column, Metric

SPECIAL = Column("special_mass", "Special mass", "The share of attention on special tokens and the task prefix.")
METRICS = (Metric(columns=[SPECIAL], of_rows=lambda rows: {SPECIAL.name: rows.special}, place=4, required=True),)

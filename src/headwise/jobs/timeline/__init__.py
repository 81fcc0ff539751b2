"""Heads through training: every checkpoint audited on the same articles and forced summaries."""

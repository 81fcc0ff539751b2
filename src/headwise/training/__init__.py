"""Trainer set-up, batching and the copy warm-up."""

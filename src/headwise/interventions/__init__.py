"""Ablation, adversarial attention, steering and importance, on any Summarizer."""

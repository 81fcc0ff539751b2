"""Beam search and its penalties."""

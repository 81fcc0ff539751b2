"""Heads and their edits, attention from pieces to words, and the attention modules of Headwise's own models."""

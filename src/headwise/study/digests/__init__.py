"""Digests of the code that a stage runs, read from its source without importing it."""

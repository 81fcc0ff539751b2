"""Audits of the same articles, set side by side."""

"""Heads, the multi-head module and head edits."""

"""Readers, the word splitter, splits and the demo corpus."""

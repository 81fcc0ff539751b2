"""Which words of which summaries their articles may not support."""

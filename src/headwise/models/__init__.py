"""The Summarizer interface and its implementations."""

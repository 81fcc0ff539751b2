"""The demo corpus: generated news with known tags."""

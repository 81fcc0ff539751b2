"""A model without the heads that it needs least."""

"""What a model loses without a head."""

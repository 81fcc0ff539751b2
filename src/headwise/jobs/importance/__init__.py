"""Whether attention ranks words as gradients and deletion do."""

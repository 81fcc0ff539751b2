"""Whether quite different attention gives the same summary."""

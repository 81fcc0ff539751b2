"""Whether that holds across seeds and configurations."""

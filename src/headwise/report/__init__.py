"""The HTML reports, their figures and their tables."""

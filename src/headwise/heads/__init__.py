"""The terms that everything else shares: heads, regions, edits, and the way from pieces to words."""

"""One reader for each format in which people store articles. Each yields rows with their places."""

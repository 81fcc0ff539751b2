"""Writing a result folder: one command at a time, whole or not at all, and without loss of a user's files."""

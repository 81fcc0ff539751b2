"""One summary, word by word: how likely each word was, where it came from, and which heads wrote it."""

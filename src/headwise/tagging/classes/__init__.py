"""Users' own classes of words: word lists, patterns, and spans that a corpus column gives for each article."""

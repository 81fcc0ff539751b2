# English negations. "n't" is a word of its own, so it covers don't, isn't and won't.
negation:
  words: [not, "n't", "no", never, none, nobody, nothing, nowhere, neither, nor, cannot, without, no one]

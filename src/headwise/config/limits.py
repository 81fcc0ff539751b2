"""The limits that settings and models share. docs/limits.md states them all."""

MAX_COUNT = 10**12  # of any whole number without a limit of its own: people write a row of nines to mean all
MAX_NUMBER = 1e12  # of any other number: products of a few stay finite in float32
MAX_LEARNING_RATE = 1e38  # what float32 holds. One that is too high ends training with a message
MAX_BEAMS = 500
MAX_LENGTH = 4096  # of a summary that is searched for, in tokens
MAX_LENGTH_PENALTY = 10  # MAX_LENGTH to this power is still finite in float32
MAX_SEARCH_TOKENS = 100_000  # beams x max_length
MAX_LAYERS = 200
MAX_PARAMETERS = 2 * 10**9
MAX_BATCH_TOKENS = 10**6
MAX_ENTRIES = 1000  # of a list of seeds or choices

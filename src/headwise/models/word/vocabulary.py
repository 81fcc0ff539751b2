"""A word model's lower-cased word vocabulary, which each article extends with its own unknown words."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from headwise.files import read_json, write_json
from headwise.models.checkpoint_files import damaged
from headwise.text.words import list_words

PAD, UNKNOWN, START, END, BREAK = range(5)
# The word splitter yields none of these, so text that spells one stays ordinary text.
SPECIAL = ("<pad>", "<unk>", "<s>", "</s>", "\n")
VOCABULARY_FILE = "vocabulary.json"


class Vocabulary:
    def __init__(self, words: Iterable[str]) -> None:
        self.words = [*SPECIAL, *words]
        self.ids = {word: index for index, word in enumerate(self.words)}

    def __len__(self) -> int:
        return len(self.words)

    @classmethod
    def most_frequent(cls, counts: Counter[str], size: int) -> "Vocabulary":
        return cls(sorted(counts, key=lambda word: (-counts[word], word))[:size])

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        words = read_json(file := folder / VOCABULARY_FILE)
        if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
            raise damaged(file, "it must hold a list of words")
        return cls(words[len(SPECIAL) :])

    def save(self, folder: Path) -> None:
        write_json(folder / VOCABULARY_FILE, self.words)

    def encode_article(self, words: Sequence[str]) -> tuple[list[int], dict[str, int]]:
        """Ids, and the ids past the vocabulary that this article's unknown words were given."""
        extra: dict[str, int] = {}
        size, known = len(self), self.ids.get  # no word has the id 0, which is PAD
        return [known(word) or extra.setdefault(word, size + len(extra)) for word in map(str.lower, words)], extra

    def encode_summary(self, tokens: Sequence[str], extra: dict[str, int]) -> list[int]:
        return [self.ids.get(token) or extra.get(token, UNKNOWN) for token in map(str.lower, tokens)] + [END]

    def encode_query(self, words: Sequence[str]) -> list[int]:
        return [self.ids.get(word, UNKNOWN) for word in map(str.lower, words)]

    def decode(self, ids: Sequence[int], extra: dict[str, int]) -> list[str]:
        unknown = list(extra)
        return [self.words[index] if index < len(self) else unknown[index - len(self)] for index in ids]


def summary_tokens(summary: str) -> list[str]:
    """A summary's words, with a sentence marker for each line break."""
    return [token for line in summary.split("\n") for token in (SPECIAL[BREAK], *list_words(line))][1:]

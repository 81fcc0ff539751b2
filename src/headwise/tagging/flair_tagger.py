"""Any Flair sequence tagger as a tagger. Flair's model files are pickles: loading one can run code."""

import logging
from collections.abc import Sequence

import headwise.tagging.flair_embeddings  # noqa: F401  (registers the embeddings of the taggers that we train)
from headwise.tagging.base import Tagger, windows
from headwise.tagging.flair_library import Sentence, SequenceTagger, Token
from headwise.tagging.tagset import OUTSIDE, Task, canonical

# Flair's character models hold a state for each character of a batch, padded to its longest sentence.
SENTENCES_PER_BATCH, CHARACTERS_PER_BATCH, CHARACTERS_PER_WINDOW = 64, 64_000, 20_000
_NOT_LABELS = ("<unk>", "<START>", "<STOP>", "O", "_", "")

logging.getLogger("flair").setLevel(logging.WARNING)  # it logs to standard output


def to_sentence(words: Sequence[str]) -> Sentence:
    """Built from tokens, because Flair would split a string again and drop some characters."""
    tokens, position = [], 0
    for word in words:
        tokens.append(Token(word, start_position=position))
        position += len(word) + 1
    return Sentence(tokens)


class FlairTagger(Tagger):
    def __init__(self, name: str, task: Task) -> None:
        self.model = SequenceTagger.load(name)
        self.unlabelled = "X" if task == "pos" else OUTSIDE
        labels = [label for label in self.model.label_dictionary.get_items() if label not in _NOT_LABELS]
        self.labels = {label: canonical(label, task, name) for label in labels}

    def tag_sentences(self, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
        jobs = [
            (number, window, kept)
            for number, words in enumerate(sentences)
            for window, kept in windows([len(word) + 1 for word in words], CHARACTERS_PER_WINDOW)
        ]
        predicted = self._predict([sentences[number][window.start : window.stop] for number, window, _ in jobs])
        labels: list[list[str]] = [[] for _ in sentences]
        for (number, window, kept), found in zip(jobs, predicted, strict=True):
            labels[number] += [found[index - window.start] for index in kept]
        return labels

    def _predict(self, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
        built = [to_sentence(words) for words in sentences]
        longest = max((len(" ".join(words)) for words in sentences), default=0)
        size = max(1, min(SENTENCES_PER_BATCH, CHARACTERS_PER_BATCH // (longest or 1)))
        self.model.predict(built, mini_batch_size=size, force_token_predictions=True)
        kind = self.model.label_type
        return [[self.labels.get(token.get_label(kind).value, self.unlabelled) for token in each] for each in built]

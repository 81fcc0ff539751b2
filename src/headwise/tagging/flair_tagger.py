"""Any Flair sequence tagger as a tagger. Flair's model files are pickles: loading one can run code."""

import logging
from collections.abc import Sequence

from flair.data import Sentence, Token
from flair.models import SequenceTagger

import headwise.tagging.flair_embeddings  # noqa: F401  (registers the embeddings of the taggers that we train)
from headwise.tagging.base import Tagger
from headwise.tagging.tagset import OUTSIDE, Task, canonical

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
        built = [to_sentence(words) for words in sentences]
        self.model.predict(built, mini_batch_size=64, force_token_predictions=True)
        kind = self.model.label_type
        return [[self.labels.get(token.get_label(kind).value, self.unlabelled) for token in each] for each in built]

"""How well a tagger labels sentences whose labels are known."""

from collections.abc import Sequence

from headwise.tagging.base import Tagger
from headwise.tagging.conll import LabelledSentence
from headwise.tagging.tagset import OUTSIDE, Task


def score_tagger(tagger: Tagger, sentences: Sequence[LabelledSentence], task: Task) -> dict[str, float]:
    """Accuracy per word. For entities, where O would swamp it, also F1 over the words inside them."""
    predicted = tagger.tag_sentences([sentence.words for sentence in sentences])
    pairs = [
        pair
        for sentence, labels in zip(sentences, predicted, strict=True)
        for pair in zip(sentence.labels, labels, strict=True)
    ]
    scores = {"words": len(pairs), "accuracy": sum(true == found for true, found in pairs) / len(pairs)}
    if task == "ner":
        right = sum(true == found != OUTSIDE for true, found in pairs)
        scores["entity_word_f1"] = 2 * right / sum((true != OUTSIDE) + (found != OUTSIDE) for true, found in pairs)
    return scores

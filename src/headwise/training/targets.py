"""The words of one article that a supervised head should attend to: by tag, by sentence, or as a teacher does."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from headwise.config.attention import ORACLE, Supervision
from headwise.errors import HeadwiseError
from headwise.files import read_json_lines
from headwise.heads.alignment import to_words
from headwise.heads.head import Head, Kind
from headwise.models.loading import load_model
from headwise.models.summarizer import Summarizer
from headwise.models.word.vocabulary import SPECIAL, summary_tokens
from headwise.tagging.tagset import ENTITY_CLASSES, POS_TAGS
from headwise.text.sentences import one_sentence_per_line, sentence_ranges
from headwise.text.words import Text, list_words

Row = Mapping[str, Any]
Target = Float[np.ndarray, "#row word"]  # a weight per word of the article, in one row or in one per attending word
Finder = Callable[[Row, Text], Target]  # given a training row and its article as the model reads it


def choose_finder(settings: Supervision, kinds: Sequence[Kind], rows: Sequence[Row], summary_words: int) -> Finder:
    """`kinds` are those of the supervised heads, and `rows` are the training rows that get a target."""
    if settings.teacher is not None:
        return _teacher(settings, kinds, summary_words)
    if settings.sentences is not None:
        return _oracle if settings.sentences == ORACLE else _marked(Path(settings.sentences), rows)
    return _tagged(str(settings.tag))


def kind_of(head: Head, summarizer: Summarizer, who: str) -> Kind:
    usable = [kind for kind in summarizer.kinds if kind.keys == "article"]
    for kind in usable:
        if head in kind.all_heads():
            return kind
    ranges = ", ".join(f"{kind.name}.0.0 to {kind.all_heads()[-1]}" for kind in usable)
    raise HeadwiseError(f"{who} has no head {head} that attends to the article. It has {ranges or 'none'}.")


def _tagged(tag: str) -> Finder:
    if tag not in (*ENTITY_CLASSES, *POS_TAGS):
        raise HeadwiseError(f"supervision names the tag {tag!r}. Known: {', '.join((*ENTITY_CLASSES, *POS_TAGS))}.")
    column = "ner" if tag in ENTITY_CLASSES else "pos"

    def find(row: Row, text: Text) -> Target:
        if len(labels := row.get(column) or ()) < len(text):
            raise HeadwiseError(f"Supervision toward {tag} needs '{column}' in the training rows: a label per word.")
        return np.array([labels[: len(text)]]) == tag

    return find


def _oracle(row: Row, text: Text) -> Target:
    """For each sentence of the summary, the article's sentence with the best F1 over their sets of words."""
    spans, words = sentence_ranges(text), text.words
    sentences, target = [_word_set(words[first:end]) for first, end in spans], np.zeros((1, len(text)), bool)
    for line in one_sentence_per_line(row["summary"]).split("\n"):
        wanted = _word_set(list_words(line))
        overlap = [len(wanted & each) / max(1, len(wanted) + len(each)) for each in sentences]
        if max(overlap):
            target[0, slice(*spans[np.argmax(overlap)])] = True
    return target


def _word_set(words: Sequence[str]) -> set[str]:
    return {word.lower() for word in words if word[0].isalnum()}


def _marked(file: Path, rows: Sequence[Row]) -> Finder:
    if not file.is_file():
        raise HeadwiseError(f"supervision names the sentences {str(file)!r}, which is neither a file nor {ORACLE}.")
    articles, marks = {str(row.get("id")): row["article"] for row in rows}, {}
    for place, line in read_json_lines(file):
        name, sentences = str(line.get("id")), line.get("sentences")
        if "id" not in line or not isinstance(sentences, list) or not all(isinstance(s, str) for s in sentences):
            raise HeadwiseError(f"{place}: give an 'id', and 'sentences' as a list of texts.")
        if name not in articles:
            raise HeadwiseError(f"{place}: {name} is not among the first {len(rows)} training articles (`articles`).")
        if name in marks:
            raise HeadwiseError(f"{place}: {name} has an earlier line too.")
        if absent := [sentence for sentence in sentences if sentence not in articles[name]]:
            raise HeadwiseError(f"{place}: article {name} does not hold {absent[0]!r:.80}.")
        marks[name] = [(start := articles[name].index(each), start + len(each)) for each in sentences]

    def find(row: Row, text: Text) -> Target:
        spans = marks.get(str(row.get("id")), ())
        return np.array([[any(low < end and start < high for low, high in spans) for start, end in text.offsets]])

    return find


def _teacher(settings: Supervision, kinds: Sequence[Kind], summary_words: int) -> Finder:
    teacher, head = load_model(str(settings.teacher)), Head.parse(str(settings.teacher_head))
    side = kind_of(head, teacher, f"The teacher {settings.teacher}").queries
    if other := [kind for kind in kinds if kind.queries != side]:
        raise HeadwiseError(
            f"The teacher's {head} attends from the {side}, but {other[0].name} heads from the {other[0].queries}."
        )

    def find(row: Row, text: Text) -> Target:
        summary = one_sentence_per_line(row["summary"])
        pieces = teacher.read(text, summary)
        found = to_words([pieces.layers[head.kind][head.layer][head.head, None]], *pieces.links[head.kind])
        rows, weights = found.row_words, found.weights[0]
        if side == "summary":  # the student's rows are tokens, sentence markers among them
            rows = np.flatnonzero([token not in SPECIAL for token in summary_tokens(summary)])[rows]
            rows, weights = rows[rows < summary_words], weights[rows < summary_words]
        target = np.zeros((rows.max(initial=-1) + 1, weights.shape[1]), np.float16)
        target[rows] = weights
        return target

    return find

"""Summaries that users bring: for `rouge` beside their references, and for an audit beside their articles."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from headwise.console import say
from headwise.corpus.cells import word_count
from headwise.corpus.markup import has_escapes, plain_summary, without_s
from headwise.corpus.options import AS_FOUND, NONE, ReadOptions
from headwise.corpus.pairing import matching_keys, pair
from headwise.corpus.records import SUMMARY_COLUMNS, Record, article_digest
from headwise.corpus.summary_files import ARTICLE, SummaryFile, read_summary_file, unique_keys
from headwise.errors import HeadwiseError
from headwise.text.words import has_words

Summaries = list[str] | dict[str, str]
PREDICTION_COLUMNS = ("prediction", "summary", "text")
REFERENCE_COLUMNS = (*SUMMARY_COLUMNS, "text")
_OPENING = 3000  # characters of an article, which is enough to tell whether a summary is of it


def read_summaries(path: Path, columns: Sequence[str] = PREDICTION_COLUMNS) -> Summaries:
    """By id where the file has ids, else in order. `columns` is one of the two lists above, or begins with a name."""
    known = columns in (PREDICTION_COLUMNS, REFERENCE_COLUMNS)
    options = ReadOptions(summary_column=None if known else columns[0], lists="sentences")
    found = read_summary_file(path, "reference" if columns == REFERENCE_COLUMNS else "prediction", options)
    texts = [first for first, *_ in found.texts]
    return dict(zip(found.keys["id"], texts, strict=True)) if "id" in found.keys else texts


def given_summaries(summaries: Any, records: Sequence[Record], limited: bool, columns: ReadOptions) -> list[str] | None:
    """From what `audit` takes as `summaries`: a file, a list, a mapping from id, "references", or None."""
    given = summaries_as_given(summaries, records, limited, columns)
    return None if given is None else list(map(plain_summary, given))


def summaries_as_given(
    summaries: Any, records: Sequence[Record], limited: bool, columns: ReadOptions
) -> list[str] | None:
    """As `given_summaries`, with any corpus markup left in."""
    if isinstance(summaries, str | Path) and (str(summaries) != "references" or Path(summaries).is_file()):
        found = read_summary_file(Path(summaries), "prediction", columns, "--summaries")
        return _paired(records, found, summaries, limited)
    if columns != AS_FOUND:
        raise HeadwiseError("--summaries-column and --summaries-id-column go with a file of --summaries.")
    if summaries is None:
        return None
    if isinstance(summaries, Mapping):
        return _paired(records, {str(name): text for name, text in summaries.items()}, "summaries", limited)
    if not isinstance(summaries, str | Path):
        return _paired(records, list(summaries), "summaries", limited)
    if records[0].summary is None:
        raise HeadwiseError("The corpus has no reference summaries.")
    return [str(record.as_given.get("summary", record.summary)) for record in records]


def summaries_for(
    records: Sequence[Record], summaries: Summaries | SummaryFile, origin: object, limited: bool
) -> list[str]:
    """Each article's given summary, without corpus markup. If `limited`, the articles are the first of more."""
    return list(map(plain_summary, _paired(records, summaries, origin, limited)))


def _paired(records: Sequence[Record], summaries: Summaries | SummaryFile, origin: object, limited: bool) -> list[str]:
    if not isinstance(summaries, SummaryFile):
        keys = {"id": list(summaries)} if isinstance(summaries, dict) else {}
        texts = [[text] for text in (summaries.values() if isinstance(summaries, dict) else summaries)]
        summaries = SummaryFile(str(origin), "--summaries", None, texts, keys, "id" if keys else NONE)
    else:
        _say_column(summaries, "Summaries")
        _drop_last_blanks(summaries, len(records))
    articles = SummaryFile("the corpus", "", texts=[[record.article[:_OPENING]] for record in records])
    articles.keys = unique_keys([{**record.keys, ARTICLE: article_digest(record.article)} for record in records])
    ids = [record.id for record in records]
    own = summaries.keys.get("id", [])
    if not any(record.numbered for record in records) or own[: len(ids)] == ids:
        articles.keys["id"] = ids
    elif own and summaries.given_id != NONE and not matching_keys(summaries, articles, whole=False):
        raise HeadwiseError(
            f"{origin} has ids, and the corpus has none to match. "
            "Give the articles ids, or pair by order with --summaries-id-column none."
        )
    given = [summaries.texts[row][0] for row in pair(summaries, articles, whole=False, limited=limited)]
    if wrong := [name for name, text in zip(ids, given, strict=True) if not isinstance(text, str)]:
        raise HeadwiseError(f"{origin}: the summary of article {wrong[0]} is not text.")
    _warn_if_equal(list(map(plain_summary, given)), [record.references for record in records], "--summaries-column")
    return given


def read_pairs(
    predictions: Path,
    references: Path,
    prediction_options: ReadOptions = AS_FOUND,
    reference_options: ReadOptions = AS_FOUND,
) -> tuple[list[str], list[str | list[str]]]:
    """The predictions, and for each its reference or the list of them. Every summary must find its partner."""
    ours = read_summary_file(predictions, "prediction", prediction_options)
    taken = ours.column if references.exists() and predictions.samefile(references) else None
    theirs = read_summary_file(references, "reference", reference_options, taken=taken)
    _say_column(ours, "Predictions")
    _say_column(theirs, "References")
    _drop_last_blanks(theirs, 0)
    _drop_last_blanks(ours, len(theirs.texts))
    if not theirs.texts:
        raise HeadwiseError(f"{predictions} has {len(ours.texts)} summaries and {references} has 0.")
    ours_words, their_words = (
        median(word_count(texts[0]) for texts in side.texts or [[""]]) for side in (ours, theirs)
    )
    if (
        (theirs.column or "").lower() == "text"
        and not reference_options.summary_column
        and their_words > max(100, 3 * ours_words)
    ):
        raise HeadwiseError(f"{references}: 'text' looks like the articles. Choose a column with --reference-column.")
    if taken is not None:  # a row is its own partner
        ours.given_id = NONE
    predicted = [without_s(ours.texts[row][0]) for row in pair(ours, theirs)]
    expected = [list(map(without_s, texts)) for texts in theirs.texts]
    if empty := [number for number, texts in enumerate(expected, 1) if not has_words(texts[0])]:
        raise HeadwiseError(f"{references}: reference {empty[0]} is empty, and would score 0 whatever was predicted.")
    if any(map(has_escapes, predicted)) != any(has_escapes(text) for texts in expected for text in texts):
        say("Warning: only one of the files has Penn escapes such as -LRB-, which ROUGE counts as words.")
    _warn_if_equal(predicted, expected, "--prediction-column")
    return predicted, [texts[0] if len(texts) == 1 else texts for texts in expected]


def _drop_last_blanks(found: SummaryFile, needed: int) -> None:
    """Blank lines that only end a file are no summaries."""
    while len(found.texts) > needed and not found.keys and not found.texts[-1][0].strip():
        found.texts.pop()


def _say_column(found: SummaryFile, what: str) -> None:
    source = f"the column {found.column!r}" if found.column else "each line"
    say(f"{what}: {source} of {found.name}" + (f", such as {found.texts[0][0][:60]!r}." if found.texts else "."))


def _warn_if_equal(predictions: Sequence[str], references: Sequence[Sequence[str]], option: str) -> None:
    if all(ours in theirs for ours, theirs in zip(predictions, references, strict=True)):
        say(f"Warning: every summary is its own reference. If the wrong column was taken, pass {option}.")

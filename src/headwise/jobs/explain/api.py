"""The Python function `headwise.explain`."""

import tempfile
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from headwise.config import Decoding, Loading, validated
from headwise.config.limits import MAX_NUMBER
from headwise.corpus.options import AS_FOUND, ReadOptions
from headwise.corpus.records import Record
from headwise.corpus.selection import Corpus, load_corpus
from headwise.corpus.summaries import given_summaries, summaries_for
from headwise.corpus.summary_files import read_summary_file
from headwise.errors import HeadwiseError
from headwise.jobs.explain.command import EXACT
from headwise.jobs.explain.folder import Explanation
from headwise.jobs.explain.run import explain_record
from headwise.jobs.prompt_columns import for_prompt, with_columns
from headwise.models.loading import load_model, read_config, stored_loading, wrap_model
from headwise.models.summarizer import Summarizer
from headwise.results.ownership import listing
from headwise.results.staging import claimed


def explain(
    model: str | Path | Summarizer | Any,
    corpus: Corpus,
    out: str | Path | None = None,
    *,
    id: str | int | None = None,
    summaries: str | Path | Sequence[str] | Mapping[str, str] | None = None,
    summary: str | None = None,
    word: int | None = None,
    exact: int = EXACT,
    encoder: bool | None = None,
    split: str | None = None,
    max_words: int | None = None,
    decoding: Mapping[str, Any] | None = None,
    reading: ReadOptions | Mapping[str, Any] | None = None,
    summaries_column: str | None = None,
    summaries_id_column: str | None = None,
    **options: Any,
) -> Explanation:
    """Say where each word of one summary came from, as `headwise explain` does.

    id: the article's. A corpus of one article needs none.
    summaries: as for `headwise.audit`. summary: the text itself. With neither, the model writes one.
    word: the position, from 0, of the word that the page opens on. By default the least likely word.
    exact: how many of each word's heads are checked by exact ablation.
    encoder: whether encoder heads are measured for every word, or for none. By default they are for `word` alone.
    options: those of `headwise.load`.
    """
    search = validated(Decoding, decoding or {}, "decoding")
    if summary is not None and summaries is not None:
        raise HeadwiseError("Give --summary or --summaries, and not both.")
    if (summary is not None or summaries is not None) and search != Decoding():
        raise HeadwiseError("The summary is given, so nothing is decoded. Leave out the decoding settings.")
    if max_words is not None and not 1 <= max_words <= MAX_NUMBER:
        raise HeadwiseError(f"max_words must be from 1 to {MAX_NUMBER:,.0f}.")
    model, loading = _opened(model, options)
    if isinstance(model, Summarizer):
        reading = with_columns(reading, model.prompt_columns())
    else:
        read_config(model)
        reading = for_prompt(reading, stored_loading(model, loading).prompt)
    folder = Path(out or tempfile.mkdtemp(prefix="headwise-"))
    with claimed(folder, Explanation.WHAT, inputs=(model, corpus, summaries)):
        records, origin = load_corpus(corpus, split, None, reading)
        record = find_record(records, None if id is None else str(id), origin["source"])
        columns = ReadOptions(summary_column=summaries_column, id_column=summaries_id_column)
        given = _given(summaries, record, records, columns)
        summarizer = model if isinstance(model, Summarizer) else load_model(model, loading)
        return explain_record(
            *(summarizer, record, summary if given is None else given, folder),
            word=word,
            exact=exact,
            encoder=encoder,
            max_words=max_words,
            decoding=search,
            corpus=origin,
        )


def _opened(model: Any, options: Mapping[str, Any]) -> tuple[str | Path | Summarizer, Loading]:
    """A model in memory becomes a Summarizer. A named one waits, so that a mistake in the other inputs shows first."""
    given = {key: value for key, value in options.items() if value is not None}
    if isinstance(model, Summarizer) and given:
        raise HeadwiseError(f"This model is already loaded. Give {next(iter(given))} to headwise.load.")
    in_memory = not isinstance(model, str | Path | Summarizer)
    tokenizer = given.pop("tokenizer") if in_memory and callable(given.get("tokenizer")) else None
    given |= {key: str(given[key]).removeprefix("torch.") for key in ("tokenizer", "device", "dtype") if key in given}
    loading = validated(Loading, given, "The call")
    return wrap_model(model, tokenizer, loading) if in_memory else model, loading


def find_record(records: Sequence[Record], id: str | None, source: str = "The corpus") -> Record:
    """The article with this id. Any other id is an error that says which there are."""
    found = [record for record in records if id in (None, record.id)]
    if len(found) == 1:
        return found[0]
    ids = [record.id for record in records]
    if id is not None and found:
        raise HeadwiseError(f"{source} has {len(found)} articles with the id {id!r}. Give each its own.")
    if records[0].numbered:
        known = f"Its rows have no ids, so they are numbered {ids[0]} to {ids[-1]}. --id-column names a column of ids."
    else:
        known = f"Its ids are {listing(list(map(repr, ids)), 3)}."
    if id is None:
        raise HeadwiseError(f"{source} has more than one article. Choose one with --id. {known}")
    near = [each for each in ids if id and each.startswith(id)][:3] or get_close_matches(id, ids, 3, 0.8)
    guess = f" Did you mean {' or '.join(map(repr, near))}?" if near and not records[0].numbered else ""
    raise HeadwiseError(
        f"{source} has no article with the id {id!r}.{guess} {known} In a corpus with splits, --split chooses one."
    )


def _given(summaries: Any, record: Record, records: Sequence[Record], columns: ReadOptions) -> str | None:
    """A file may hold every article's summary, or some with their ids, or this article's alone."""
    if isinstance(summaries, str | Path) and (str(summaries) != "references" or Path(summaries).is_file()):
        found = read_summary_file(Path(summaries), "prediction", columns, "--summaries")
        alone = not any(text.strip() for texts in found.texts[1:] for text in texts)
        wanted = [record] if len(found.texts) < len(records) and (found.keys or alone) else records
        return summaries_for(wanted, found, summaries, False)[wanted.index(record)]
    if isinstance(summaries, str | Path) and record.summary is None and columns == AS_FOUND:
        raise HeadwiseError("The corpus has no reference summaries to explain.")
    wanted = [record] if isinstance(summaries, Mapping) else records
    given = given_summaries(summaries, wanted, False, columns)
    return None if given is None else given[wanted.index(record)]

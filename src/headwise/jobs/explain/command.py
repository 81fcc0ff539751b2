"""The `explain` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from headwise.corpus.options import ReadOptions
from headwise.jobs.options import (
    Beams,
    Corpus,
    MaxLength,
    MaxWords,
    MinLength,
    Model,
    Out,
    Split,
    loads_model,
    reads_corpus,
    tell,
)

if TYPE_CHECKING:
    from headwise.config import Loading

EXACT = 3  # heads checked for each word


@reads_corpus
@loads_model
def explain(
    model: Model,
    corpus: Corpus,
    out: Out,
    id: Annotated[str | None, Option(help="The article's id. A corpus of one article needs none.")] = None,
    summaries: Annotated[
        Path | None, Option(help="A file of summaries, or `references`. By default the model writes the summary.")
    ] = None,
    summary: Annotated[str | None, Option(help="The summary itself.")] = None,
    word: Annotated[
        int | None,
        Option(
            help="The summary's word to open on, counted from 0, punctuation included. By default the least likely."
        ),
    ] = None,
    exact: Annotated[int, Option(min=0, help="How many of each word's heads to check by exact ablation.")] = EXACT,
    encoder: Annotated[
        bool | None, Option(help="Measure encoder heads for every word (slow), or for none. By default for --word.")
    ] = None,
    split: Split = None,
    beams: Beams = None,
    max_words: MaxWords = None,
    min_length: MinLength = None,
    max_length: MaxLength = None,
    reading: ReadOptions | None = None,
    summaries_column: Annotated[str | None, Option(help="The column of --summaries that holds them.")] = None,
    summaries_id_column: Annotated[
        str | None, Option(help="The column of --summaries that holds the articles' ids, or `none` to pair by order.")
    ] = None,
    loading: "Loading | None" = None,
) -> None:
    """Say where each word of one summary came from, and which heads wrote it."""
    from headwise.jobs.explain import api
    from headwise.jobs.explain.sentences import answer

    found = api.explain(
        model,
        corpus,
        out,
        id=id,
        summaries=summaries,
        summary=summary,
        word=word,
        exact=exact,
        encoder=encoder,
        split=split,
        max_words=max_words,
        decoding={"beams": beams, "min_length": min_length, "max_length": max_length},
        reading=reading,
        summaries_column=summaries_column,
        summaries_id_column=summaries_id_column,
        **(loading.model_dump() if loading else {}),
    )
    tell([], found.report, answer(found))

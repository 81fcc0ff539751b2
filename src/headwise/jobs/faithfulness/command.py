"""The `faithfulness` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from headwise.corpus.options import ReadOptions
from headwise.jobs.options import (
    BatchSize,
    Beams,
    Corpus,
    Limit,
    MaxLength,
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


@reads_corpus
@loads_model
def faithfulness(
    model: Model,
    corpus: Corpus,
    out: Out,
    summaries: Annotated[
        Path | None, Option(help="A file of summaries, or `references` for the corpus's own. By default the model's.")
    ] = None,
    fit: Annotated[
        bool, Option("--fit", help="Learn a probe from the corpus's `unsupported` spans or `faithful` labels.")
    ] = False,
    probe: Annotated[Path | None, Option(help="A probe.json that --fit made with this model.")] = None,
    limit: Limit = None,
    split: Split = None,
    max_words: Annotated[
        int | None,
        Option(
            min=1,
            max=10**12,
            help="Cut articles here. By default a summary is checked against all that the model can read.",
        ),
    ] = None,
    beams: Beams = None,
    min_length: MinLength = None,
    max_length: MaxLength = None,
    batch_size: BatchSize = 16,
    summaries_column: Annotated[str | None, Option(help="The column of --summaries that holds them.")] = None,
    summaries_id_column: Annotated[
        str | None, Option(help="The column of --summaries that holds the articles' ids, or `none` to pair by order.")
    ] = None,
    reading: ReadOptions | None = None,
    loading: "Loading | None" = None,
) -> None:
    """Rank summaries, and their words, by the risk that the article does not support them."""
    from headwise.jobs.faithfulness import api
    from headwise.jobs.faithfulness.sentences import caveats, findings

    found = api.faithfulness(
        model,
        corpus,
        out,
        summaries=summaries,
        fit=fit,
        probe=probe,
        limit=limit,
        split=split,
        max_words=max_words,
        decoding={"beams": beams, "min_length": min_length, "max_length": max_length},
        batch_size=batch_size,
        reading=reading,
        summaries_column=summaries_column,
        summaries_id_column=summaries_id_column,
        **(loading.model_dump() if loading else {}),
    )
    marked, *quality = findings(found)
    tell([*caveats(found), *quality * (not fit)], found.report, [marked, *quality * fit])

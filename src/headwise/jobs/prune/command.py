"""`headwise prune`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from headwise.corpus.options import ReadOptions
from headwise.jobs.intervene.command import AuditFolder, ReferenceFormat, Seed, opened, run_and_tell
from headwise.jobs.options import (
    BatchSize,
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
)

if TYPE_CHECKING:
    from headwise.config import Loading


@reads_corpus
@loads_model
def prune(
    model: Model,
    corpus: Corpus,
    out: Out,
    keep: Annotated[float, Option(help="The share of the heads that stay, such as 0.7.")],
    limit: Annotated[
        int, Option(min=2, help="Take the first articles. Up to 32 choose heads, and the rest test.")
    ] = 100,
    rounds: Annotated[int, Option(min=1, help="How often the remaining heads are ranked.")] = 6,
    points: Annotated[int, Option(min=1, help="Points on the curve, after the whole model.")] = 3,
    controls: Annotated[int, Option(min=1, help="Random orders to set beside it.")] = 3,
    decoded: Annotated[
        int | None, Option("--decoded-articles", min=0, help="Test articles to summarize for ROUGE. By default all.")
    ] = None,
    audit: AuditFolder = None,
    reference_format: ReferenceFormat = "model",
    split: Split = None,
    beams: Beams = None,
    batch_size: BatchSize = 16,
    max_words: MaxWords = None,
    min_length: MinLength = None,
    max_length: MaxLength = None,
    seed: Seed = 0,
    reading: ReadOptions | None = None,
    loading: "Loading | None" = None,
) -> None:
    """Remove the heads that the model needs least, measure what that costs, and save the checkpoint."""
    options = dict(locals())
    from headwise.jobs.prune.intervention import PruneJob

    job = PruneJob(keep, rounds, points, decoded)
    with opened(options) as (inputs, _):
        run_and_tell(inputs, job)

"""`headwise ablate`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from headwise.corpus.options import ReadOptions
from headwise.jobs.intervene.command import AuditFolder, Controls, Heads, Seed, opened, run_and_tell
from headwise.jobs.options import (
    BatchSize,
    Beams,
    Corpus,
    Limit,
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
def ablate(
    model: Model,
    corpus: Corpus,
    out: Out,
    head: Heads = None,
    audit: AuditFolder = None,
    only: Annotated[bool, Option("--only", help="Measure the loss for the chosen heads only, not for all.")] = False,
    min_delta_nll: Annotated[float, Option(help="The least rise in loss per token that counts as reliance.")] = 0.01,
    controls: Controls = 3,
    limit: Limit = None,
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
    """Zero each head, or make it uniform, and measure the loss and the summaries."""
    with opened(locals()) as (inputs, named):
        from headwise.jobs.ablate.intervention import AblateJob

        planned = inputs.planned(AblateJob)
        chosen = named or (planned.heads if planned else ())
        run_and_tell(inputs, AblateJob(inputs.heads(chosen, ()) if only else chosen, every_head=not only))

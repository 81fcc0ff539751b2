"""`headwise importance`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from headwise.corpus.options import ReadOptions
from headwise.jobs.intervene.command import AuditFolder, Seed, opened, run_and_tell
from headwise.jobs.options import (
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
def importance(
    model: Model,
    corpus: Corpus,
    out: Out,
    audit: AuditFolder = None,
    leave_one_out_articles: Annotated[int, Option(min=0, help="Articles on which words are also deleted.")] = 2,
    leave_one_out_words: Annotated[int, Option(min=3, help="Words deleted from each of them, one at a time.")] = 40,
    limit: Limit = None,
    split: Split = None,
    beams: Beams = None,
    max_words: MaxWords = None,
    min_length: MinLength = None,
    max_length: MaxLength = None,
    seed: Seed = 0,
    reading: ReadOptions | None = None,
    loading: "Loading | None" = None,
) -> None:
    """Correlate each cross-attention head with the words' gradient × input."""
    with opened(locals()) as (inputs, _):
        from headwise.jobs.importance.intervention import ImportanceJob

        run_and_tell(inputs, ImportanceJob())

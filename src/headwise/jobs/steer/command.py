"""`headwise steer`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from headwise.corpus.options import ReadOptions
from headwise.jobs.intervene.command import AuditFolder, Controls, Heads, Seed, opened, run_and_tell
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
    Tagger,
    TaggerPair,
    loads_model,
    reads_corpus,
)

if TYPE_CHECKING:
    from headwise.config import Loading


@reads_corpus
@loads_model
def steer(
    model: Model,
    corpus: Corpus,
    out: Out,
    head: Heads = None,
    audit: AuditFolder = None,
    to: Annotated[str | None, Option(help="An entity class or a part of speech. By default PER.")] = None,
    source: Annotated[str | None, Option("--from", help="The entity class that should give way.")] = None,
    strength: Annotated[float, Option(help="The share of the attention that is moved, from 0 to 1.")] = 1.0,
    controls: Controls = 3,
    taggers: TaggerPair = "auto",
    pos_tagger: Tagger = None,
    ner_tagger: Tagger = None,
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
    """Force a head onto a class of words, and count the summaries' entities."""
    options = dict(locals())
    from headwise.jobs.steer.intervention import SteerJob
    from headwise.jobs.steer.options import classes, steerings

    to, source = classes(to, source)
    with opened(options) as (inputs, named):
        run_and_tell(inputs, SteerJob(steerings(inputs, named, to, source)))

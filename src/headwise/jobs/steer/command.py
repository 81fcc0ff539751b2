"""`headwise steer`."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from headwise.corpus.options import ReadOptions
from headwise.jobs.audit.options import Classes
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
    to: Annotated[
        str | None,
        Option(help="An entity class, a part of speech, or a class of --classes or --audit. By default PER."),
    ] = None,
    source: Annotated[str | None, Option("--from", help="The entity class that should give way.")] = None,
    strength: Annotated[float, Option(help="The share of the attention that is moved, from 0 to 1.")] = 1.0,
    controls: Controls = 3,
    taggers: Annotated[
        Literal["auto", "flair", "light", "none"],
        Option(help="auto: flair if it loads, else light. none: count only your own class."),
    ] = "auto",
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
    classes: Classes = None,
) -> None:
    """Force a head onto a class of words, and count the summaries' entities."""
    options = dict(locals())
    from headwise.jobs.steer.intervention import SteerJob
    from headwise.jobs.steer.options import steerings, targets, with_class

    to, source, own = targets(to, source, classes, audit)
    with opened(with_class(options, own)) as (inputs, named):
        run_and_tell(inputs, SteerJob(steerings(inputs, named, to, source), classes=own))

"""`headwise attack`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from headwise.corpus.options import ReadOptions
from headwise.jobs.intervene.command import AuditFolder, Heads, Seed, opened, run_and_tell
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
def attack(
    model: Model,
    corpus: Corpus,
    out: Out,
    head: Heads = None,
    audit: AuditFolder = None,
    epsilon: Annotated[float, Option(help="How far a top output probability may move.")] = 0.01,
    curve: Annotated[list[float] | None, Option(help="A further ε for the plot. By default 0.001 and 0.1.")] = None,
    together: Annotated[bool, Option("--together", help="Attack the heads at once, not one by one.")] = False,
    iterations: Annotated[int, Option(min=1, help="Steps of the optimiser for each ε.")] = 30,
    retries: Annotated[int, Option(min=0, help="Further tries after a search finds another summary.")] = 3,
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
    """Find very different attention that gives the same summary."""
    with opened(locals()) as (inputs, named):
        from headwise.jobs.attack.intervention import AttackJob

        planned = inputs.planned(AttackJob)
        heads = inputs.heads(named, [group[0] for group in planned.groups] if planned else ())
        run_and_tell(inputs, AttackJob([heads] if together else [[each] for each in heads]))

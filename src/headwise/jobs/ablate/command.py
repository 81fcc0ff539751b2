"""`headwise ablate`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Option

from headwise.corpus.options import ReadOptions
from headwise.errors import HeadwiseError
from headwise.jobs.intervene.command import AuditFolder, Heads, MinDeltaNll, ReferenceFormat, Seed, opened, run_and_tell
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
    min_delta_nll: MinDeltaNll = 0.01,
    controls: Annotated[
        int | None,
        Option(min=1, help="Random sets to hold each role against. By default 3; with --role, enough to tell."),
    ] = None,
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
    role: Annotated[
        list[str] | None,
        Option(help="A role of --audit, such as copying: ablate its heads together, and no head alone. Repeatable."),
    ] = None,
    reference_format: ReferenceFormat = "model",
    modes: Annotated[
        list[str] | None, Option("--mode", help="zero, uniform or mean. Repeatable. By default the first two.")
    ] = None,
    layers: Annotated[
        list[str] | None, Option("--layer", help="A layer to ablate whole, such as cross.3, or all. Repeatable.")
    ] = None,
    sets: Annotated[
        list[str] | None, Option("--set", help="Heads to ablate together, as NAME=cross.0.1,cross.2.3. Repeatable.")
    ] = None,
    decode: Annotated[bool, Option(help="Whether to summarize again without each chosen head.")] = True,
) -> None:
    """Remove heads, layers or sets of heads, and measure the loss and the summaries."""
    options = locals() | {"sets": _named_sets(sets or ())}
    from headwise.jobs.ablate.intervention import AblateJob
    from headwise.jobs.ablate.role_sets import controls_for

    if roles := list(dict.fromkeys(role or ())):
        options["controls"] = controls_for(roles, modes, controls, audited=audit is not None)
    with opened(options) as (inputs, named):
        if roles or layers or sets:
            job = AblateJob(named, named_roles=roles)
        else:
            chosen = named or (planned.heads if (planned := inputs.planned(AblateJob)) else ())
            job = AblateJob(inputs.heads(chosen, ()) if only else chosen, every_head=not only)
        run_and_tell(inputs, job)


def _named_sets(given: Sequence[str]) -> dict[str, list[str]]:
    """A set without a name goes by its heads."""
    sets = {}
    for name, _, heads in (each.rpartition("=") for each in given):
        if (name := name or heads) in sets:
            raise HeadwiseError(f"Two sets are called {name!r}. Give each its own name, as in --set NAME=cross.0.1.")
        sets[name] = heads.replace(",", " ").split()
    return sets

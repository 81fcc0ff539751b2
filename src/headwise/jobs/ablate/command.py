"""`headwise ablate`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from headwise.corpus.options import ReadOptions
from headwise.errors import HeadwiseError
from headwise.jobs.intervene.command import AuditFolder, Heads, Seed, opened, run_and_tell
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
    controls: Annotated[
        int | None,
        Option(min=1, help="Random sets to hold each role against. By default 3; with --role, enough to tell."),
    ] = None,
    role: Annotated[
        list[str] | None,
        Option(help="A role of --audit, such as copying: ablate its heads together, and no head alone. Repeatable."),
    ] = None,
    reference_format: Annotated[
        str, Option(help="model: space the references' full stops and lines as the model would. given: leave them.")
    ] = "model",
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
    options = dict(locals())
    from headwise.jobs.ablate.ablation import MODES
    from headwise.jobs.ablate.intervention import AblateJob
    from headwise.statistics.controls import controls_needed

    if roles := list(dict.fromkeys(role or ())):
        if audit is None:
            raise HeadwiseError("--role needs --audit, which says which heads have that role.")
        options["controls"] = controls or controls_needed(len(MODES) * len(roles))
    with opened(options) as (inputs, named):
        if roles:
            job = AblateJob(named, named_roles=roles)
        else:
            chosen = named or (planned.heads if (planned := inputs.planned(AblateJob)) else ())
            job = AblateJob(inputs.heads(chosen, ()) if only else chosen, every_head=not only)
        run_and_tell(inputs, job)

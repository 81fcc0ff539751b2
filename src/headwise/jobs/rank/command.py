"""`headwise rank`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from headwise.corpus.options import ReadOptions
from headwise.jobs.intervene.command import AuditFolder, MinDeltaNll, ReferenceFormat, Seed, opened, run_and_tell
from headwise.jobs.options import Corpus, Limit, MaxWords, Model, Out, Split, loads_model, reads_corpus

if TYPE_CHECKING:
    from headwise.config import Loading

Exact = Annotated[
    int | None,
    Option(min=0, help="Ablate every head exactly on so many articles; with --minutes, on at most so many. 0: none."),
]
Minutes = Annotated[float | None, Option(help="The time for ranking, after loading. Without --exact, by default 10.")]
Modes = Annotated[
    list[str] | None,
    Option("--mode", metavar="MODE", help="How to ablate: zero, uniform or mean. Repeatable. By default all three."),
]


@reads_corpus
@loads_model
def rank(
    model: Model,
    corpus: Corpus,
    out: Out,
    limit: Limit = None,
    exact: Exact = None,
    minutes: Minutes = None,
    modes: Modes = None,
    audit: AuditFolder = None,
    min_delta_nll: MinDeltaNll = 0.01,
    reference_format: ReferenceFormat = "model",
    split: Split = None,
    max_words: MaxWords = None,
    seed: Seed = 0,
    reading: ReadOptions | None = None,
    loading: "Loading | None" = None,
) -> None:
    """Say which heads the model needs: estimate all from gradients, and check by exact ablation."""
    options = dict(locals())
    from headwise.jobs.rank.intervention import MODES, RankJob

    job = RankJob(exact, minutes)
    with opened(options | {"modes": modes or list(MODES)}) as (inputs, _):
        run_and_tell(inputs, job)

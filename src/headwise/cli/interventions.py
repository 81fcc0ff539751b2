"""The commands that ask whether a model relies on a head: ablate, attack, steer and importance."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from headwise.cli.options import (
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
    Tagger,
    TaggerPair,
    reads_corpus,
)
from headwise.corpus.options import ReadOptions

Heads = Annotated[list[str] | None, Option(help="A head, such as cross.1.7. Repeat the option for several.")]
AuditFolder = Annotated[
    Path | None,
    Option(help="An audit of this model, which gives the roles and by default the heads. Its articles are left out."),
]
Seed = Annotated[int, Option(min=0, help="For the random choices.")]
Controls = Annotated[int, Option(min=1, help="How many random controls to hold each result against.")]


@reads_corpus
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
) -> None:
    """Zero each head, or make it uniform, and measure the loss and the summaries."""
    with _opened(locals()) as (request, named):
        from headwise.jobs.intervene.run import InterventionPlan

        chosen = named or request.following_audit().ablate
        _tell(request.run(InterventionPlan(ablate_all=not only, ablate=request.heads(chosen, ()) if only else chosen)))


@reads_corpus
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
) -> None:
    """Find very different attention that gives the same summary."""
    with _opened(locals()) as (request, named):
        from headwise.jobs.intervene.run import InterventionPlan

        heads = request.heads(named, [group[0] for group in request.following_audit().attack])
        _tell(request.run(InterventionPlan(attack=[heads] if together else [[each] for each in heads])))


@reads_corpus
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
) -> None:
    """Force a head onto a class of words, and count the summaries' entities."""
    options = dict(locals())
    from headwise.jobs.intervene.request import classes
    from headwise.jobs.intervene.run import InterventionPlan

    to, source = classes(to, source)
    with _opened(options) as (request, named):
        _tell(request.run(InterventionPlan(steer=request.steerings(named, to, source))))


@reads_corpus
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
) -> None:
    """Correlate each cross-attention head with the words' gradient × input."""
    with _opened(locals()) as (request, _):
        from headwise.jobs.intervene.run import InterventionPlan

        _tell(request.run(InterventionPlan(importance=True)))


@contextmanager
def _opened(options: dict[str, Any]) -> Iterator[tuple[Any, list[Any]]]:
    """The request, and the heads that were named. An option with a setting's name is that setting."""
    from headwise.config import Decoding, Intervention, validated
    from headwise.heads.head import Head
    from headwise.jobs.audit.folder import Audit
    from headwise.jobs.intervene.folder import Intervened
    from headwise.jobs.intervene.request import Request
    from headwise.jobs.intervene.run import Conditions
    from headwise.results.staging import claimed
    from headwise.tagging.taggers import Taggers

    def settings(kind: Any) -> Any:
        return validated(
            kind, {key: options[key] for key in kind.model_fields if options.get(key) is not None}, "The command"
        )

    named = list(dict.fromkeys(map(Head.parse, options.get("head") or ())))
    pair = [options[name] for name in ("taggers", "pos_tagger", "ner_tagger") if name in options]
    with claimed(options["out"], Intervened.WHAT, inputs=[options[name] for name in ("model", "corpus", "audit")]):
        conditions = Conditions(
            decoding=settings(Decoding),
            settings=settings(Intervention),
            audit=options["audit"] and Audit(options["audit"]),
            taggers=Taggers.choose(*pair) if pair else None,
        )
        articles = {name: options[name] for name in ("split", "limit", "max_words", "reading")}
        yield Request.open(options["model"], options["corpus"], options["out"], conditions, **articles), named


def _tell(found: Any) -> None:
    from headwise.jobs.intervene.verdicts import headline, verdicts

    heads = [f"{head['name']}: {head['claim'] or ' '.join(head['evidence'])}" for head in verdicts(found)]
    print(*filter(None, [headline(found), *heads]), f"Report: {found.report}", sep="\n")

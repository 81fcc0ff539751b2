"""The `audit` command. It is here and not in its job's folder because it calls `api.audit`, which adds validation."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from headwise.corpus.options import ReadOptions
from headwise.jobs.audit.options import Classes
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
    Tagger,
    loads_model,
    reads_corpus,
    tell,
)
from headwise.jobs.rank.command import Exact, Minutes, Modes

if TYPE_CHECKING:
    from headwise.config import Loading


@reads_corpus
@loads_model
def audit(
    model: Model,
    corpus: Corpus,
    out: Out,
    limit: Limit = None,
    split: Split = None,
    beams: Beams = None,
    batch_size: BatchSize = 16,
    taggers: Annotated[
        Literal["auto", "flair", "light", "none"],
        Option(help="auto: flair if it loads, else light. none: no tag metrics."),
    ] = "auto",
    pos_tagger: Tagger = None,
    ner_tagger: Tagger = None,
    summaries: Annotated[Path | None, Option(help="A file of summaries, or `references`: decode nothing.")] = None,
    max_words: MaxWords = None,
    min_length: MinLength = None,
    max_length: MaxLength = None,
    norm_weighted: Annotated[
        bool,
        Option("--norm-weighted", help="Also audit attention weighted by the size of each value, into norm/."),
    ] = False,
    reading: ReadOptions | None = None,
    summaries_column: Annotated[str | None, Option(help="The column of --summaries that holds them.")] = None,
    summaries_id_column: Annotated[
        str | None, Option(help="The column of --summaries that holds the articles' ids, or `none` to pair by order.")
    ] = None,
    loading: "Loading | None" = None,
    rank: Annotated[bool, Option("--rank", help="Also say which heads the model needs, as `rank` does.")] = False,
    exact: Exact = None,
    minutes: Minutes = None,
    modes: Modes = None,
    classes: Classes = None,
    show: Annotated[
        list[str] | None, Option(metavar="ID", help="An article for the report's viewer to hold. Repeatable.")
    ] = None,
) -> None:
    """Audit a model's attention heads on a corpus."""
    from headwise import api
    from headwise.jobs.audit.findings import caveats, findings
    from headwise.jobs.audit.overview import answer, ranking_of

    result = api.audit(
        model,
        corpus,
        out,
        limit=limit,
        split=split,
        beams=beams,
        batch_size=batch_size,
        taggers=taggers,
        pos_tagger=pos_tagger,
        ner_tagger=ner_tagger,
        summaries=summaries,
        max_words=max_words,
        decoding={"min_length": min_length, "max_length": max_length},
        norm_weighted=norm_weighted,
        reading=reading,
        summaries_column=summaries_column,
        summaries_id_column=summaries_id_column,
        rank=rank,
        exact=exact,
        minutes=minutes,
        modes=modes or None,
        classes=classes,
        show=show or (),
        **(loading.model_dump() if loading else {}),
    )
    claims = [finding["claim"] for finding in findings(result) if result.run["kinds"]]
    if ranking := ranking_of(result):
        claims.append(ranking.headline())
    tell([*caveats(result), *claims], result.report, answer(result))

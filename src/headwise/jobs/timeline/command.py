"""`headwise timeline`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from headwise.corpus.options import ReadOptions
from headwise.jobs.options import Corpus, MaxWords, Out, Split, Tagger, loads_model, reads_corpus, tell

if TYPE_CHECKING:
    from headwise.config import Loading


@reads_corpus
@loads_model
def timeline(
    folder: Annotated[str, Argument(help="A folder of checkpoint-N folders, or a hub model with a revision per step.")],
    corpus: Corpus,
    out: Out,
    limit: Annotated[int, Option(min=1, help="Take only the first articles.")] = 100,
    split: Split = None,
    also: Annotated[list[str] | None, Option(help="The folder of another seed of the same model. Repeatable.")] = None,
    base: Annotated[
        str | None, Option(help="The model that was fine-tuned, as step 0. An adapter names its own.")
    ] = None,
    step: Annotated[list[int] | None, Option(min=0, help="Take only this step. Repeatable.")] = None,
    revision: Annotated[list[str] | None, Option(help="A hub revision, as NAME or NAME=STEP. Repeatable.")] = None,
    exact_articles: Annotated[int, Option(min=0, help="Ablate heads on so many articles. 0: none.")] = 10,
    exact_heads: Annotated[int, Option(min=1, help="The most heads to ablate at each checkpoint.")] = 24,
    taggers: Annotated[
        Literal["auto", "flair", "light", "none"],
        Option(help="auto: flair if it loads, else light. none: no tag metrics."),
    ] = "auto",
    pos_tagger: Tagger = None,
    ner_tagger: Tagger = None,
    summaries: Annotated[
        Path | None,
        Option(help="A file of summaries to force. By default the references, or else the last checkpoint's."),
    ] = None,
    summaries_column: Annotated[str | None, Option(help="The column of --summaries that holds them.")] = None,
    summaries_id_column: Annotated[
        str | None, Option(help="The column of --summaries that holds the articles' ids, or `none` to pair by order.")
    ] = None,
    max_words: MaxWords = None,
    reading: ReadOptions | None = None,
    loading: "Loading | None" = None,
) -> None:
    """Audit every checkpoint of a training, and say when each head takes up its role."""
    from headwise.jobs.timeline import api
    from headwise.jobs.timeline.sentences import caveats, findings

    found = api.timeline(
        [folder, *(also or ())],
        corpus,
        out,
        limit=limit,
        split=split,
        base=base,
        steps=step or (),
        revisions=revision or (),
        exact_articles=exact_articles,
        exact_heads=exact_heads,
        taggers=taggers,
        pos_tagger=pos_tagger,
        ner_tagger=ner_tagger,
        summaries=summaries,
        summaries_column=summaries_column,
        summaries_id_column=summaries_id_column,
        max_words=max_words,
        reading=reading,
        **(loading.model_dump() if loading else {}),
    )
    tell(caveats(found), found.report, findings(found))

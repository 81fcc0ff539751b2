"""`headwise.timeline`."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headwise.config import Analysis, Loading, validated
from headwise.config import Corpus as CorpusSettings
from headwise.config.timeline import TimelineSettings
from headwise.console import say
from headwise.corpus.options import ReadOptions
from headwise.corpus.selection import Corpus, load_corpus
from headwise.corpus.summaries import given_summaries
from headwise.errors import HeadwiseError
from headwise.jobs.prompt_columns import for_prompt
from headwise.jobs.timeline.folder import Timeline
from headwise.jobs.timeline.run import TimelineOptions, run_timeline
from headwise.jobs.timeline.sources import open_series
from headwise.models.loading import stored_loading
from headwise.results.staging import claimed
from headwise.tagging.taggers import taggers_or_none

_DEFAULT = TimelineSettings()


def timeline(
    folder: str | Path | Sequence[str | Path],
    corpus: Corpus,
    out: str | Path | None = None,
    *,
    limit: int | None = _DEFAULT.articles,
    split: str | None = None,
    base: str | Path | None = None,
    steps: Sequence[int] = (),
    revisions: Sequence[str] = (),
    exact_articles: int = _DEFAULT.exact_articles,
    exact_heads: int = _DEFAULT.exact_heads,
    taggers: str = "auto",
    pos_tagger: str | None = None,
    ner_tagger: str | None = None,
    summaries: str | Path | Sequence[str] | Mapping[str, str] | None = None,
    summaries_column: str | None = None,
    summaries_id_column: str | None = None,
    max_words: int | None = None,
    analysis: Mapping[str, Any] | None = None,
    reading: ReadOptions | Mapping[str, Any] | None = None,
    **loading: Any,
) -> Timeline:
    """Audit each checkpoint of a training on the same articles and forced summaries, as `headwise timeline` does.

    folder: one with `checkpoint-N` folders, or a hub name. A list of them are seeds of one model.
    limit: the first so many articles. None takes all.
    base: the model that was fine-tuned, as step 0. steps: only these. revisions: a hub model's, as NAME or NAME=STEP.
    exact_articles, exact_heads: at each checkpoint, ablate at most so many heads on so many articles.
    summaries: as for `audit`. By default the references, and without those the last checkpoint's own summaries.
    loading: tokenizer, prompt, system, chat_template, device and dtype, as for `load`.
    """
    sources = [folder] if isinstance(folder, str | Path) else list(folder)
    named = {
        key: str(loading[key]).removeprefix("torch.") for key in ("tokenizer", "device", "dtype") if loading.get(key)
    }
    asked = validated(Loading, loading | named, "The timeline")
    sizes = {"exact_articles": exact_articles, "exact_heads": exact_heads} | (
        {} if limit is None else {"articles": limit}
    )
    options = TimelineOptions(
        max_words=None
        if max_words is None
        else validated(CorpusSettings, {"max_words": max_words}, "The timeline").max_words,
        analysis=validated(Analysis, analysis or {}, "The timeline"),
        budget=validated(TimelineSettings, sizes, "The timeline"),
    )
    if options.analysis.norm_weighted:
        raise HeadwiseError("A timeline is of plain attention. For the norm-weighted view, audit a checkpoint.")
    runs = {
        name: open_series(source, asked, base=base, steps=steps, revisions=revisions)
        for name, source in zip(_names(sources), sources, strict=True)
    }
    last = next(iter(runs.values())).checkpoints[-1]
    target = Path(out or tempfile.mkdtemp(prefix="headwise-"))
    with claimed(target, Timeline.WHAT, inputs=(*sources, base, corpus, summaries)):
        records, origin = load_corpus(
            corpus, split, limit, for_prompt(reading, stored_loading(last.name, asked).prompt)
        )
        # After a skipped row, spare lines may be that row's, and would shift every later summary.
        limited = limit is not None and len(records) == limit and not origin["skipped"]
        columns = ReadOptions(summary_column=summaries_column, id_column=summaries_id_column)
        given = given_summaries(summaries, records, limited, columns)
        if len(records) == limit:
            say(f"Taking the first {limit:,} articles. --limit sets how many.")
        pair = taggers_or_none(taggers, pos_tagger, ner_tagger)
        if pair and pair.generated_text:
            say("Warning: a tagger was trained on the demo's generated text, and tags real text badly.")
        return run_timeline(runs, records, pair, target, options, corpus=origin, summaries=given)


def _names(sources: Sequence[str | Path]) -> list[str]:
    """The shortest ends of their paths that tell them apart."""
    paths = [Path(source).resolve() for source in sources]
    if not paths or len(set(paths)) < len(paths):
        raise HeadwiseError(
            "Name at least one folder, and each once: one that is named twice would count as two seeds."
        )
    depth = next(n for n in range(1, 1000) if len({path.parts[-n:] for path in paths}) == len(paths))
    return ["/".join(path.parts[-depth:]) for path in paths]

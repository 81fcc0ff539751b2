"""The Python functions: `headwise.load`, `audit`, `rank`, `prune`, `ablate` and `score_heads`."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from headwise.config import Analysis, Decoding, Intervention, Loading, validated
from headwise.console import say
from headwise.corpus.options import ReadOptions
from headwise.corpus.selection import Corpus, load_corpus
from headwise.corpus.summaries import given_summaries
from headwise.errors import HeadwiseError
from headwise.heads.head import Head
from headwise.jobs.ablate.intervention import AblateJob
from headwise.jobs.ablate.role_sets import controls_for
from headwise.jobs.audit.folder import AUDITS, Audit
from headwise.jobs.audit.run import AuditSettings, run_audit
from headwise.jobs.audit.score_heads import score_heads
from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.intervene.inputs import InterventionInputs
from headwise.jobs.intervene.job import InterventionJob
from headwise.jobs.intervene.run import InterventionOptions, InterventionPlan
from headwise.jobs.model_argument import ModelArgument, check_sizes
from headwise.jobs.prompt_columns import with_columns
from headwise.jobs.prune.intervention import PruneJob
from headwise.jobs.rank.intervention import MODES, RankJob
from headwise.metrics.class_scores import check_class_names
from headwise.models.summarizer import Summarizer
from headwise.results.staging import claimed
from headwise.tagging.classes.definitions import ClassSources, class_columns, class_files, load_classes
from headwise.tagging.taggers import taggers_or_none

__all__ = ["HeadwiseError", "ablate", "audit", "load", "prune", "rank", "score_heads"]


def load(
    model: str | Path | Any,
    *,
    tokenizer: str | Path | Any = None,
    prompt: str | None = None,
    system: str | None = None,
    chat_template: bool | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
) -> Summarizer:
    """A summarizer from a hub name, a checkpoint or adapter folder, or a transformers or PEFT model in memory.

    tokenizer: a hub name or a folder. For a model in memory, the tokenizer itself.
    prompt: what the model is told, with {article} and perhaps other columns; or "@FILE".
    system: a system message for the chat template. chat_template=False gives the prompt as it is.
    device: "cpu", "cuda", "cuda:N", "mps", or "auto" to spread the model over the GPUs.
    dtype: "float32", "bfloat16" or "float16".
    """
    options = {"tokenizer": tokenizer, "prompt": prompt, "system": system, "chat_template": chat_template}
    return ModelArgument(model, **options, device=device, dtype=dtype).load()


def audit(
    model: str | Path | Summarizer | Any,
    corpus: Corpus,
    out: str | Path | None = None,
    *,
    limit: int | None = None,
    split: str | None = None,
    beams: int | None = None,
    batch_size: int = 16,
    taggers: str = "auto",
    pos_tagger: str | None = None,
    ner_tagger: str | None = None,
    summaries: str | Path | Sequence[str] | Mapping[str, str] | None = None,
    max_words: int | None = None,
    decoding: Mapping[str, Any] | None = None,
    analysis: Mapping[str, Any] | None = None,
    norm_weighted: bool = False,
    reading: ReadOptions | Mapping[str, Any] | None = None,
    summaries_column: str | None = None,
    summaries_id_column: str | None = None,
    tokenizer: str | Path | Any = None,
    prompt: str | None = None,
    system: str | None = None,
    chat_template: bool | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    rank: bool = False,
    exact: int | None = None,
    minutes: float | None = None,
    classes: ClassSources = None,
    modes: Sequence[str] | None = None,
    show: str | int | Sequence[str | int] = (),
) -> Audit:
    """Audit a model's heads on a corpus, as `headwise audit` does.

    corpus: whatever the command reads, or articles, or rows with an `article` (a DataFrame, a data set, a list).
    out: the audit's folder. By default a new temporary one.
    summaries: a file, a list, a mapping from id, or "references", to audit without decoding.
    decoding, analysis: keys of those sections of params.yaml.
    norm_weighted: also audit attention weighted by the size of each value, into norm/.
    reading: the command's reading options, such as {"article_column": "body"}.
    summaries_column, summaries_id_column: the columns of a file of summaries. An id column of "none" pairs by order.
    tokenizer, prompt, system, chat_template, device, dtype: as for `load`.
    rank: also say which heads the model needs, in `ranking`. exact, minutes, modes: as for `headwise.rank`.
    classes: your own classes of words: a YAML file, the example "negations" or "numbers", a mapping such as
        {"hedge": {"words": ["may", "might"]}}, or a list of those.
    show: ids of articles for the report's viewer, beside those that it chooses.
    """
    from headwise.study.validation import check_scores

    search = validated(Decoding, {"beams": beams, **(decoding or {})}, "The audit")
    ids = [show] if isinstance(show, str | int) else list(show)
    asked = {key: value for key, value in {"norm_weighted": norm_weighted, "show": ids}.items() if value}
    thresholds = validated(Analysis, {"batch_size": batch_size, **asked, **(analysis or {})}, "The audit")
    check_sizes(limit, max_words)
    if summaries is not None and search != Decoding():
        raise HeadwiseError(
            "Summaries are given, so nothing is decoded. Leave out the beams and other decoding settings."
        )
    if not rank and (exact, minutes, modes) != (None, None, None):
        raise HeadwiseError("exact, minutes and modes are the budget of the ranking. Add --rank, or leave them out.")
    ablations = validated(Intervention, {"modes": list(MODES if modes is None else modes)}, "The audit").modes
    job, own = RankJob(exact, minutes) if rank else None, load_classes(classes)
    check_class_names(each.name for each in own)
    options = {"tokenizer": tokenizer, "prompt": prompt, "system": system, "chat_template": chat_template}
    source = ModelArgument(model, **options, device=device, dtype=dtype)
    reading = with_columns(source.reading(reading), class_columns(own))
    folder = Path(out or tempfile.mkdtemp(prefix="headwise-"))
    with claimed(folder, AUDITS, inputs=(model, corpus, summaries, *class_files(classes))):
        records, origin = load_corpus(corpus, split, limit, reading)
        # After a skipped row, spare lines may be that row's, and would shift every later summary.
        limited = limit is not None and not origin["skipped"]
        columns = ReadOptions(summary_column=summaries_column, id_column=summaries_id_column)
        given = given_summaries(summaries, records, limited, columns)

        pair = taggers_or_none(taggers, pos_tagger, ner_tagger)
        if pair and pair.generated_text:
            say("Warning: a tagger was trained on the demo's generated text, and tags real text badly.")
        summarizer = source.load()
        words = max_words or summarizer.max_words
        settings = AuditSettings(
            max_words=words,
            decoding=search,
            analysis=thresholds,
            rank=job,
            rank_modes=ablations,
            classes=own,
            show=thresholds.show,
        )
        return run_audit(
            summarizer, records, pair, folder, settings, check=check_scores, corpus=origin, summaries=given
        )


def rank(
    model: str | Path | Summarizer,
    corpus: Corpus,
    out: str | Path | None = None,
    *,
    limit: int | None = None,
    exact: int | None = None,
    minutes: float | None = None,
    modes: Sequence[str] = MODES,
    **options: Any,
) -> InterventionResults:
    """Say which heads a model needs, as `headwise rank` does. `tables["ranking"]` has a row for each head and mode.

    exact: ablate every head on so many articles; with `minutes`, on at most so many. 0 gives the estimate alone.
    minutes: the time to spend. With neither, 10.
    options: split, max_words, reading, decoding, audit, seed, min_delta_nll, reference_format, and those of `load`.
    """
    return _intervene(RankJob(exact, minutes), model, corpus, out, limit=limit, modes=modes, **options)


def prune(
    model: str | Path | Summarizer,
    corpus: Corpus,
    out: str | Path | None = None,
    *,
    keep: float,
    limit: int | None = 100,
    rounds: int = 6,
    points: int = 3,
    decoded_articles: int | None = None,
    **options: Any,
) -> InterventionResults:
    """Save a model with the share `keep` of its heads, as `headwise prune` does. A model in memory is left as it was.

    options: controls, batch_size, and those of `rank`.
    """
    return _intervene(PruneJob(keep, rounds, points, decoded_articles), model, corpus, out, limit=limit, **options)


def ablate(
    model: str | Path | Summarizer,
    corpus: Corpus,
    out: str | Path | None = None,
    *,
    heads: Sequence[str] = (),
    roles: Sequence[str] = (),
    limit: int | None = None,
    **options: Any,
) -> InterventionResults:
    """Measure the loss without heads, as `headwise ablate` does. With nothing named, every head is ablated alone.

    heads: ablate only these, each alone, and summarize without it too.
    roles: ablate the heads that have each role in `audit` together, and hold that against random sets of heads.
    options: modes, controls, layers, sets, decode, batch_size, and those of `rank`.
    """
    if isinstance(heads, str) or isinstance(roles, str):
        raise HeadwiseError('heads and roles are lists, as in roles=["copying"].')
    if roles := list(dict.fromkeys(roles)):
        audited = options.get("audit") is not None
        options["controls"] = controls_for(roles, options.get("modes"), options.get("controls"), audited=audited)
    named = heads or roles or options.get("layers") or options.get("sets")
    job = AblateJob(list(dict.fromkeys(map(Head.parse, heads))), every_head=not named, named_roles=roles)
    return _intervene(job, model, corpus, out, limit=limit, **options)


def _intervene(
    job: InterventionJob,
    model: Any,
    corpus: Corpus,
    out: str | Path | None,
    *,
    limit: int | None,
    split: str | None = None,
    max_words: int | None = None,
    reading: ReadOptions | Mapping[str, Any] | None = None,
    decoding: Mapping[str, Any] | None = None,
    audit: Audit | str | Path | None = None,
    **options: Any,
) -> InterventionResults:
    check_sizes(limit, max_words)
    given = ModelArgument(model, **{name: options.pop(name, None) for name in Loading.model_fields})
    conditions = InterventionOptions(
        decoding=validated(Decoding, decoding or {}, "decoding"),
        settings=validated(
            Intervention, options | ({"modes": list(options["modes"])} if "modes" in options else {}), "The call"
        ),
        audit=Audit(Path(audit)) if isinstance(audit, str | Path) else audit,
    )
    folder = Path(out or tempfile.mkdtemp(prefix="headwise-"))
    articles: dict[str, Any] = {"split": split, "limit": limit, "max_words": max_words, "reading": reading}
    with claimed(
        folder, InterventionResults.WHAT, inputs=(model, corpus, conditions.audit and conditions.audit.folder)
    ):
        loading = given.loading if isinstance(model, str | Path) else None
        inputs = InterventionInputs.open(given.source, corpus, folder, conditions, **articles, loading=loading)
        return inputs.run(InterventionPlan([job]))

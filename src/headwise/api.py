"""The Python functions. Each takes the settings of its command as keywords."""

import inspect
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from headwise.config import Loading, validated
from headwise.corpus.selection import Corpus
from headwise.effects.trace import trace_word
from headwise.errors import HeadwiseError
from headwise.jobs.ablate.settings import AblateSettings
from headwise.jobs.audit.report import Audit
from headwise.jobs.audit.settings import AuditSettings
from headwise.jobs.explain.report import Explanation
from headwise.jobs.explain.settings import ExplainSettings
from headwise.jobs.faithfulness.report import Faithfulness
from headwise.jobs.faithfulness.settings import FaithfulnessSettings
from headwise.jobs.intervene.report import InterventionResults
from headwise.jobs.prune.settings import PruneSettings
from headwise.jobs.rank.settings import RankSettings
from headwise.jobs.runner import run_job
from headwise.jobs.settings import JobSettings, ModelSettings
from headwise.jobs.timeline.report import Timeline
from headwise.jobs.timeline.settings import TimelineSettings
from headwise.models.cache_plan import CachePlan
from headwise.models.loading import load_model, wrap_model
from headwise.models.summarizer import Summarizer
from headwise.study.tracking.registry import checkpoint_of

F = TypeVar("F", bound=Callable[..., Any])


def run(settings: JobSettings) -> Any:
    """Run a job and give its result folder. The commands and the functions below all come through here."""
    if isinstance(settings, ModelSettings):
        settings = settings.model_copy(update={"model": checkpoint_of(settings.model)})
    if not isinstance(settings, AuditSettings):
        return run_job(settings)
    from headwise.study.validation import check_audit, failure_shown_beside  # Great Expectations is slow to import.

    with failure_shown_beside(settings.out):
        return run_job(settings, check_audit)


def _call(kind: type[JobSettings], out: str | Path | None, **given: Any) -> Any:
    """Check a function's keywords as its command's options are checked, and run the job.

    A keyword of None counts as left out. A model in memory is wrapped first. Without `out` the result goes into a new
    temporary folder.
    """
    given = {key: value for key, value in given.items() if value is not None or key not in kind.known_keys()}
    if "model" in given and not isinstance(given["model"], str | Path | Summarizer):
        given["model"] = load(given["model"], **{key: given.pop(key) for key in Loading.model_fields if key in given})
    settings = validated(kind, given | {"out": out or "."}, "The call")
    folder = Path(out) if out else Path(tempfile.mkdtemp(prefix="headwise-"), "result")
    return run(settings.model_copy(update={"out": folder}))


def _takes(kind: type[JobSettings]) -> Callable[[F], F]:
    """Add the keywords of a settings class to a function's docstring."""

    def with_keywords(function: F) -> F:
        fields = {name: field for each in (kind, *kind.groups().values()) for name, field in each.model_fields.items()}
        lines = (f"{name}: {field.description}" for name, field in fields.items() if field.description)
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])
        return function

    return with_keywords


def load(model: str | Path | Any, *, tokenizer: str | Path | Any = None, **loading: Any) -> Summarizer:
    """Give a summarizer for a hub name, a folder, a `models:/` address, or a transformers or PEFT model in memory.

    tokenizer: a hub name or a folder. For a model in memory, the tokenizer itself.
    loading: prompt, system, chat_template, device and dtype, as the commands take them.
    """
    named = isinstance(tokenizer, str | Path)
    settings = validated(Loading, loading | {"tokenizer": tokenizer if named else None}, "The model")
    if isinstance(model, Summarizer):
        if given := [key for key, value in (loading | {"tokenizer": tokenizer}).items() if value is not None]:
            raise HeadwiseError(f"This model is already loaded. Give {given[0]} when you first load it.")
        return model
    if not isinstance(model, str | Path):
        return wrap_model(model, None if named else tokenizer, settings)
    if tokenizer is not None and not named:
        raise HeadwiseError("With a model's name, give the tokenizer's name too. Or give both in memory.")
    return load_model(checkpoint_of(model), settings)


@_takes(TimelineSettings)
def timeline(
    folder: str | Path | Sequence[str | Path], corpus: Corpus, out: str | Path | None = None, **settings: Any
) -> Timeline:
    """Audit each checkpoint of a training on the same articles and forced summaries, as `headwise timeline` does.

    folder: one with `checkpoint-N` folders, or a hub name. A list of them are seeds of one model.
    """
    if not (seeds := [folder] if isinstance(folder, str | Path) else list(folder)):
        raise HeadwiseError("Name at least one folder of checkpoints.")
    return _call(TimelineSettings, out, model=seeds[0], corpus=corpus, **{"also": seeds[1:]} | settings)


@_takes(AuditSettings)
def audit(model: Any, corpus: Corpus, out: str | Path | None = None, **settings: Any) -> Audit:
    """Audit a model's heads on a corpus, as `headwise audit` does.

    The corpus may also be articles, or rows with an `article`: a DataFrame, a data set or a list.
    `classes` may also be a mapping such as {"hedge": {"words": ["may", "might"]}}.
    `metrics` may be {"lead": lambda rows: rows.weights[..., :30].sum(-1)}.
    """
    if (show := settings.get("show")) is not None:
        settings["show"] = [show] if isinstance(show, str | int) else list(show)
    return _call(AuditSettings, out, model=model, corpus=corpus, **settings)


@_takes(ExplainSettings)
def explain(model: Any, corpus: Corpus, out: str | Path | None = None, **settings: Any) -> Explanation:
    """Say where each word of one summary came from, and which heads wrote it, as `headwise explain` does."""
    return _call(ExplainSettings, out, model=model, corpus=corpus, **settings)


@_takes(FaithfulnessSettings)
def faithfulness(model: Any, corpus: Corpus, out: str | Path | None = None, **settings: Any) -> Faithfulness:
    """Rank summaries and their words by the risk that the article does not support them, as the command does."""
    return _call(FaithfulnessSettings, out, model=model, corpus=corpus, **settings)


@_takes(RankSettings)
def rank(model: Any, corpus: Corpus, out: str | Path | None = None, **settings: Any) -> InterventionResults:
    """Say which heads a model needs, as `headwise rank` does. `tables["ranking"]` has a row for each head and mode."""
    return _call(RankSettings, out, model=model, corpus=corpus, **settings)


@_takes(PruneSettings)
def prune(model: Any, corpus: Corpus, out: str | Path | None = None, **settings: Any) -> InterventionResults:
    """Keep the share `keep` of a model's heads or `cache`, as `headwise prune` does. One in memory stays as it was."""
    return _call(PruneSettings, out, model=model, corpus=corpus, **settings)


@_takes(AblateSettings)
def ablate(model: Any, corpus: Corpus, out: str | Path | None = None, **settings: Any) -> InterventionResults:
    """Measure the loss without heads, as `headwise ablate` does.

    `heads` implies `only` and `decode`. Without any, every head is ablated alone, and nothing is summarized again.
    """
    implied = dict.fromkeys(("only", "decode"), bool(settings.get("heads")))
    return _call(AblateSettings, out, model=model, corpus=corpus, **implied | settings)


def pruned_cache(model: Any, plan: str | Path) -> AbstractContextManager[None]:
    """Give a block in which a decoder-only model's cache follows a plan from `prune --cache`.

    model: a transformers model, whose `generate` then takes any prompt, or a summarizer. It is left as it was.
    plan: the file cache.json. One that was made for other weights is refused.
    """
    from headwise.models.hub.language_model import pruned  # Most commands need no language model.

    return pruned(model, CachePlan.read(plan))


def trace(
    model: Any,
    article: str,
    other_article: str,
    summary: str,
    word: str | int,
    *,
    rival: str | None = None,
    exact: int = 10,
) -> pd.DataFrame:
    """Find the heads that carry a fact to one word of a summary, from two articles that differ in that fact.

    The word's score is its log-probability, and moves from `attrs["before"]` to `attrs["after"]` between the articles.
    The table has a row for each head, the largest `share` first. `estimate` and `exact` say how far the score moves
    when that head alone gets a `Patch` from the other article. `share` is the exact move, or else the estimate, over
    the whole change. Heads work in chains, and some against the rest, so shares need not sum to 1.

    word: a word of the summary, or its place among the summary's words.
    rival: a word that could stand in its place. The score is then the difference of their logits, at the first token
        in which they differ. That is a better guide where the model is nearly sure.
    exact: how many of the heads with the largest estimates are patched exactly. The estimates come from one gradient.
    """
    return trace_word(load(model), article, other_article, summary, word, rival, exact)

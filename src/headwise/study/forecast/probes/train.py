"""Time a model's steps. Then train it for one, which leaves a model of the right shape for the later probes."""

import gc
import math
from collections.abc import Iterator

import torch

import headwise.study.steps.train  # noqa: F401  (the stage waits for it)
from headwise.config import CopyWarmup, TrainedModel
from headwise.config.attention import ORACLE
from headwise.corpus.splits import load_split
from headwise.files import read_json
from headwise.models.word.summarizer import CopySummarizer
from headwise.study.examples import training_examples
from headwise.study.forecast.cost import Cost, Estimate, cost_of, peak_memory, size_of, timed, total
from headwise.study.forecast.probes.steps import time_steps
from headwise.study.forecast.probes.weights import weights_of_architecture, weights_of_checkpoint
from headwise.study.forecast.rehearsal import TAGGING, Rehearsal
from headwise.training.census import Examples, rows_of, take_census
from headwise.training.guides import supervise
from headwise.training.setup import Setup, set_up
from headwise.training.train import train_model

SECONDS = 10  # for the steps
ARTICLES, SUPERVISED = 4000, 16  # that are read, and that get targets
CHECKPOINTS = 3  # Trainer keeps two, and deletes a third only after it has written the next


def probe(rehearsal: Rehearsal) -> Iterator[tuple[str, Estimate]]:
    import mlflow.store.tracking.sqlalchemy_store  # noqa: F401  (for the live curves)

    start_up, settings = rehearsal.so_far(), rehearsal.study.params.models[rehearsal.run.model]
    if (least := peak_memory() + _least_memory(settings)) > rehearsal.memory:
        yield "train", rehearsal.too_large(least, "the model's weights, with what training adds to them,")
        return
    small = _with_few_targets(settings)
    train, validation = training_examples(rehearsal.study, small)
    if not settings.needs_tags:
        train = load_split(rehearsal.study.splits, "train", ARTICLES)
    estimate = _time_course(rehearsal, settings, small, train, validation)
    estimate.parts["start-up"] += start_up
    gc.collect()
    _train_one_step(rehearsal, small, train, validation)
    yield "train", estimate


def _least_memory(settings: TrainedModel) -> int:
    """A weight takes 4 bytes, and one that is trained as many for its gradient and for each of Adam's two averages."""
    architecture = settings.architecture
    weights = weights_of_architecture(architecture) if architecture else weights_of_checkpoint(str(settings.checkpoint))
    return weights * (4 if settings.lora or torch.cuda.is_available() else 16)


def _with_few_targets(settings: TrainedModel) -> TrainedModel:
    supervision = [
        each.model_copy(update={"articles": min(each.articles, SUPERVISED), "sentences": each.sentences and ORACLE})
        for each in settings.training.supervision
    ]
    return settings.model_copy(update={"training": settings.training.model_copy(update={"supervision": supervision})})


def _time_course(
    rehearsal: Rehearsal, settings: TrainedModel, small: TrainedModel, train: Examples, validation: Examples
) -> Estimate:
    training, max_words = settings.training, rehearsal.study.params.corpus.max_words
    articles, work = rehearsal.articles("train"), rehearsal.file(f"steps-{rehearsal.run_name}")
    setup, setting_up = timed(set_up, small, train, validation, seed=0, data_seed=0, max_words=max_words)
    few = _first_rows(train, 300)
    reading = cost_of(take_census, few, max_words, training.max_summary_words, "training") / len(few)
    parts = {"start-up": setting_up - reading * len(train), f"reading {articles:,} articles": reading * articles}
    if training.supervision:
        parts["finding the supervised heads' targets"] = _targets(rehearsal, setup, settings, small, train)

    # Whole articles come first: they take the most memory, which the peak of an earlier part would hide.
    course = [(count, source) for count, source in reversed(setup.course.parts) if count]
    costs = [
        time_steps(setup.trainee, source, training, work, SECONDS / len(course), rehearsal.memory)
        for _, source in course
    ]
    passes = total(each.batch * count for each, (count, _) in zip(costs, course, strict=True))
    parts[f"{training.total_steps:,} steps"] = passes + costs[0].update * training.total_steps
    validations = math.ceil(training.total_steps / training.validate_every)
    held_out = min(training.validation_articles, rehearsal.articles("validation"))
    parts[f"validating on {held_out:,} articles {validations:,} times"] = costs[0].validation * held_out * validations

    saving, stored = cost_of(setup.trainee.save, work / "saved"), size_of(work / "saved")
    copies = 1 + len(training.kept_steps)
    parts["saving"] = saving * (3 * validations + copies)  # a checkpoint holds Adam's two averages too
    estimate = Estimate(parts, max(each.memory for each in costs), stored * copies)
    estimate.temporary = 3 * stored * min(CHECKPOINTS, validations)
    if estimate.memory > rehearsal.memory:
        estimate.notes.append("Lower batch_tokens and raise accumulate by the same factor, to need less memory.")
    if training.compile:
        estimate.notes.append("Its steps were timed without `compile`, and the time to compile is not counted.")
    if _lacks_words(setup, settings) and articles > len(train):
        estimate.bound = "at least"
        estimate.notes.append(f"It was timed with the smaller vocabulary of the first {len(train):,} articles.")
    return estimate


def _lacks_words(setup: Setup, settings: TrainedModel) -> bool:
    """Whether more articles would give a larger vocabulary: they bring new words while many were seen only once."""
    summarizer, counts = setup.summarizer, setup.census.counts
    if not (settings.architecture and isinstance(summarizer, CopySummarizer)):
        return False
    seen_once = sum(count == 1 for count in counts.values())
    return len(summarizer.vocabulary) < 0.8 * settings.architecture.vocabulary and seen_once > len(counts) / 10


def _targets(rehearsal: Rehearsal, setup: Setup, settings: TrainedModel, small: TrainedModel, train: Examples) -> Cost:
    limits = rehearsal.study.params.corpus.max_words, settings.training.max_summary_words
    wanted = [min(each.articles, rehearsal.articles("train")) for each in settings.training.supervision]
    found = sum(min(each.articles, len(train)) for each in small.training.supervision)
    cost = cost_of(supervise, setup.summarizer, small.training.supervision, train, *limits) * (sum(wanted) / found)
    if settings.needs_tags and (tagging := rehearsal.file(TAGGING)).exists():
        cost += Cost(**read_json(tagging)) * (max(wanted) / len(rehearsal.study.params.seeds))  # they share the tags
    return cost


def _train_one_step(rehearsal: Rehearsal, settings: TrainedModel, train: Examples, validation: Examples) -> None:
    """On one short article. A word model gets its whole vocabulary."""
    one = {"steps": 1, "batch_tokens": 1, "accumulate": 1, "curriculum": [], "copy_warmup": CopyWarmup()}
    one |= {"compile": False, "keep_every": None}
    train_model(
        settings.model_copy(update={"training": settings.training.model_copy(update=one)}),
        train if settings.architecture else [_shortened(row) for row in _first_rows(train, 1)],
        [_shortened(row) for row in _first_rows(validation, 1)],
        rehearsal.study.model_folder(rehearsal.run_name),
        seed=rehearsal.run.seed or 0,
        max_words=rehearsal.study.params.corpus.max_words,
        work=rehearsal.file("step"),
    )


def _first_rows(examples: Examples, count: int) -> list[dict[str, object]]:
    return [dict(row) for row, _ in zip(rows_of(examples), range(count), strict=False)]


def _shortened(row: dict[str, object]) -> dict[str, object]:
    return row | {"article": " ".join(str(row["article"]).split()[:20])}

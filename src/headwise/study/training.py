"""The stage that trains one model from one seed. Its curves reach MLflow while it trains."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from headwise.config import TrainedModel
from headwise.config.models import AFTER_TRAINING
from headwise.console import say
from headwise.corpus.splits import describe_splits, load_records, load_split
from headwise.errors import HeadwiseError
from headwise.files import digest, digest_path
from headwise.process import is_first_process
from headwise.study.articles import study_taggers
from headwise.study.runs import Run, Study
from headwise.study.tracking.store import CURRENT, RUN, TRAINING, Store
from headwise.study.tracking.values import log_curves, log_values
from headwise.training.callbacks import TIME
from headwise.training.census import Examples
from headwise.training.supervision import TaggedExamples
from headwise.training.train import CURVES, train_model


def train(study: Study, name: str) -> None:
    run, params = study.run(name), study.params
    assert run.seed is not None
    key = training_key(study, run)
    work = study.out / "unfinished" / f"{name}-{key}"  # Trainer would resume any checkpoint that it finds there.
    with live_run(params.profile, name, key, params.machines.tracking_uri) as curves:
        train_seed(study, params.models[run.model], run.seed, study.model_folder(name), work, [curves], key=key)


def training_key(study: Study, run: Run) -> str:
    """Give a digest of the settings, seed, data and code of a run's training."""
    settings, data = study.params.models[run.model], describe_splits(study.splits)["data_hash"]
    code = [digest_path(study.fingerprint(part)) for part in ("train", f"models/{run.model}")]
    return digest(settings.model_dump(exclude=AFTER_TRAINING), run.seed, study.params.corpus.max_words, data, code)[:16]


def train_seed(
    study: Study,
    settings: TrainedModel,
    seed: int,
    out: Path,
    work: Path,
    callbacks: Sequence[TrainerCallback] = (),
    **provenance: str,
) -> None:
    """Train on the study's splits. A stopped training resumes from its checkpoints in `work`."""
    train_model(
        settings,
        training_examples(study, settings),
        load_split(study.splits, "validation", settings.training.validation_articles),
        out,
        seed=seed,
        max_words=study.params.corpus.max_words,
        work=work,
        callbacks=callbacks,
        provenance=provenance | {"data_hash": describe_splits(study.splits)["data_hash"]},
    )


def training_examples(study: Study, settings: TrainedModel) -> Examples:
    """Give the training split, with the tags of its first articles if the model learns from tags."""
    examples = load_split(study.splits, "train")
    if not settings.needs_tags:
        return examples
    count = max(each.articles for each in settings.training.supervision if each.tag is not None)
    texts = [record.text(study.params.corpus.max_words) for record in load_records(study.splits, "train", count)]
    # The tag cache makes this a look-up for every seed and model but the first.
    return TaggedExamples(examples, study_taggers(study).tag(texts, "training articles"))


@contextmanager
def live_run(profile: str, name: str, training_key: str, server: str | None = None) -> Iterator[TrainerCallback]:
    """Begin an MLflow run in place of any stopped one of this name. The track stage completes it."""
    if not is_first_process():
        yield TrainerCallback()
        return
    store = Store(profile, server)
    with store.errors():
        stopped = store.unfinished(store.find(RUN, name))
        for run in stopped:
            store.discard(run)
        starts = [run.info.start_time for run in stopped if run.data.tags.get(TRAINING) == training_key]
        tags = {RUN: name, TRAINING: training_key, CURRENT: "pending", **store.owner}
        run = store.client.create_run(store.experiment, min(starts, default=None), tags, name)
    curves, status = LiveCurves(store, run.info.run_id), "FAILED"
    try:
        yield curves
        status = "FINISHED"
    finally:
        curves.attempt(store.client.set_terminated, run.info.run_id, status)


class LiveCurves(TrainerCallback):
    """A store that fails does not stop the training: the curves are saved with the model, and logged from there."""

    def __init__(self, store: Store, run_id: str, prefix: str = "") -> None:
        self.store, self.run_id, self.prefix, self.failed = store, run_id, prefix, False

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """A resumed training's curves start with the points that its checkpoint holds."""
        points = [(*each, logs["step"]) for logs in state.log_history for each in self._values(logs).items()]
        times = {logs["step"]: logs[TIME] for logs in state.log_history if TIME in logs}
        self.attempt(log_curves, self.store.client, self.run_id, points, times)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        self.attempt(log_values, self.store.client, self.run_id, self._values(logs), state.global_step)

    def _values(self, logs: dict[str, float]) -> dict[str, float]:
        return {self.prefix + name: logs[key] for key, name in CURVES.items() if key in logs}

    def attempt(self, call: Callable[..., None], *arguments: Any) -> None:
        if self.failed:
            return
        try:
            with self.store.errors():
                call(*arguments)
        except HeadwiseError as error:
            self.failed = True
            say(f"{error}\nTraining goes on without live curves.")

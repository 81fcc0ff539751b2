"""One seed of one trial: train as the pipeline does, and audit on the validation split."""

import runpy
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import optuna
from filelock import FileLock
from transformers import TrainerCallback

from headwise.config import Params
from headwise.config.models import AFTER_TRAINING
from headwise.corpus.splits import describe_splits, load_records, split_facts
from headwise.files import digest, read_json
from headwise.jobs.audit.headline import headline_metrics
from headwise.jobs.audit.run import AuditSettings, run_audit
from headwise.models.loading import TRAINING_FILE
from headwise.study.examples import training_examples
from headwise.study.models import study_model
from headwise.study.runs import Run, Study
from headwise.study.sweep.plan import SweepPlan
from headwise.study.tags import read_tags, study_taggers
from headwise.study.validation import check_scores
from headwise.training.train import train_model
from headwise.training.trainer import UnfitSettings, judging_settings


class Bench:
    """A trial's study. It has the pipeline's splits, and its taggers and tags unless the trial's settings differ."""

    def __init__(self, plan: SweepPlan, params: Params, origin: str) -> None:
        """`origin` is a digest of the corpus, the named files and the code."""
        self.plan, self.study, self.origin = plan, Study(params), origin
        shared = plan.study.params
        if params.tagging != shared.tagging:
            self.study.taggers = self._cached("taggers", params.tagging.model_dump())
            self._run_stage("train_taggers", self.study.taggers)
        if _tag_inputs(params) != _tag_inputs(shared):
            self.study.tags = self._cached("tags", _tag_inputs(params))
            self._run_stage("tag", self.study.tags)

    def run(self, seed: int | None) -> Run:
        return next(run for run in self.study.runs if (run.model, run.seed) == (self.plan.model, seed))

    def train(self, seed: int, callbacks: Sequence[TrainerCallback]) -> Path:
        """The model's folder. Trials that differ only in decoding or analysis share it."""
        params = self.study.params
        settings, max_words = params.models[self.plan.model].keeping_nothing(), params.corpus.max_words
        tagging = params.tagging.model_dump() if settings.needs_tags else None
        inputs = [settings.model_dump(exclude=AFTER_TRAINING), max_words, tagging, seed]
        out = self._cached("models", inputs) / self.run(seed).name
        work = out.with_name("unfinished")
        with FileLock(out.with_name("lock")):
            if not out.exists():
                try:
                    train_model(
                        settings,
                        *training_examples(self.study, settings),
                        out,
                        seed=seed,
                        max_words=max_words,
                        work=work,
                        callbacks=callbacks,
                        provenance={"data_hash": describe_splits(self.study.splits)["data_hash"]},
                    )
                except (optuna.TrialPruned, UnfitSettings):  # nothing will resume these
                    shutil.rmtree(work, ignore_errors=True)
                    raise
        return out

    def audit(self, run: Run, model: Path | None, out: Path) -> dict[str, float]:
        params, taggers = self.study.params, study_taggers(self.study)
        records = load_records(self.study.splits, "validation", params.corpus.validation_articles)
        tags = read_tags(self.study, "validation", taggers)
        summarizer = study_model(replace(run, checkpoint=model.as_posix()) if model else run)
        with judging_settings():
            summarizer.decoding_settings(run.decoding)
        analysis = params.analysis.model_copy(update={"match_articles": 0})  # trials are not matched head by head
        audit = run_audit(
            summarizer,
            records,
            taggers,
            out,
            AuditSettings(max_words=params.corpus.max_words, decoding=run.decoding, analysis=analysis),
            check=check_scores,
            corpus=split_facts(self.study.splits, "validation"),
            tags=[tags[record.id] for record in records],
        )
        return headline_metrics(audit)

    def _cached(self, kind: str, inputs: object) -> Path:
        return self.plan.folder / kind / digest(self.origin, inputs)[:16]

    def _run_stage(self, script: str, out: Path) -> None:
        with FileLock(out.with_suffix(".lock")):
            if not out.exists():
                runpy.run_path(f"pipeline/{script}.py")["main"](self.study)


def validation_loss(model: Path) -> float:
    return float(read_json(model / TRAINING_FILE)["validation_loss"])


def _tag_inputs(params: Params) -> list[object]:
    return [params.tagging.model_dump(), params.corpus.model_dump(exclude={"test_articles"})]

"""A sweep's worker. Any number may run the same file at once, and a stopped sweep resumes where it was."""

import time
import uuid
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import optuna
from filelock import FileLock
from optuna.trial import FrozenTrial, TrialState

from headwise.config.sweep import SWEEP_FORMAT, Sweep
from headwise.console import say
from headwise.corpus.splits import describe_splits
from headwise.errors import HeadwiseError, check_format
from headwise.files import digest, digest_path
from headwise.jobs.torchrun import under_torchrun
from headwise.study.digests.kept import RELEASED_ANALYSIS
from headwise.study.fingerprint import digest_without_classes, model_code, released_digest
from headwise.study.sweep.plan import SweepPlan
from headwise.study.sweep.results import Results, write_results
from headwise.study.sweep.runs import SweepRuns
from headwise.study.sweep.storage import Storage, storage_errors
from headwise.study.sweep.trial import REASON, Outcome, run_trial
from headwise.study.workspace import reproduce

ATTEMPTS = 3  # settings that kill their worker, by the memory that they need, must not kill every worker in turn
SECONDS_BETWEEN_LOOKS = 2
CODE = "code or named files"


def run_sweep(sweep: Sweep) -> Results:
    if under_torchrun():
        raise HeadwiseError("A trial runs in one process. Start `headwise sweep` several times, without torchrun.")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    plan = SweepPlan(sweep)
    server = plan.study.params.machines.sweep_storage
    with storage_errors(plan.folder, server):
        storage = Storage(plan.folder, server)
        with FileLock(plan.folder.with_name(".repro.lock")):  # DVC refuses to run twice at once
            reproduce("tag")
            identity = _identity(plan)
        return _Worker(plan, storage, identity).work()


def _identity(plan: SweepPlan) -> dict[str, str]:
    """What trials must have in common to be compared. The searched settings' values in params.yaml are no part."""
    params = plan.example
    model = params.models[plan.model].keeping_nothing() if plan.trains else params.pretrained[plan.model]
    # A setting that a later release added counts only once it is changed, so that an earlier sweep goes on.
    analysis = params.analysis.model_dump(include=RELEASED_ANALYSIS) | params.analysis.model_dump(exclude_defaults=True)
    return {
        "sweep file": digest(
            plan.sweep.model_dump(include={"fixed", "space"}), list(plan.sweep.objectives.items()), plan.model
        ),
        "settings": digest(
            [model.model_dump(), params.tagging.model_dump(), analysis],
            params.corpus.model_dump(exclude={"test_articles"}),
            params.seeds if plan.trains else None,
        ),
        "corpus": describe_splits(plan.study.splits)["data_hash"],
        CODE: _code(plan),
    }


def _code(plan: SweepPlan, released: tuple[str, ...] = ()) -> str:
    """The `released` stages count as they were in release 0.3.0."""
    stages = [
        released_digest(plan.study, Path(f"pipeline/{stage}.py"))
        if stage in released
        else digest_without_classes(plan.study, stage)
        for stage in ("train_taggers", "tag", "train", "audit")
    ]
    further = model_code(plan.example.models[plan.model]).values() if plan.trains else ()
    named = [digest_path(Path(name)) for name in plan.named_files() if Path(name).exists()]
    return digest([*stages, *further], named)


class _Worker:
    def __init__(self, plan: SweepPlan, storage: Storage, identity: dict[str, str]) -> None:
        self.plan, self.storage = plan, storage
        self.name = f"{plan.study.params.profile}/{plan.sweep.name}"
        self.turn = partial(storage.lock, self.name)  # held to start or end a trial
        with self.turn():
            directions = list(plan.sweep.objectives.values())
            self.study = optuna.create_study(
                storage=storage.trials, study_name=self.name, directions=directions, load_if_exists=True
            )
            if "headwise" not in self.study.user_attrs:
                self.study.set_user_attr("headwise", {"format": SWEEP_FORMAT, "id": uuid.uuid4().hex, **identity})
            stored = self.study.user_attrs["headwise"]
            check_format(stored.get("format"), SWEEP_FORMAT, f"The stored sweep {self.name}")
            if stored.get(CODE) == _code(plan, released=("tag", "audit")):
                say("This sweep began under Headwise 0.3.0. Its finished trials keep that release's scores.")
                identity = identity | {CODE: stored[CODE]}
            if changed := [part for part, value in identity.items() if stored.get(part) != value]:
                raise HeadwiseError(
                    f"The sweep {plan.sweep.name} has changed since it began, in its {changed[0]}, so its trials "
                    "could not be compared with new ones. Undo the change, or begin another sweep with --name."
                )
            self.origin = digest(identity)
            self.runs = SweepRuns(plan, stored["id"])

    def work(self) -> Results:
        with self.runs.killed_on_error(self.runs.parent):
            while True:
                with ExitStack() as claim:
                    with self.turn():
                        trial = self._claim(claim)
                        if trial is None and not self.study.get_trials(states=[TrialState.RUNNING]):
                            return self._finish()
                        run_id = trial and self.runs.start(trial)
                    if trial and run_id:
                        self._run(trial, run_id)
                        continue
                say("Waiting for the other workers' trials, to take over any that loses its worker.", once=True)
                time.sleep(SECONDS_BETWEEN_LOOKS)

    def _claim(self, claim: ExitStack) -> FrozenTrial | None:
        """A trial that has lost its worker, or else a new one. Its lock stays with `claim`."""
        trials = self.study.get_trials()
        for trial in trials:
            if trial.state == TrialState.RUNNING and self._hold(trial.number, claim):
                if trial.user_attrs.get("attempts", 0) < ATTEMPTS:
                    say(f"Trial {trial.number} was stopped, and goes on here.")
                    return trial
                reason = f"it stopped its worker {ATTEMPTS} times"
                self._tell(trial, Outcome(TrialState.FAIL, attributes={REASON: reason}))
        if (point := self.plan.propose(trials)) is None:
            return None
        distributions = self.plan.space.distributions
        claim.enter_context(self.storage.lock(f"{self.name}/{len(trials)}"))
        self.study.add_trial(optuna.create_trial(state=TrialState.RUNNING, params=point, distributions=distributions))
        return self.study.get_trials()[-1]

    def _hold(self, number: int, claim: ExitStack) -> bool:
        with ExitStack() as attempt:
            if held := attempt.enter_context(self.storage.lock(f"{self.name}/{number}", wait=False)):
                claim.push(attempt.pop_all())
        return held

    def _run(self, frozen: FrozenTrial, run_id: str) -> None:
        say(f"Trial {frozen.number}: {', '.join(f'{key} = {value}' for key, value in frozen.params.items())}")
        trial, attempts = self._open(frozen), frozen.user_attrs.get("attempts", 0)
        try:
            with self.runs.killed_on_error(run_id):
                trial.set_user_attr("attempts", attempts + 1)
                try:
                    outcome = run_trial(self.plan, trial, self.origin, partial(self.runs.curves, run_id))
                except KeyboardInterrupt:  # no fault of the trial's
                    trial.set_user_attr("attempts", attempts)
                    raise
            with self.turn():
                self._tell(frozen, outcome)
        except optuna.exceptions.UpdateFinishedTrialError:
            say(f"This worker lost its connection, and another has finished trial {frozen.number}.")

    def _open(self, frozen: FrozenTrial) -> optuna.Trial:
        trials = self.storage.trials
        study_id = trials.get_study_id_from_name(self.name)
        return optuna.Trial(self.study, trials.get_trial_id_from_study_id_trial_number(study_id, frozen.number))

    def _tell(self, frozen: FrozenTrial, outcome: Outcome) -> None:
        trial = self._open(frozen)
        for key, value in outcome.attributes.items():
            trial.set_user_attr(key, value)
        self.study.tell(trial, outcome.values, outcome.state)
        values = zip(self.plan.sweep.objectives, outcome.values or [], strict=False)
        detail = outcome.attributes.get(REASON) or ", ".join(f"{name} {value:.4g}" for name, value in values)
        verb = {TrialState.COMPLETE: "is complete", TrialState.PRUNED: "is pruned"}.get(outcome.state, "failed")
        say(f"Trial {frozen.number} {verb}: {detail}")
        self.runs.mirror(self.study.get_trials())

    def _finish(self) -> Results:
        results = write_results(self.plan, self.study)
        self.runs.mirror(results.trials)
        self.runs.finish(results.folder, results.metrics, succeeded=bool(results.metrics))
        return results

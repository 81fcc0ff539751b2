"""A sweep's worker. Any number may run the same file at once, and a stopped sweep resumes where it was.

The trials are kept in SQLite or PostgreSQL. A worker holds its trial's lock, which dies with the worker, so a running
trial whose lock is free can be taken over at once. Optuna's own heartbeat tells only after a grace period, and never
if the worker died before its first beat.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
from filelock import FileLock, Timeout
from optuna.trial import FrozenTrial, TrialState

from headwise.console import say
from headwise.corpus.splits import describe_splits
from headwise.errors import HeadwiseError, check_format
from headwise.files import digest, digest_path
from headwise.models.checkpoint_files import pinned
from headwise.process import under_torchrun
from headwise.study.revisions import use_revisions
from headwise.study.sweep.plan import SweepPlan
from headwise.study.sweep.results import Results, write_results
from headwise.study.sweep.runs import SweepRuns
from headwise.study.sweep.settings import Sweep
from headwise.study.sweep.trial import REASON, Outcome, comparable_metrics, run_trial
from headwise.study.training import LiveCurves
from headwise.study.versions import training_version
from headwise.study.workspace import reproduce

ATTEMPTS = 3  # Settings that need so much memory that they kill their worker must not kill every worker in turn.
SECONDS_BETWEEN_LOOKS = 2
STORED_FORMAT = 2
# With this, the server frees the locks of a host that has vanished within two minutes, not two hours.
_KEEPALIVE = "SET tcp_keepalives_idle = 60; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 6"
CODE, FILES, REVISIONS = "training code", "named files", "hub revisions"
# These settings under `analysis` always count toward a sweep's identity.
_FIRST_ANALYSIS = set(
    """batch_size partners resamples min_articles false_discovery_rate positional_ratio pos_kl_excess nep_ratio
    sink_mass norm_weighted match_articles""".split()
)


def run_sweep(sweep: Sweep) -> Results:
    if under_torchrun():
        raise HeadwiseError("A trial runs in one process. Start `headwise sweep` several times, without torchrun.")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    plan = SweepPlan(sweep)
    server = plan.study.params.machines.sweep_storage
    with storage_errors(plan.folder, server):
        storage = Storage(plan.folder, server)
        with FileLock(plan.folder.with_name(".repro.lock")):  # DVC refuses to run twice at once.
            reproduce("tag")
            use_revisions()  # That run may have pinned some.
            identity = _identity(plan)
        return _Worker(plan, storage, identity).work()


def _identity(plan: SweepPlan) -> dict[str, str]:
    """Digest what trials must share to be compared. What params.yaml has for a searched setting does not count."""
    params = plan.example
    model = params.models[plan.model].keeping_nothing() if plan.trains else params.pretrained[plan.model]
    # Any other setting counts only once it is changed, so that a new one does not end the stored sweeps.
    analysis = params.analysis.model_dump(include=_FIRST_ANALYSIS) | params.analysis.model_dump(exclude_defaults=True)
    unstated = {"test_articles"} | ({"draw"} if params.corpus.draw == "first" else set())
    return {
        "sweep file": digest(
            plan.sweep.model_dump(include={"fixed", "space"}), list(plan.sweep.objectives.items()), plan.model
        ),
        "settings": digest(
            [model.model_dump(), params.tagging.model_dump(), analysis],
            params.corpus.model_dump(exclude=unstated),
            params.seeds if plan.trains else None,
        ),
        "corpus": describe_splits(plan.study.splits)["data_hash"],
        CODE: digest(training_version(params.models[plan.model]) if plan.trains else {}),
        FILES: digest([digest_path(Path(name)) for name in plan.named_files() if Path(name).exists()]),
        REVISIONS: digest([pinned[name] for name in plan.named_files() if name in pinned]),
    }


def _upgraded(stored: dict[str, Any], identity: dict[str, str]) -> dict[str, Any]:
    """Format 1 has one digest of Headwise's source and the named files together, which cannot be made again."""
    stored = {REVISIONS: identity[REVISIONS]} | stored  # A sweep from before they were pinned takes today's.
    if stored["format"] > 1:
        return stored
    origin = digest({part: value for part, value in stored.items() if part not in ("format", "id")})
    return stored | {"format": STORED_FORMAT, "origin": origin, CODE: digest({}), FILES: identity[FILES]}


class Storage:
    def __init__(self, folder: Path, server: str | None) -> None:
        self.folder, self.server = folder, server
        folder.mkdir(parents=True, exist_ok=True)
        if server:
            url, options = f"postgresql+psycopg://{server.partition('://')[2]}", {"connect_timeout": 15}
            try:
                self._sessions = sqlalchemy.create_engine(
                    url, connect_args=options, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT"
                )
            except ImportError:
                raise HeadwiseError("machines.sweep_storage needs a driver: pip install 'psycopg[binary]'.") from None
        else:
            url, options = f"sqlite:///{(folder / 'optuna.db').as_posix()}", {"timeout": 60}
        with self.lock("tables"):  # Processes that create the tables together crash.
            self.trials = optuna.storages.RDBStorage(url, {"connect_args": options, "pool_pre_ping": True})

    @contextmanager
    def lock(self, name: str, wait: bool = True) -> Iterator[bool]:
        """Yield whether the lock is now held. Without `wait`, it may be another's."""
        key = digest("headwise", name)[:15]
        if self.server:
            session = self._sessions.connect()
            try:
                session.exec_driver_sql(_KEEPALIVE)
                call = sqlalchemy.func.pg_advisory_lock if wait else sqlalchemy.func.pg_try_advisory_lock
                yield bool(session.scalar(sqlalchemy.select(call(int(key, 16))))) or wait
            finally:
                session.invalidate()  # The lock goes with the connection, which may have broken already.
            return
        with ExitStack() as stack:
            try:
                held = bool(stack.enter_context(FileLock(self.folder / "locks" / key, timeout=-1 if wait else 0)))
            except Timeout:
                held = False
            yield held


@contextmanager
def storage_errors(folder: Path, server: str | None) -> Iterator[None]:
    try:
        yield
    except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        cause = getattr(error, "orig", None) or getattr(error.__cause__, "orig", None) or error
        reason = str(cause).strip().split("\n")[0]
        raise HeadwiseError(
            f"The sweep's storage, {server or folder / 'optuna.db'}, cannot be used: {reason}. "
            "Once it can, the same command resumes the sweep."
        ) from None


class _Worker:
    def __init__(self, plan: SweepPlan, storage: Storage, identity: dict[str, str]) -> None:
        self.plan, self.storage = plan, storage
        self.name = f"{plan.study.params.profile}/{plan.sweep.name}"
        self.turn = partial(storage.lock, self.name)  # A worker holds this to start or end a trial.
        with self.turn():
            directions = list(plan.sweep.objectives.values())
            self.study = optuna.create_study(
                storage=storage.trials, study_name=self.name, directions=directions, load_if_exists=True
            )
            if "headwise" not in self.study.user_attrs:
                first = {"format": STORED_FORMAT, "id": uuid.uuid4().hex, "origin": digest(identity)}
                self.study.set_user_attr("headwise", first | identity)
            stored = self.study.user_attrs["headwise"]
            check_format(stored.get("format"), STORED_FORMAT, f"The stored sweep {self.name}")
            stored = _upgraded(stored, identity)
            if changed := [part for part, value in identity.items() if stored.get(part) != value]:
                raise HeadwiseError(
                    f"The sweep {plan.sweep.name} has changed since it began, in its {changed[0]}, so its trials "
                    "could not be compared with new ones. Undo the change, or begin another sweep with --name."
                )
            self._check_objectives()
            self.study.set_user_attr("headwise", stored)
            self.origin = stored["origin"]
            self.runs = SweepRuns(plan, stored["id"])

    def _check_objectives(self) -> None:
        for trial in self.study.get_trials(states=[TrialState.COMPLETE]):
            if lacking := self.plan.sweep.objectives.keys() - comparable_metrics(self.plan, trial).keys():
                raise HeadwiseError(
                    f"An earlier release finished trial {trial.number} of the sweep {self.plan.sweep.name}, and "
                    f"defined {min(lacking)} otherwise or did not test it. It cannot be compared with new trials: "
                    "begin another sweep with --name."
                )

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
        """Take a trial that has lost its worker, or else begin a new one. Its lock stays with `claim`."""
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
                    outcome = run_trial(self.plan, trial, self.origin, partial(LiveCurves, self.runs.store, run_id))
                except KeyboardInterrupt:  # This is no fault of the trial's.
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
        self.runs.finish(results.folder, results.metrics)
        return results

"""Mirror each run's outputs in MLflow, once. A run restored from DVC's cache appears like any other."""

from dataclasses import dataclass
from typing import Any

from headwise.console import say
from headwise.files import digest, digest_path, read_json
from headwise.released import former_names
from headwise.study.runs import Study
from headwise.study.tracking import calls, store
from headwise.study.tracking.results import (
    Result,
    describe,
    figures_key,
    source_tags,
    study_results,
)
from headwise.study.tracking.store import CURRENT, RESULT, RUN, TRAINING

INTERVENTIONS, FILES = "headwise.interventions", "headwise.files"


def track(study: Study) -> None:
    """A run whose results have changed gets a new MLflow run. The old one stays, with `headwise.current` false."""
    profile, server, results = study.params.profile, study.params.machines.tracking_uri, study_results(study)
    if not server and _is_current(profile, results):
        say("MLflow is up to date.")
        return
    mirror = _Mirror(study, server, *store.open_experiment(profile, server))
    with store.store_errors(server):
        mirror.mark_current([mirror.update(result) for result in results])
        mirror.end_stopped_runs()
    where = f"It is at {server}." if server else "Open it with `headwise ui`."
    say(f"MLflow now has {', '.join(result.name for result in results)}. {where}")


def _is_current(profile: str, results: list[Result]) -> bool:
    stored = store.current_results(profile)
    return (
        stored.keys() == {result.key for result in results}
        and all(result.is_copied_to(store.artifact_folder(stored[result.key])) for result in results)
        and not store.has_running_runs(profile)
    )


@dataclass(frozen=True)
class _Mirror:
    study: Study
    server: str | None
    client: Any
    experiment: str

    def update(self, result: Result) -> str:
        """The id of the result's run, made or completed as needed."""
        known = calls.find_runs(self.client, self.experiment, RUN, result.name)
        unfinished = [run for run in known if RESULT not in run.data.tags and store.is_own(run, self.server)]
        run = self._matching(result, known)
        if run is None:
            run = self._log(result, unfinished)
            self._log_files(result, run)
            self.client.set_terminated(run.info.run_id, "FINISHED")
            self.client.set_tag(run.info.run_id, CURRENT, "false")
            self.client.set_tag(run.info.run_id, RESULT, result.key)  # last, so that a run with this tag is whole
        else:
            self._log_files(result, run)
        for other in unfinished:
            if other.info.run_id != run.info.run_id:
                calls.discard(self.client, other)
        return str(run.info.run_id)

    def mark_current(self, run_ids: list[str]) -> None:
        if store.in_temporary_copy():  # the study's own folder still holds what it held
            return
        before = {run.info.run_id for run in calls.find_runs(self.client, self.experiment, CURRENT, "true")}
        for value, changed in (("false", before - set(run_ids)), ("true", set(run_ids) - before)):
            for run_id in changed:
                self.client.set_tag(run_id, CURRENT, value)

    def end_stopped_runs(self) -> None:
        """Those of seeds and models that were removed after their training was killed."""
        for run in self.client.search_runs([self.experiment], "attributes.status = 'RUNNING'"):
            if RUN in run.data.tags and store.is_own(run, self.server):
                self.client.set_terminated(run.info.run_id, "KILLED")

    def _matching(self, result: Result, known: list[Any]) -> Any:
        """A run that was logged without interventions gains them. One that has others is another result."""
        same = [run for run in known if run.data.tags.get(RESULT) == result.key]
        same.sort(key=lambda run: run.data.tags.get(CURRENT) != "true")
        if result.interventions:
            wanted = (figures_key(result.interventions), None)
            same = [run for key in wanted for run in same if run.data.tags.get(INTERVENTIONS) == key]
        return next(iter(same), None)

    def _log(self, result: Result, unfinished: list[Any]) -> Any:
        """Into the run that has the training's live curves, if there is one."""
        found = describe(self.study, result)
        live = (run for run in unfinished if run.data.tags.get(TRAINING, "") == found.training_key)
        run = next((run for run in live if not run.data.params), None) or self.client.create_run(
            self.experiment, run_name=result.name, tags={RUN: result.name, **store.owner_tag(self.server)}
        )
        calls.log_params(self.client, run.info.run_id, found.params, source_tags() | found.tags)
        calls.complete_curves(self.client, run.info.run_id, found.curves)
        calls.log_values(self.client, run.info.run_id, found.metrics)
        return run

    def _log_files(self, result: Result, run: Any) -> None:
        """The files come last, so that a run which has them also has the interventions' metrics."""
        run_id, files = run.info.run_id, result.files
        key = digest({name: digest_path(file) for name, file in files.items()})
        # A server's artifacts are out of sight, so there a tag vouches for them.
        copied = run.data.tags.get(FILES) == key if self.server else result.is_copied_to(store.artifact_folder(run_id))
        if copied:
            return
        if result.interventions:
            self.client.set_tag(run_id, INTERVENTIONS, figures_key(result.interventions))
            metrics = read_json(result.interventions / "metrics.json")
            new = {name: value for name, value in metrics.items() if name not in run.data.metrics}
            calls.log_values(self.client, run_id, new)
        for name, file in files.items():
            self.client.log_artifact(run_id, str(file), name.rpartition("/")[0] or None)
        self.client.set_tag(run_id, FILES, key)


__getattr__ = former_names(__name__)

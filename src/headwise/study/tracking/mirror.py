"""Mirror each run's outputs in MLflow, once. A run restored from DVC's cache appears like any other."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from headwise.console import say
from headwise.files import digest, digest_path
from headwise.released import former_names
from headwise.study.runs import Study
from headwise.study.tracking import calls, memo, store
from headwise.study.tracking.description import log_figures
from headwise.study.tracking.folders import folder_key
from headwise.study.tracking.results import Result, describe, describe_part, source_tags, study_results
from headwise.study.tracking.store import CURRENT, FOLDERS, FORMAT, RESULT, RUN, RUN_FORMAT, TRAINING
from headwise.study.tracking.upgrade import upgrade_runs
from headwise.study.tracking.view import runs_link, save_view

INTERVENTIONS, FILES = "headwise.interventions", "headwise.files"
MOST_FOLDERS = 380  # whose keys fit in a tag


def track(study: Study) -> None:
    """A run whose results have changed gets a new MLflow run. The old one stays, with `headwise.current` false."""
    profile, server, results = study.params.profile, study.params.machines.tracking_uri, study_results(study)
    asked = (ask(profile) for ask in (memo.remembered_results, memo.remember_results))
    if not server and any(_is_current(stored, results) for stored in asked):
        say("MLflow is up to date.")
        return
    mirror = Mirror(study, server, *store.open_experiment(profile, server))
    with store.store_errors(server), store.one_at_a_time(server):
        upgrade_runs(mirror.client, mirror.experiment)
        mirror.mark_current([mirror.update(result) for result in results])
        mirror.end_stopped_runs()
        save_view(mirror.client, mirror.experiment)
    if not server:
        memo.remember_results(profile)
    where = f"It is at {runs_link(server, mirror.experiment)}" if server else "Open it with `headwise ui`."
    say(f"MLflow now has {', '.join(result.name for result in results)}. {where}")


def _is_current(stored: dict[str, str], results: list[Result]) -> bool:
    return stored.keys() == {result.key for result in results} and all(
        result.is_copied_to(store.artifact_folder(stored[result.key])) for result in results
    )


@dataclass(frozen=True)
class Mirror:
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
        else:
            self._log_files(result, run)
        for other in unfinished:
            if other.info.run_id != run.info.run_id:
                calls.discard(self.client, other)
        return str(run.info.run_id)

    def mark_current(self, run_ids: list[str], among: Collection[str] | None = None) -> None:
        """`among` has the names of the runs that these replace, if not all the study's."""
        if store.in_temporary_copy():  # the study's own folder still holds what it held
            return
        current = calls.find_runs(self.client, self.experiment, CURRENT, "true")
        names = {run.info.run_id: run.data.tags[RUN] for run in current if RUN in run.data.tags}
        before = {run_id for run_id, name in names.items() if among is None or name in among}
        for value, changed in (("false", before - set(run_ids)), ("true", set(run_ids) - before)):
            for run_id in changed:
                self.client.set_tag(run_id, CURRENT, value)

    def end_stopped_runs(self) -> None:
        """Those of seeds and models that were removed after their training was killed."""
        for run in calls.search_runs(self.client, [self.experiment], f"tags.`{RUN}` LIKE '%'"):
            if RESULT not in run.data.tags and store.is_own(run, self.server):
                self.client.set_tag(run.info.run_id, CURRENT, "false")
                if run.info.status == "RUNNING":
                    self.client.set_terminated(run.info.run_id, "KILLED")

    def _matching(self, result: Result, known: list[Any]) -> Any:
        """A run that was logged without one of its parts gains it. One that has it otherwise is another result."""
        same = [run for run in known if run.data.tags.get(RESULT) == result.key]
        same = [run for run in same if all(part.fits(run) for part in result.parts)]
        tags = {part.tag for part in result.parts}
        same.sort(key=lambda run: (len(tags - run.data.tags.keys()), run.data.tags.get(CURRENT) != "true"))
        return next(iter(same), None)

    def _log(self, result: Result, unfinished: list[Any]) -> Any:
        """Into the run that has the training's live curves, if there is one."""
        found = describe(self.study, result)
        live = (run for run in unfinished if run.data.tags.get(TRAINING, "") == found.training_key)
        run = next((run for run in live if not run.data.params), None) or self.client.create_run(
            self.experiment,
            calls.milliseconds(found.started or time.time() - (found.seconds or 0)),
            {RUN: result.name, **store.owner_tag(self.server)},
            result.name,
        )
        calls.log_params(self.client, run.info.run_id, found.params, source_tags() | found.tags | {FORMAT: RUN_FORMAT})
        log_figures(self.client, run, found)
        self._log_files(result, self.client.get_run(run.info.run_id))
        calls.finish(self.client, run, found.seconds)
        self.client.set_tag(run.info.run_id, CURRENT, "false")
        self.client.set_tag(run.info.run_id, RESULT, result.key)  # last, so that a run with this tag is whole
        return run

    def _log_files(self, result: Result, run: Any) -> None:
        """The files come last, so that a run which has them also has its parts' metrics."""
        run_id, files = run.info.run_id, result.files
        key = digest({name: digest_path(file) for name, file in files.items()}, result.texts)
        # A server's artifacts are out of sight, so there a tag vouches for them.
        copied = run.data.tags.get(FILES) == key if self.server else result.is_copied_to(store.artifact_folder(run_id))
        if copied and FOLDERS in run.data.tags:
            return
        for part in result.parts:
            found = describe_part(part)
            if part.tag not in run.data.tags:
                self.client.set_tag(run_id, part.tag, part.key)
            log_figures(self.client, self.client.get_run(run_id) if found.headline else run, found)
        held = dict.fromkeys([*map(folder_key, result.folders), *run.data.tags.get(FOLDERS, "").split()])
        self.client.set_tag(run_id, FOLDERS, " ".join(list(held)[:MOST_FOLDERS]))
        if result.run:
            from headwise.jobs.audit.folder import Audit
            from headwise.study.tracking.audits import log_tables

            log_tables(self.client, run_id, Audit(result.folder))
        calls.log_files(self.client, run_id, files)
        for name, text in result.texts.items():
            self.client.log_text(run_id, text, name)
        self.client.set_tag(run_id, FILES, key)


__getattr__ = former_names(__name__)

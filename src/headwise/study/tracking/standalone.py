"""A result folder as an MLflow run of its own, once."""

import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from headwise.console import say
from headwise.files import digest
from headwise.jobs.audit.folder import AUDITS, Audit
from headwise.study.tracking import calls, store
from headwise.study.tracking.audits import describe_audit, log_tables
from headwise.study.tracking.description import Description, log_figures
from headwise.study.tracking.folders import WEIGHTS, files_in, folder_key
from headwise.study.tracking.job_folders import describe_folder, stated_params
from headwise.study.tracking.kinds import open_folder
from headwise.study.tracking.results import audit_key
from headwise.study.tracking.store import CURRENT, FOLDERS, FORMAT, RESULT, RUN, RUN_FORMAT


@dataclass(frozen=True)
class Entry:
    """What one run gets of a folder: all of it, or one of the runs that it holds."""

    name: str
    key: str
    description: Description


class TrackedFolder:
    """Reading it checks it, and touches no store."""

    def __init__(self, path: Path) -> None:
        self.path, self.found, self.key = path, open_folder(path), folder_key(path)
        whole, here = path.resolve(), Path.cwd().resolve()
        name = (whole.relative_to(here) if whole.is_relative_to(here) else Path(*whole.parts[-2:])).as_posix()
        if isinstance(self.found, Audit):
            audit = describe_audit(self.found)
            described = {"": replace(audit, params=stated_params(self.found.run) | audit.params)}
        else:
            described = {run: describe_folder(self.found, run) for run in self.found.curves_by_run()}
            described = described or {"": describe_folder(self.found)}
        self.entries = [
            Entry(f"{name}/{run}" if run else name, digest(self.key, run), found) for run, found in described.items()
        ]

    def is_in_earlier_run(self, run: Any) -> bool:
        """Releases up to 0.3.0 did not note a run's folders, so its digest or its metrics must tell."""
        if isinstance(self.found, Audit):
            return bool(run.data.tags[RESULT] == audit_key(run.data.tags[RUN], self.path))
        metrics = self.entries[0].description.metrics
        return len(metrics) > 1 and metrics.items() <= run.data.metrics.items()


@dataclass(frozen=True)
class FolderLog:
    """New runs go into `experiment`, unless one of `searched` has the folder."""

    client: Any
    server: str | None
    experiment: str
    searched: list[str]

    def whole_runs(self, folder: TrackedFolder) -> list[Any]:
        """Those that have the folder already."""
        runs = [run for run in self._holding(folder) if RESULT in run.data.tags]
        return runs or [run for run in self._earlier_runs if folder.is_in_earlier_run(run)]

    def update(self, folder: TrackedFolder) -> list[str]:
        """The ids of the folder's runs, made or completed as needed."""
        whole = self.whole_runs(folder)
        if of_study := [run.info.run_id for run in whole if RUN in run.data.tags]:
            return of_study
        for run in self._holding(folder):
            if not {RUN, RESULT} & run.data.tags.keys() and store.is_own(run, self.server):
                calls.discard(self.client, run)
        for entry in folder.entries:
            if entry.key not in {run.data.tags[RESULT] for run in whole}:
                self._log(folder, entry)
        return [self._only_run(folder, entry) for entry in folder.entries]

    def _holding(self, folder: TrackedFolder) -> list[Any]:
        return calls.search_runs(self.client, self.searched, f"tags.`{FOLDERS}` LIKE '%{folder.key}%'")

    @cached_property
    def _earlier_runs(self) -> list[Any]:
        runs = calls.search_runs(self.client, self.searched, f"tags.`{RUN}` LIKE '%' AND tags.`{RESULT}` LIKE '%'")
        return [run for run in runs if FOLDERS not in run.data.tags]

    def _log(self, folder: TrackedFolder, entry: Entry) -> None:
        found, client = entry.description, self.client
        tags = {FOLDERS: folder.key, FORMAT: RUN_FORMAT, **store.owner_tag(self.server)}
        tags |= {"headwise.holds": folder.found.run.get("holds", AUDITS), "headwise.path": str(folder.path.resolve())}
        run = client.create_run(
            self.experiment, calls.milliseconds(time.time() - (found.seconds or 0)), tags, entry.name
        )
        calls.log_params(client, run.info.run_id, found.params, found.tags)
        log_figures(client, run, found)
        files = files_in(folder.path)
        if any(name.endswith(WEIGHTS) for name in files):
            say(f"The model's weights in {folder.path} are not copied to MLflow.", once=True)
        self._log_files(folder, run.info.run_id, files)
        calls.finish(client, run, found.seconds)
        client.set_tag(run.info.run_id, CURRENT, "true")
        client.set_tag(run.info.run_id, RESULT, entry.key)  # last, so that a run with this tag is whole

    def _log_files(self, folder: TrackedFolder, run_id: str, files: dict[str, Path]) -> None:
        if isinstance(folder.found, Audit):
            log_tables(self.client, run_id, folder.found)
        calls.log_files(self.client, run_id, {name: file for name, file in files.items() if not name.endswith(WEIGHTS)})

    def _only_run(self, folder: TrackedFolder, entry: Entry) -> str:
        """Two hosts share no lock, and may both have logged it. The one that looks last deletes the later run."""
        runs = [run for run in self._holding(folder) if run.data.tags.get(RESULT) == entry.key]
        first, *others = sorted(runs, key=lambda run: (run.info.start_time, run.info.run_id))
        for run in others:
            if run.info.experiment_id == first.info.experiment_id:
                calls.discard(self.client, run)
        if not self.server:  # artifacts that were lost come back
            copy, files = store.artifact_folder(first.info.run_id), files_in(folder.path)
            if lost := {name: file for name, file in files.items() if not (copy / name).exists()}:
                self._log_files(folder, first.info.run_id, lost)
        return str(first.info.run_id)

"""`headwise.track`: any result folders in MLflow, in a study or outside one."""

import os
from dataclasses import dataclass
from pathlib import Path

from headwise.config import validated
from headwise.config.machines import Machines
from headwise.errors import HeadwiseError
from headwise.study.runs import Study
from headwise.study.tracking import store
from headwise.study.tracking.folders import folder_key
from headwise.study.tracking.mirror import Mirror
from headwise.study.tracking.results import Result, is_audited, run_result, study_results
from headwise.study.tracking.standalone import FolderLog, TrackedFolder
from headwise.study.tracking.upgrade import upgrade_runs
from headwise.study.tracking.view import runs_link, save_view

LONGEST_EXPERIMENT = 500


@dataclass(frozen=True)
class TrackedRun:
    """The MLflow run that holds a folder. It is `new` unless it was there before the call."""

    folder: Path
    name: str
    run_id: str
    experiment: str
    new: bool
    link: str | None  # to the experiment's runs on a server


def track(
    *folders: str | os.PathLike[str], experiment: str | None = None, tracking_uri: str | None = None
) -> list[TrackedRun]:
    """Log result folders to MLflow, each once. A folder of several runs, such as a timeline, gives a run for each.

    The store is mlruns/ in the working directory, or the server at `tracking_uri`. In a study, the defaults are its
    server and its profile's experiment. Every folder is checked before any is logged.
    """
    study = Study() if store.is_study() else None
    server = validated(Machines, {"tracking_uri": tracking_uri}, "track").tracking_uri
    server = server or (study.params.machines.tracking_uri if study else None)
    if experiment is not None and not 0 < len(experiment.strip()) <= len(experiment) <= LONGEST_EXPERIMENT:
        raise HeadwiseError(f"An experiment's name needs 1 to {LONGEST_EXPERIMENT} characters.")
    if not folders:
        raise HeadwiseError("Name at least one result folder.")
    opened = [TrackedFolder(Path(folder)) for folder in folders]
    for folder in opened:
        if not server and store.FOLDER.resolve().is_relative_to(folder.path.resolve()):
            raise HeadwiseError(f"The store would be made inside {folder.path.resolve()}. Track it from outside.")
    name = experiment or (study.params.profile if study else store.DEFAULT_EXPERIMENT)
    results = _results_so_far(study) if study and name == study.params.profile else []

    client, target = store.open_experiment(name, server)
    with store.store_errors(server), store.one_at_a_time(server):
        # The store in mlruns/ is the user's own, so a folder that it has under another profile is there already.
        searched = [target] if server or experiment else [each.experiment_id for each in client.search_experiments()]
        log, tracked = FolderLog(client, server, target, searched), []
        upgrade_runs(client, target)
        for folder in opened:
            seen = {run.info.run_id for run in log.whole_runs(folder)}
            if study and (own := [each for each in results if folder.key in map(folder_key, each.folders)]):
                mirror = Mirror(study, server, client, target)
                mirror.mark_current(ids := [mirror.update(each) for each in own], [each.name for each in own])
            else:
                ids = log.update(folder)
            for run in (client.get_run(run_id).info for run_id in ids):
                where = client.get_experiment(run.experiment_id).name
                link = runs_link(server, run.experiment_id) if server else None
                tracked.append(TrackedRun(folder.path, run.run_name, run.run_id, where, run.run_id not in seen, link))
        save_view(client, target)
    return tracked


def _results_so_far(study: Study) -> list[Result]:
    """A folder among these gets the run that the study's own stage would give it."""
    audited = [run for run in study.runs if is_audited(study, run)]
    return study_results(study) if len(audited) == len(study.runs) else [run_result(study, run) for run in audited]

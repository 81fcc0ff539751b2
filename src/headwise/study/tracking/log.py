"""The one way from result folders to an MLflow run. A metric cannot be taken back, so new results get a new run."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headwise.console import say
from headwise.files import digest, digest_path
from headwise.results.stored import read_curves
from headwise.study.tracking import values
from headwise.study.tracking.folders import AUDITS, Part, audit_key, folder_key, look_up
from headwise.study.tracking.lineage import Lineage, log_lineage
from headwise.study.tracking.store import ARTIFACTS, CURRENT, FOLDERS, FORMAT, RESULT, RUN, RUN_FORMAT, TRAINING, Store

MOST_FOLDERS = 380  # The keys of so many fit in a tag.
_FILES = "headwise.files"  # This tag has a digest of the artifacts, and is set once they are all there.
_TABLES = "mlflow.loggedArtifacts"  # MLflow knows a run's tables by this tag.
_WHOLE_RUNS_OF_STUDIES = f"tags.`{RUN}` LIKE '%' AND tags.`{RESULT}` LIKE '%'"
# This says where run.json has each parameter.
_PARAMS = {
    "model": "model.name",
    "seed": "model.training.seed",
    "dtype": "model.dtype",
    "whole_prompt": "model.prompt",
    "corpus": "corpus.source",
    "data_hash": "corpus.data_hash",
    "articles": "articles",
    "article": "id",
    "taggers": "taggers",
    "view": "view",
    "method": "method",
}


@dataclass(frozen=True)
class Entry:
    """All that one run is to hold."""

    name: str
    key: str
    main: Part  # It gives the parameters.
    tags: dict[str, str]
    others: Sequence[Part] = ()
    params: dict[str, Any] = field(default_factory=dict)  # These replace those of the main folder.
    trained: bool = True  # Whether the model's training belongs to this run.
    curves: Path | None = None  # The curves.csv of that training.
    texts: dict[str, str] = field(default_factory=dict)  # Artifacts that are no copy of a file, by their names.
    lineage: Lineage | None = None

    @property
    def parts(self) -> list[Part]:
        return [self.main, *self.others]

    @property
    def files(self) -> dict[str, Path]:
        """The files to copy, by their paths among the artifacts."""
        return {name: file for part in self.parts for name, file in part.files.items()}

    @property
    def training(self) -> dict[str, Any]:
        return (self.trained and look_up(self.main.facts, "model.training")) or {}


def log_entry(store: Store, entry: Entry, known: Sequence[Any]) -> str:
    """Give the id of the entry's run. That is one of the `known` runs, completed if need be, or a new one."""
    # A run that was logged without one of the parts gains it. One that has it otherwise is another result.
    same = [run for run in known if run.data.tags.get(RESULT) == entry.key]
    same = [run for run in same if all(part.fits(run) for part in entry.others)]
    tags, unfinished = {part.tag for part in entry.others}, store.unfinished(known)
    if same:
        run = min(same, key=lambda run: (len(tags - run.data.tags.keys()), run.data.tags.get(CURRENT) != "true"))
        _log_parts(store, entry, run)
    else:
        run = _log_new(store, entry, unfinished)
    if entry.lineage:
        log_lineage(store, run.info.run_id, entry.lineage)
    for other in unfinished:
        if other.info.run_id != run.info.run_id:
            store.discard(other)
    return str(run.info.run_id)


def _log_new(store: Store, entry: Entry, unfinished: Sequence[Any]) -> Any:
    """Log into the run that has the training's live curves, if there is one."""
    client, facts, training = store.client, entry.main.facts, entry.training
    # A resumed training that has no start timed only its last sitting.
    trained_for = training.get("seconds") if "started" in training or not training.get("resumed") else None
    seconds = trained_for if entry.curves else None if entry.main.run else facts.get("seconds")
    started = (entry.curves and training.get("started")) or time.time() - (seconds or 0)
    live = [run for run in unfinished if run.data.tags.get(TRAINING, "") == training.get("key") and not run.data.params]
    tags = entry.tags | store.owner | {FORMAT: RUN_FORMAT}
    tags |= {"headwise.version": version} if (version := look_up(facts, "versions.headwise")) else {}
    run = live[0] if live else client.create_run(store.experiment, values.milliseconds(started), tags, entry.name)

    run_id = run.info.run_id
    values.log_params(client, run_id, _params(entry), tags)
    if entry.curves:
        rows = read_curves(entry.curves)
        times = dict(rows.reindex(columns=["step", "time"]).dropna().itertuples(index=False))
        values.log_curves(client, run_id, rows[["curve", "value", "step"]].itertuples(index=False), times)
    figures: dict[str, Any] = {"best_validation_loss": training.get("validation_loss"), "training_seconds": trained_for}
    values.log_values(client, run_id, {name: value for name, value in figures.items() if values.is_measured(value)})
    _log_parts(store, entry, run)
    values.finish(client, run, seconds)
    client.set_tag(run_id, RESULT, entry.key)
    return run


def _params(entry: Entry) -> dict[str, Any]:
    facts, training = entry.main.facts, entry.training
    return {
        **{name: look_up(facts, path) for name, path in _PARAMS.items()},
        **facts.get("settings", {}),
        **({"seed": facts["seed"]} if "seed" in facts else {}),
        **training.get("settings", {}),
        **training.get("loading", {}),  # This has the prompt's text, where the settings may name its file.
        "dtype": look_up(facts, "model.dtype"),
        "base_revision": training.get("base_revision"),
        **entry.params,
    }


def _log_parts(store: Store, entry: Entry, run: Any) -> None:
    """Log every part's metrics and files, unless the run has them all."""
    client, run_id, parts = store.client, run.info.run_id, entry.parts
    files = {name: file for name, file in entry.files.items() if file.suffix != ".safetensors"}
    if len(files) < len(entry.files):
        say(f"The model's weights in {entry.main.folder} are not copied to MLflow.", once=True)
    key = digest({name: digest_path(file) for name, file in files.items()}, entry.texts)
    names = [*files, *entry.texts, *(table["path"] for table in json.loads(run.data.tags.get(_TABLES, "[]")))]
    # A server's artifacts are out of sight, so there the tag alone vouches for them.
    kept = store.server or all((ARTIFACTS / run_id / "artifacts" / name).is_file() for name in names)
    if kept and run.data.tags.get(_FILES) == key and FOLDERS in run.data.tags:
        return

    # The numbered folders, which may be many, come last.
    folders = [folder_key(part.folder) for part in sorted(parts, key=lambda part: "/" in part.place)]
    held = list(dict.fromkeys([*folders, *run.data.tags.get(FOLDERS, "").split()]))[:MOST_FOLDERS]
    keys = {part.tag: part.key for part in entry.others if part.tag not in run.data.tags}
    values.log_params(client, run_id, {}, keys | {FOLDERS: " ".join(held)})
    values.log_curves(client, run_id, [point for part in parts for point in part.curves()])
    metrics = {name: value for part in parts for name, value in part.metrics().items()}
    values.log_metrics(client, run_id, metrics, [name for part in parts for name in part.headline()])

    # The client's `log_table` would append to a table that is there already.
    tables = {
        f"{name}.json": table.to_json(orient="split", index=False, double_precision=4)
        for name, table in entry.main.result.side_by_side().items()
    }
    if tables:
        client.set_tag(run_id, _TABLES, json.dumps([{"path": name, "type": "table"} for name in tables]))
    for name, text in (tables | entry.texts).items():
        client.log_text(run_id, text, name)
    for name, file in files.items():
        client.log_artifact(run_id, str(file), name.rpartition("/")[0] or None)
    client.set_tag(run_id, _FILES, key)


# The rest is the upgrade from format 1, whose runs have no tag `headwise.format`. They keep their ids.


def upgrade_runs(store: Store) -> None:
    """From what the store holds, give each the headline, the duration, and curves that end on their last step."""
    client = store.client
    for run in store.search(_WHOLE_RUNS_OF_STUDIES):
        if FORMAT not in run.data.tags:
            values.log_metrics(client, run.info.run_id, {})
            for name in ("train_loss", "validation_loss", "learning_rate"):
                _end_on_the_last_step(client, run.info.run_id, name)
            if seconds := run.data.metrics.get("training_seconds"):
                values.finish(client, run, seconds)
            client.set_tag(run.info.run_id, FORMAT, RUN_FORMAT)


def _end_on_the_last_step(client: Any, run_id: str, name: str) -> None:
    """A resumed training's early points were stamped last. A stamp cannot be changed, so the last point is repeated."""
    if points := client.get_metric_history(run_id, name):
        last = max(points, key=lambda point: point.step)
        newest = max(points, key=lambda point: (point.timestamp, point.step))
        if newest.step != last.step:
            client.log_metric(run_id, name, last.value, newest.timestamp + 1, last.step)


def unmarked_runs_with(store: Store, part: Part, experiments: list[str]) -> list[Any]:
    """Find the runs that hold a folder without naming it in a tag. Their key or their metrics must tell."""
    runs = [run for run in store.search(_WHOLE_RUNS_OF_STUDIES, experiments) if FOLDERS not in run.data.tags]
    if part.result.WHAT == AUDITS:
        return [run for run in runs if run.data.tags[RESULT] == audit_key(run.data.tags[RUN], part.folder)]
    metrics = part.metrics()
    return [run for run in runs if len(metrics) > 1 and metrics.items() <= run.data.metrics.items()]

"""Ties a study's run in MLflow to the data that it read and the model that it trained, by the hashes in dvc.lock."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headwise.config.yaml_file import read_yaml
from headwise.corpus.splits import describe_splits
from headwise.study.runs import CORPUS, Run, Study
from headwise.study.tracking.registry import log_model
from headwise.study.tracking.store import FOLDER, Store
from headwise.study.tracking.values import HEADLINE

_CONTEXTS = {"train": "training", "validation": "validation", "test": "testing"}
_ON_VALIDATION = ("4 reliance", "5 training")  # The other groups of the headline are measured on the test articles.


@dataclass(frozen=True)
class Lineage:
    data: str  # This is DVC's hash of the corpus.
    checkpoint: dict[str, Any] | None  # This names the weights that the study trained, and how the run decodes.


def lineage_of(study: Study, run: Run, audited: dict[str, Any]) -> Lineage | None:
    """There is none unless DVC ran the stages, on the corpus that the run's audit names. `audited` is its run.json."""
    stages = read_yaml(lock).get("stages", {}) if (lock := Path("dvc.lock")).is_file() else {}

    def hash_of(stage: str, side: str, path: Path) -> str | None:
        return next((each["md5"] for each in stages.get(stage, {}).get(side, ()) if Path(each["path"]) == path), None)

    if not (hash_of("prepare", "outs", study.splits) and (study.splits / "splits.json").is_file()):
        return None
    if describe_splits(study.splits)["data_hash"] != audited["corpus"].get("data_hash"):
        return None
    weights = hash_of(f"audit@{run.name}", "deps", study.model_folder(run.name))
    decoding = run.decoding.model_dump(exclude_none=True)
    checkpoint = {"study": str(FOLDER.parent.resolve()), "md5": weights, "decoding": decoding}
    return Lineage(str(hash_of("prepare", "deps", CORPUS)), checkpoint if weights else None)


def log_lineage(store: Store, run_id: str, lineage: Lineage) -> None:
    """Name the splits as the run's inputs and the model as its output, and tie the headline's metrics to both."""
    from mlflow.entities import Dataset, DatasetInput, InputTag, Metric

    client, source = store.client, json.dumps({"uri": CORPUS.as_posix()})
    inputs = [
        DatasetInput(Dataset(split, lineage.data, "local", source), [InputTag("mlflow.data.context", context)])
        for split, context in _CONTEXTS.items()
        if lineage.checkpoint or split != "train"
    ]
    if not (run := client.get_run(run_id)).inputs.dataset_inputs:
        client.log_inputs(run_id, inputs)
    if not lineage.checkpoint:
        return
    model_id = log_model(store, run, lineage.checkpoint)
    tied, metrics = {metric.key for metric in client.get_logged_model(model_id).metrics or ()}, []
    for name in (HEADLINE.keys() & run.data.metrics.keys()) - tied:
        split = "validation" if HEADLINE[name].startswith(_ON_VALIDATION) else "test"
        point = client.get_metric_history(run_id, name)[0]  # With the same stamp, the run gets no second point.
        metrics.append(Metric(name, point.value, point.timestamp, point.step, model_id, split, lineage.data))
    client.log_batch(run_id, metrics=metrics)

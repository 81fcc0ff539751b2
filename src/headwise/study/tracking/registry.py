"""A study's models in MLflow. A logged model holds no weights: it names them by DVC's hash, in DVC's cache.

So a registered model stays the same, whatever is trained later under its run's name.
"""

import json
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from headwise.errors import HeadwiseError, check_format
from headwise.files import read_json, write_json
from headwise.models.checkpoint_files import TRAINING_FILE
from headwise.results.ownership import LIST_FILE
from headwise.study.params import load_params
from headwise.study.tracking.store import DATABASE, Store, is_study

CHECKPOINT, CHECKPOINT_FORMAT = "headwise.checkpoint", 1  # This tag of a logged model says where its weights are.
_ADDRESS = re.compile(r"models:/(?P<name>[^/@]+)(?:/(?P<version>\d+|latest)|@(?P<alias>[^/@]+))?/?")


def log_model(store: Store, run: Any, checkpoint: Mapping[str, Any]) -> str:
    """Give the id of the run's logged model, which is made if it is not there."""
    from mlflow.entities import LoggedModelOutput
    from mlflow.models import Model

    client, run_id, name = store.client, run.info.run_id, run.info.run_name
    named = client.search_logged_models([run.info.experiment_id], f"source_run_id = '{run_id}'")
    stated = {"format": CHECKPOINT_FORMAT, **checkpoint}
    params = {key: value for key, value in run.data.params.items() if key in ("model", "seed")}
    tags = {CHECKPOINT: json.dumps(stated)}
    model = next(iter(named), None) or client.create_logged_model(run.info.experiment_id, name, run_id, tags, params)
    if str(model.status) != "READY":
        described = Model(run_id=run_id, model_id=model.model_id)
        with tempfile.TemporaryDirectory() as folder:
            described.add_flavor("python_function", loader_module=__name__, checkpoint=stated)
            described.save(Path(folder, "MLmodel"))
            client.log_model_artifacts(model.model_id, folder)
        client.finalize_logged_model(model.model_id, "READY")
    if not (run.outputs and run.outputs.model_outputs):
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
    return str(model.model_id)


def checkpoint_of(model: Any) -> Any:
    """Give the folder that an address such as models:/news/1 stands for. Any other model is given back."""
    if not (isinstance(model, str) and model.startswith("models:/")):
        return model
    if not (address := _ADDRESS.fullmatch(model)):
        raise HeadwiseError(f"{model} is no address of a model. Write models:/NAME/VERSION or models:/NAME@ALIAS.")
    server = load_params().machines.tracking_uri if is_study() else os.environ.get("MLFLOW_TRACKING_URI")
    if not server and not DATABASE.is_file():
        raise HeadwiseError(f"{model} is looked up in {DATABASE}, which is not here. Work in the study's folder.")
    store = Store("Default", server)
    with store.errors():
        logged = _logged_model(store.client, address)
    if CHECKPOINT not in logged.tags:
        raise HeadwiseError(f"{model} was not logged by a Headwise study. Give its checkpoint's folder instead.")
    return str(linked_checkpoint(logged.model_id, json.loads(logged.tags[CHECKPOINT])))


def _logged_model(client: Any, address: re.Match[str]) -> Any:
    from mlflow.exceptions import MlflowException

    name, number = address["name"], address["version"]
    try:
        if not number and not address["alias"]:
            return client.get_logged_model(name)
        if number == "latest":
            number = max(int(each.version) for each in client.get_registered_model(name).latest_versions)
        found = (
            client.get_model_version(name, str(number))
            if number
            else client.get_model_version_by_alias(name, address["alias"])
        )
        return client.get_logged_model(found.model_id or found.source.removeprefix("models:/"))
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        raise HeadwiseError(f"MLflow has no model {address[0]}. {error.message}") from None


def linked_checkpoint(model_id: str, checkpoint: Mapping[str, Any]) -> Path:
    """Give a folder of links into DVC's cache: that of the study here if it has the weights, or else of their own."""
    from dvc.repo import Repo

    check_format(checkpoint.get("format"), CHECKPOINT_FORMAT, f"The logged model {model_id}")
    if not re.fullmatch(r"m-\w+", model_id) or not re.fullmatch(r"[0-9a-f]{32}\.dir", checkpoint["md5"]):
        raise HeadwiseError(f"The logged model {model_id} is damaged: it does not name its weights.")
    for study in filter(lambda folder: (folder / ".dvc").is_dir(), (Path(), Path(checkpoint["study"]))):
        with Repo(str(study)) as repo:
            cached = repo.cache.local.oid_to_path
            listed = read_json(file) if (file := Path(cached(checkpoint["md5"]))).is_file() else []
            files = {each["relpath"]: Path(cached(each["md5"])) for each in listed if "/" not in each["relpath"]}
        if files and all(map(Path.is_file, files.values())):
            return _link(files, study / "out/.registry" / model_id, checkpoint["decoding"])
    raise HeadwiseError(
        f"The weights of {model_id} are not in DVC's cache. In the study, run `dvc fetch --all-commits`, or check out "
        f"the commit that has {checkpoint['md5']} in dvc.lock and run `dvc pull`."
    )


def _link(files: Mapping[str, Path], folder: Path, decoding: Mapping[str, Any]) -> Path:
    """The model is to decode as its run did, which may not be as params.yaml said when it was trained."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        for name, file in files.items():
            if name not in (LIST_FILE, TRAINING_FILE) and (folder / name).resolve() != file.resolve():
                (folder / name).unlink(missing_ok=True)
                (folder / name).symlink_to(file)
        if not (folder / TRAINING_FILE).is_file():
            write_json(folder / TRAINING_FILE, read_json(files[TRAINING_FILE]) | {"decoding": decoding})
    return folder


class RegisteredSummarizer:
    """What `mlflow.pyfunc.load_model` gives. `folder` holds the logged model's file MLmodel."""

    def __init__(self, folder: str) -> None:
        from mlflow.models import Model

        from headwise.models.loading import load_model

        described = Model.load(folder)
        self.summarizer = load_model(
            linked_checkpoint(described.model_id, described.flavors["python_function"]["checkpoint"])
        )

    def predict(self, model_input: Any) -> list[str]:
        """Summarize a list of articles, or the column `article` of a table."""
        articles = model_input["article"] if hasattr(model_input, "columns") else model_input
        return self.summarizer.summarize([articles] if isinstance(articles, str) else list(articles))


_load_pyfunc = RegisteredSummarizer  # MLflow calls this name in the `loader_module`.

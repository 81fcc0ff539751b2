"""What a study's Hugging Face models rest on, and what is checked of them before any stage runs."""

from pathlib import Path
from typing import Any

from headwise.config import Params, PretrainedModel, TrainedModel
from headwise.console import say
from headwise.corpus.store import imported_columns
from headwise.errors import HeadwiseError
from headwise.files import read_json
from headwise.models.prompts import prompt_columns, with_files_read
from headwise.study.runs import CORPUS


def files_of(model: TrainedModel | PretrainedModel) -> list[str]:
    """With the base model, if the checkpoint is an adapter. Any may be a hub name instead."""
    adapter = _beside(model, "adapter_config.json")
    return [*model.files, *filter(None, [adapter.get("base_model_name_or_path")])]


def check_checkpoints(params: Params, pipeline: Path) -> None:
    """`pipeline` is the study's dvc.yaml."""
    models: dict[str, TrainedModel | PretrainedModel] = {**params.models, **params.pretrained}
    for name, model in models.items():
        try:
            _check_prompt(model)
        except HeadwiseError as error:
            raise HeadwiseError(f"params.yaml, the model {name}: {error}") from None
    for name, trained in params.models.items():
        if (trained.device or trained.dtype) and "fingerprints/running/" not in pipeline.read_text(encoding="utf-8"):
            raise HeadwiseError(
                f"This study's dvc.yaml would not notice a change to the device or dtype of {name}. "
                "Run `headwise init --update .` first."
            )
        if trained.checkpoint and not trained.lora and trained.training.data_seed is not None and len(params.seeds) > 1:
            say(
                f"Warning: every seed of {name} starts from the same checkpoint and has the same data_seed, so all "
                "give one model. Leave data_seed out to compare seeds."
            )


def _check_prompt(model: TrainedModel | PretrainedModel) -> None:
    prompt = with_files_read(model.loading).prompt
    if prompt is None:
        prompt = (_beside(model, "training.json").get("loading") or {}).get("prompt")
    named = () if prompt is None else prompt_columns(prompt)
    if named and (missing := [name for name in named if name not in imported_columns(CORPUS)]):
        options = " ".join(f"--keep-column {name!r}" for name in dict.fromkeys((*imported_columns(CORPUS), *named)))
        raise HeadwiseError(
            f"the prompt names {{{missing[0]}}}, and the corpus in {CORPUS}/ was imported without that column. "
            f"Import it again: headwise import SOURCE --replace {options}"
        )


def _beside(model: TrainedModel | PretrainedModel, name: str) -> dict[str, Any]:
    """A JSON file of a local checkpoint. Loading the model refuses one that is damaged."""
    found = read_json(file) if model.checkpoint and (file := Path(model.checkpoint) / name).is_file() else {}
    return found if isinstance(found, dict) else {}

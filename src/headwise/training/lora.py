"""Low-rank adaptation (Hu et al. 2022) through PEFT: the checkpoint stays as it is, and a small adapter is trained."""

from pathlib import Path
from typing import Any

import torch
from transformers import Conv1D

from headwise.config import Lora
from headwise.errors import HeadwiseError
from headwise.models.weights import check_finite


def with_adapter(model: Any, settings: Lora, seed: int, base: str, revision: str | None) -> Any:
    """The model with a new adapter, whose weights alone are trained. The adapter names `base` at `revision`."""
    from peft import LoraConfig, get_peft_model

    layers = _chosen_layers(model, settings.modules, base)
    config = LoraConfig(
        task_type="SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM",
        r=settings.rank,
        lora_alpha=settings.alpha,  # type: ignore[arg-type]  # PEFT only divides it by the rank
        lora_dropout=settings.dropout,
        target_modules=list(layers),
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in layers.values()),
    )
    torch.manual_seed(seed)
    adapted = get_peft_model(model, config)
    stored = adapted.active_peft_config
    in_study = Path(base).exists() and not Path(base).is_absolute()  # `./` keeps it from passing for a hub name
    stored.base_model_name_or_path, stored.revision = f"./{Path(base).as_posix()}" if in_study else base, revision
    stored.target_modules = sorted(stored.target_modules)  # a set's order, and so the file, would differ between runs
    return adapted


def _chosen_layers(model: Any, names: list[str] | None, base: str) -> dict[str, Any]:
    """PEFT passes over a name that matches nothing. The output layer is left out: it may share the embeddings."""
    linear = {
        path: module
        for path, module in model.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D) and module is not model.get_output_embeddings()
    }
    chosen = {} if names else linear
    for name in names or ():
        if not (found := {path: layer for path, layer in linear.items() if f".{path}".endswith(f".{name}")}):
            known = ", ".join(dict.fromkeys(path.rpartition(".")[2] for path in linear))
            raise HeadwiseError(
                f"lora.modules names {name!r}, which is no linear layer of {base}. Choose from: {known}."
            )
        chosen |= found
    return chosen


def save_adapter(adapted: Any, summarizer: Any, folder: Path) -> None:
    check_finite(adapted, summarizer.name)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # PEFT's blank model card
    summarizer.splitter.tokenizer.save_pretrained(folder)

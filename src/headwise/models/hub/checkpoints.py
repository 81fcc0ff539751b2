"""A Hugging Face model and its tokenizer, from a checkpoint or a PEFT adapter as people save them."""

import re
import warnings
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer
from transformers.utils import cached_file

from headwise.config import Loading
from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.models.devices import chosen_device
from headwise.models.hub.families import FAMILIES

_VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt", "*.model", "*.spm", "tekken.json")
_COMPUTED = re.compile(r"model\.(en|de)coder\.embed_positions\.weight")  # sinusoids, in the families below
_EMBEDDINGS = re.compile(
    r"\.(embed_tokens|embed_in|wte|shared|word_embeddings)(\.token_adapter)?(\.base_layer)?\.weight$"
)
_SINUSOIDAL = ("pegasus", "marian")


def load_network(name: str, loading: Loading, revision: str | None = None) -> Any:
    config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    for key, plain in (("return_dict", True), ("torchscript", False), ("output_attentions", False)):
        if getattr(config, key, plain) != plain:
            setattr(config, key, plain)
    device = chosen_device(loading.device)
    model, found = (AutoModelForSeq2SeqLM if config.model_type in FAMILIES else AutoModelForCausalLM).from_pretrained(
        name,
        config=config,
        revision=revision,
        attn_implementation="eager",
        dtype=getattr(torch, loading.dtype or "float32"),
        device_map="auto" if loading.device == "auto" and device != "cpu" else None,
        trust_remote_code=False,
        output_loading_info=True,
    )
    computed = {key for key in found["missing_keys"] if config.model_type in _SINUSOIDAL and _COMPUTED.fullmatch(key)}
    if missing := set(found["missing_keys"]) - computed:
        raise HeadwiseError(f"{name} lacks {len(missing)} of a summarizer's weights, such as {sorted(missing)[0]}.")
    for key in computed:
        table = model.get_submodule(key.removesuffix(".weight"))
        table.weight.data.copy_(_sinusoids(*table.weight.shape))
    return model if getattr(model, "hf_device_map", None) else model.to(device)


def _sinusoids(positions: int, width: int) -> torch.Tensor:
    """Sines in the first half of the width, and cosines in the second."""
    rates = 10_000 ** -(2 * (torch.arange(width, dtype=torch.float64) // 2) / width)
    angles = torch.arange(positions)[:, None] * rates
    return torch.cat([angles[:, 0::2].sin(), angles[:, 1::2].cos()], 1)


def with_adapter(model: Any, adapter: str) -> Any:
    """The adapter merged into the weights. One that was trained with added tokens brings its own embeddings."""
    from peft import PeftModel, load_peft_weights

    stored = load_peft_weights(adapter, device="cpu")
    if tokens := max((len(table) for key, table in stored.items() if _EMBEDDINGS.search(key)), default=0):
        model.resize_token_embeddings(tokens, mean_resizing=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Found missing adapter keys")  # they would keep their random values
        return PeftModel.from_pretrained(model, adapter).merge_and_unload().requires_grad_(True)


def tokenizer_source(name: str, asked: str | None, base: str | None = None) -> str:
    """Trainer saves a tokenizer beside its `checkpoint-N` folders, and an adapter may rely on its base's."""
    if asked is not None:
        if Path(asked).exists() and not _has_tokenizer(asked):
            raise HeadwiseError(f"{asked} holds no tokenizer. --tokenizer takes a folder with one, or a hub name.")
        return asked
    if _has_tokenizer(name):
        return name
    folder = Path(name).absolute()
    if folder.exists() and folder.name.startswith("checkpoint-") and _has_tokenizer(str(folder.parent)):
        say(f"{name} has no tokenizer, so the one in {folder.parent} is used. --tokenizer names another.")
        return str(folder.parent)
    if base is not None:
        return tokenizer_source(base, None)
    raise HeadwiseError(f"{name} has no tokenizer files. Name the one that it was trained with: --tokenizer NAME.")


def _has_tokenizer(name: str) -> bool:
    """Without its files, transformers 5 makes an empty tokenizer. Only a byte tokenizer has no vocabulary."""
    if not (folder := Path(name)).exists():
        files = ("tokenizer_config.json", "tokenizer.json", "vocab.json", "spiece.model")
        return any(cached_file(name, file, _raise_exceptions_for_missing_entries=False) for file in files)
    settings = folder / "tokenizer_config.json"
    has_vocabulary = any(any(folder.glob(pattern)) for pattern in _VOCABULARIES)
    return has_vocabulary or (settings.is_file() and b"ByT5" in settings.read_bytes())


def load_tokenizer(source: str) -> Any:
    return AutoTokenizer.from_pretrained(source, trust_remote_code=False)

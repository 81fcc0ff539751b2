"""Loads a Hugging Face model and its tokenizer, from files or from memory, and gives it the right Summarizer."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    PreTrainedModel,
)
from transformers.modeling_utils import load_state_dict
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    MODEL_FOR_MASKED_LM_MAPPING_NAMES,
)
from transformers.utils import cached_file

from headwise.config import Loading
from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.models.checkpoint_files import WHOLE_WEIGHTS, pinned, read_object
from headwise.models.devices import chosen_device
from headwise.models.hub.adapters import adapter_shapes, add_adapter, check_unwrapped, merge_adapter
from headwise.models.hub.base import HubModel
from headwise.models.hub.families import FAMILIES
from headwise.models.hub.language_model import LanguageModel
from headwise.models.hub.summarizer import HubSummarizer
from headwise.models.weights import check_finite

_TOKENS_USED = 0.8  # A model's own tokenizer uses at least this share of its embeddings.
_VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt", "*.model", "*.spm", "tekken.json")
_COMPUTED = re.compile(r"model\.(en|de)coder\.embed_positions\.weight")  # In the families below, these are sinusoids.
_SCALES = re.compile(r"\.weight_scale(_inv)?$")
_SINUSOIDAL = ("pegasus", "marian")


def check_decoder_only(config: Mapping[str, Any], name: str) -> None:
    """Refuse a model that is not decoder-only. BERT can be loaded as a language model too, but is not one."""
    family = str(config.get("model_type"))
    is_encoder = family in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not config.get("is_decoder")
    writes = family in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or family in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    if writes and not is_encoder and not config.get("is_encoder_decoder"):
        return
    if config.get("auto_map"):
        raise HeadwiseError(f"{name} needs code of its own (auto_map), and Headwise runs no remote code.")
    raise HeadwiseError(
        f"{name} has the architecture {config.get('model_type')!r}, which is not supported. Headwise audits the "
        f"decoder-only models that your transformers knows, the models that it trains, and {', '.join(FAMILIES)}."
    )


def from_files(name: str, config: Mapping[str, Any], loading: Loading) -> HubModel:
    """Load a checkpoint or an adapter. `config` comes from `read_config`."""
    base = config["base"]
    tokenizer = load_tokenizer(source := tokenizer_source(name, loading.tokenizer, base))
    if base is None:
        check_finite(model := load_network(name, loading, config["revision"]), name)
    else:
        shapes = adapter_shapes(name)
        add_adapter(model := load_network(base, loading, config["revision"], shapes), name, shapes)
    merge_adapter(model, name)  # transformers loads an adapter that lies beside whole weights, so merge that too.
    summarizer = _summarizer(model, tokenizer, name, loading)
    summarizer.facts |= {"tokenizer": source} | ({} if base is None else {"adapter": name, "base": base})
    if config.get("auto_map"):
        summarizer.note(f"{name} has code of its own, which is not run. This is transformers' {config['model_type']}.")
    return summarizer


def in_memory(model: Any, tokenizer: Any, loading: Loading) -> HubModel:
    wrapper = model if hasattr(model, "get_base_model") else None  # A PeftModel has this method.
    model = wrapper.get_base_model() if wrapper else model
    if not isinstance(model, PreTrainedModel) or not model.can_generate():
        raise HeadwiseError(
            f"A {type(model).__name__} cannot write summaries. Give a hub name, a folder, or a model from "
            "AutoModelForCausalLM or AutoModelForSeq2SeqLM."
        )
    name = model.name_or_path or type(model).__name__
    if loading.device or loading.dtype:
        raise HeadwiseError(
            "A model in memory keeps its device and dtype. Call model.to(...) first, and leave them out."
        )
    if tokenizer is None and loading.tokenizer is None:
        raise HeadwiseError("A model in memory needs its tokenizer: headwise.load(model, tokenizer=tokenizer).")
    if model.config.model_type not in FAMILIES:
        check_decoder_only(model.config.to_dict(), name)
    check_finite(model, name)
    if wrapper:
        check_unwrapped(wrapper, f"The adapter on {name}")
    tokenizer = load_tokenizer(tokenizer_source(name, loading.tokenizer)) if tokenizer is None else tokenizer
    return _summarizer(model, tokenizer, name, loading)


def _summarizer(model: Any, tokenizer: Any, name: str, loading: Loading) -> HubModel:
    kind = HubSummarizer if model.config.model_type in FAMILIES else LanguageModel
    summarizer = kind(model, tokenizer, name, loading)
    if len(tokenizer) < _TOKENS_USED * (embeddings := len(model.get_input_embeddings().weight)):
        summarizer.note(
            f"The tokenizer has {len(tokenizer):,} tokens and {name} has {embeddings:,}. They may not belong together."
        )
    return summarizer


def load_network(name: str, loading: Loading, revision: str | None = None, adapted: Collection[str] = ()) -> Any:
    """Load each weight straight onto its device. `adapted` has the keys of the adapter that will be added."""
    config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    for key, plain in (("return_dict", True), ("torchscript", False), ("output_attentions", False)):
        if getattr(config, key, plain) != plain:
            setattr(config, key, plain)
    quantization = getattr(config, "quantization_config", None) or {}
    if quantization.get("quant_method") in ("fp8", "mxfp4"):
        quantization["dequantize"] = True  # Their kernels give no gradients, and have no matrices to prune.
    if pruned := getattr(config, "pruned_heads", None):
        config.pruned_heads = {}
    device = chosen_device(loading.device)
    model, report = _auto_class(config.model_type, adapted).from_pretrained(
        name,
        config=config,
        revision=revision,
        attn_implementation="eager",
        dtype=getattr(torch, loading.dtype or "float32"),
        device_map=None if device == "cpu" else "auto" if loading.device == "auto" else {"": device},
        ignore_mismatched_sizes=bool(pruned),
        trust_remote_code=False,
        use_kernels=False,  # transformers 5 would download compiled layers, some of which give no gradients.
        output_loading_info=True,
    )
    if scale := next(filter(_SCALES.search, sorted(report["unexpected_keys"])), None):
        raise HeadwiseError(
            f"{name} is quantized in a way that transformers does not read: it would ignore the scale {scale}. "
            "Use the checkpoint that it was made from."
        )
    if quantization.get("dequantize"):
        model._weight_conversions = None  # Or transformers 5.17 would quantize again on saving, and not say so.
    if pruned:
        _restore_pruned(model, _stored_tensors(name, revision), pruned)
    computed = {key for key in report["missing_keys"] if config.model_type in _SINUSOIDAL and _COMPUTED.fullmatch(key)}
    if missing := set(report["missing_keys"]) - computed:
        raise HeadwiseError(f"{name} lacks {len(missing)} of a summarizer's weights, such as {sorted(missing)[0]}.")
    for key in computed:
        table = model.get_submodule(key.removesuffix(".weight"))
        table.weight.data.copy_(_sinusoids(*table.weight.shape).to(table.weight.dtype))
    return model


def empty_network(name: str | Path, revision: str | None = None) -> Any:
    """Build the model without values. Its weights have names and shapes, and take no memory."""
    config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    with torch.device("meta"):
        return _auto_class(config.model_type).from_config(config, trust_remote_code=False)


def _auto_class(family: str, adapted: Collection[str] = ()) -> Any:
    """A model that also reads images is loaded whole if it has no class for text, or if its adapter was trained so."""
    if family in FAMILIES:
        return AutoModelForSeq2SeqLM
    whole = family not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or any(".language_model." in key for key in adapted)
    reads_images = family in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    return AutoModelForImageTextToText if whole and reads_images else AutoModelForCausalLM


def _stored_tensors(name: str, revision: str | None) -> dict[str, torch.Tensor]:
    folder = Path(str(cached_file(name, "config.json", revision=revision))).parent
    files = next(files for pattern in WHOLE_WEIGHTS if (files := list(folder.glob(pattern))))
    return {key: tensor for file in files for key, tensor in load_state_dict(str(file)).items()}


def _restore_pruned(model: Any, stored: Mapping[str, torch.Tensor], pruned: Mapping[Any, list[int]]) -> None:
    """Put back, as zeros, the heads that transformers 4 cut out of the matrices, so that each keeps its number."""
    heads, gone = model.config.num_attention_heads, {str(layer): numbers for layer, numbers in pruned.items()}
    for key, weight in model.state_dict().items():
        cut = stored.get(key, stored.get(key.removeprefix(f"{model.base_model_prefix}."), weight))
        if cut.shape != weight.shape:
            axis = int(len(cut) == len(weight))
            layer = next((part for part in key.split(".") if part.isdigit()), "")
            # One matrix may hold the queries, keys and values, each with all the heads side by side.
            head_of = torch.arange(weight.shape[axis]) // (model.config.hidden_size // heads) % heads
            kept = [place for place, head in enumerate(head_of.tolist()) if head not in gone.get(layer, ())]
            if len(kept) != cut.shape[axis]:
                raise HeadwiseError(f"{model.name_or_path} is damaged: {key} does not fit its config's pruned_heads.")
            weight.zero_().index_copy_(axis, torch.tensor(kept, dtype=torch.long).to(weight.device), cut.to(weight))


def _sinusoids(positions: int, width: int) -> torch.Tensor:
    """Return position encodings with sines in the first half of the width, and cosines in the second."""
    rates = 10_000 ** -(2 * (torch.arange(width, dtype=torch.float64) // 2) / width)
    angles = torch.arange(positions)[:, None] * rates
    return torch.cat([angles[:, 0::2].sin(), angles[:, 1::2].cos()], 1)


def tokenizer_source(name: str, asked: str | None, base: str | None = None) -> str:
    """Find the tokenizer. Trainer saves it beside its `checkpoint-N` folders, and an adapter may use its base's."""
    if asked is not None:
        if Path(asked).exists() and not has_tokenizer(asked):
            raise HeadwiseError(f"{asked} holds no tokenizer. --tokenizer takes a folder with one, or a hub name.")
        return asked
    if has_tokenizer(name):
        return name
    folder = Path(name).absolute()
    if folder.exists() and folder.name.startswith("checkpoint-") and has_tokenizer(str(folder.parent)):
        say(f"{name} has no tokenizer, so the one in {folder.parent} is used. --tokenizer names another.")
        return str(folder.parent)
    if base is not None:
        return tokenizer_source(base, None)
    raise HeadwiseError(f"{name} has no tokenizer files. Name the one that it was trained with: --tokenizer NAME.")


def has_tokenizer(name: str) -> bool:
    """Look for a tokenizer's files, without which transformers 5 makes an empty one. ByT5's needs no vocabulary."""
    if not (folder := Path(name)).exists():
        files = ("tokenizer_config.json", "tokenizer.json", "vocab.json", "spiece.model")
        optional: Any = {"revision": pinned.get(name), "_raise_exceptions_for_missing_entries": False}
        return any(cached_file(name, file, **optional) for file in files)
    settings = folder / "tokenizer_config.json"
    has_vocabulary = any(any(folder.glob(pattern)) for pattern in _VOCABULARIES)
    return has_vocabulary or (settings.is_file() and b"ByT5" in settings.read_bytes())


def load_tokenizer(source: str) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(source, revision=pinned.get(source), trust_remote_code=False)
    # A model that also reads images may keep its chat template only in its processor's file.
    optional: Any = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
    if not tokenizer.chat_template and (
        file := cached_file(source, "chat_template.json", revision=pinned.get(source), **optional)
    ):
        tokenizer.chat_template = read_object(Path(file)).get("chat_template")
    return tokenizer

"""OpenNMT-py's side of speed.py. It decodes with the weights of Headwise's model, so the summaries can be compared."""

import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import onmt.inference_engine
import torch
from onmt import opts
from onmt.bin.train import _get_parser
from onmt.bin.train import train as run_training
from onmt.translate.beam_search import BeamSearchBase
from onmt.translate.penalties import PenaltyBuilder
from onmt.translate.translator import Inference
from onmt.utils.optimizers import Optimizer
from onmt.utils.parse import ArgumentParser
from safetensors.torch import load_file
from worker import Task, read, serve, timed_summaries, training_rate

SPECIAL = {"<blank>": "<pad>", "<n>": "\n"}
# Headwise's names for the weights, and OpenNMT-py's.
RENAMES = (
    (r"^encoder\.(\d+)\.norm", r"encoder.transformer.\1.layer_norm"),
    (r"^encoder\.(\d+)", r"encoder.transformer.\1"),
    (r"^decoder\.(\d+)", r"decoder.transformer_layers.\1"),
    (r"^(\w+)_norm", r"\1.layer_norm"),
    (r"\.(self_)?attention\.", ".self_attn."),
    *{"cross_attention": "context_attn", "self_norm": "layer_norm_1", "cross_norm": "layer_norm_2"}.items(),
    *{"query": "linear_query", "key": "linear_keys", "value": "linear_values", "output": "final_linear"}.items(),
    *{r"forward\.norm": "forward.layer_norm", "expand": "w_1", "contract": "w_2"}.items(),
    *{"^generator": "generator.linear", "^gate": "generator.linear_copy"}.items(),
)


def _options(settings: dict[str, Any]) -> list[str]:
    return [part for name, value in settings.items() for part in (f"-{name}", *([] if value is True else [str(value)]))]


def _train(task: Task, words: Sequence[str], save: bool) -> None:
    for side in ("source", "target"):
        Path(side).write_text("".join(row[side] + "\n" for row in read("train")))
    Path("words").write_text("".join(f"{word}\t1\n" for word in ["<n>", *words]))
    Path("data.yaml").write_text("data: {corpus: {path_src: source, path_tgt: target}}\n")
    settings = {
        **{"config": "data.yaml", "src_vocab": "words", "src_vocab_size": len(words) + 5, "save_model": "model"},
        **dict.fromkeys(
            ("share_vocab", "share_embeddings", "copy_attn", "position_encoding", "param_init_glorot"), True
        ),
        **{"add_qkvbias": True, "add_ffnbias": True, "param_init": 0, "norm_eps": 1e-5, "self_attn_type": "scaled-dot"},
        **{"encoder_type": "transformer", "decoder_type": "transformer", "layers": task["layers"]},
        **{"hidden_size": task["width"], "word_vec_size": task["width"], "transformer_ff": task["feed_forward"]},
        **{"heads": task["heads"], "dropout": task["dropout"], "attention_dropout": task["dropout"]},
        **{"optim": "adam", "adam_beta2": 0.998, "decay_method": "noam", "learning_rate": 2, "max_grad_norm": 0},
        **{"batch_size": task["batch"], "bucket_size": 480, "num_workers": 0, "normalization": "tokens", "seed": 1},
        **{"train_steps": task["steps"], "keep_checkpoint": -1 if save else 0, "vocab_size_multiple": 1},
    }
    run_training(_get_parser().parse_args(_options(settings)))


def train(task: Task) -> Task:
    step_ends, step = [], Optimizer.step

    def timed_step(optimizer: Optimizer) -> None:
        step(optimizer)
        step_ends.append(time.perf_counter())

    Optimizer.step = timed_step
    counts = read("counts")
    _train(task, sorted(counts, key=lambda word: (-counts[word], word))[: task["vocabulary"]], save=False)
    return training_rate(step_ends, task)


def _convert(folder: Path) -> str:
    """One step of training makes a checkpoint of the right shape, and Headwise's weights then replace its own."""
    config, words = read(f"{folder}/config"), read(f"{folder}/vocabulary")
    _train(config | {"layers": config["encoder_layers"], "batch": 2, "steps": 1}, words[5:], save=True)
    checkpoint, ids = torch.load("model_step_1.pt"), {word: index for index, word in enumerate(words)}
    order = [ids[SPECIAL.get(word, word)] for word in checkpoint["vocab"]["tgt"]]
    # As shipped it cannot load a copy generator from where it saves one.
    weights = checkpoint["model"]
    weights |= {f"generator.{name}": value for name, value in checkpoint["generator"].items()}
    checkpoint["generator"] = {}
    for name, value in load_file(folder / "model.safetensors").items():
        value = value[order] if name.startswith(("embedding", "generator")) else value
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)
        for target in [key for key in weights if "emb_luts" in key] if name == "embedding.weight" else [name]:
            weights[target].copy_(value)
    torch.save(checkpoint, "converted.pt")
    return "converted.pt"


def _with_own_vocabularies() -> Any:
    """Once an article has left its batch, OpenNMT-py merges each later one's copied words by another's vocabulary."""
    step = Inference._decode_and_generate

    def mended(self: Any, tokens: Any, states: Any, batch: Any, *rest: Any, batch_offset: Any, **options: Any) -> Any:
        alive = batch | {"src_ex_vocab": [batch["src_ex_vocab"][row] for row in batch_offset.tolist()]}
        return step(self, tokens, states, alive, *rest, batch_offset=batch_offset, **options)

    return patch.object(Inference, "_decode_and_generate", mended)


def _with_own_ngrams() -> Any:
    """Likewise it then blocks another article's n-grams."""
    remove = BeamSearchBase.remove_finished_batches

    def mended(self: Any, count: int, former_count: int, kept: Any, *rest: Any) -> None:
        rows = (article * self.beam_size + beam for article in kept.tolist() for beam in range(self.beam_size))
        self.forbidden_tokens = [self.forbidden_tokens[row] for row in rows]
        remove(self, count, former_count, kept, *rest)

    return patch.object(BeamSearchBase, "remove_finished_batches", mended)


def _without_start_token() -> Any:
    """OpenNMT-py's length penalty counts the start token."""
    penalty = PenaltyBuilder.length_wu
    return patch.object(PenaltyBuilder, "length_wu", lambda self, length, alpha: penalty(self, length - 1, alpha))


CHANGES = {"vocabularies": _with_own_vocabularies, "n-grams": _with_own_ngrams, "length": _without_start_token}


def beam(task: Task) -> Task:
    return timed_summaries(_search(task, _convert(Path(task["checkpoint"]))))


def changed_beams(task: Task) -> Task:
    """The summaries under each of the task's lists of CHANGES."""
    model, found = _convert(Path(task["checkpoint"])), []
    for names in task["changes"]:
        with ExitStack() as changes:
            for name in names:
                changes.enter_context(CHANGES[name]())
            found.append(_search(task, model)())
    return {"summaries": found}


def _search(task: Task, model: str) -> Callable[[], list[str]]:
    decoding = read(f"{task['checkpoint']}/training")["decoding"]
    settings = {
        **{"model": model, "src": "source", "batch_size": 16, "batch_type": "sents"},
        **{"beam_size": decoding["beams"], "min_length": decoding["min_length"], "max_length": decoding["max_length"]},
        **{"length_penalty": "wu", "alpha": decoding["length_penalty"], "stepwise_penalty": True},
        **{"coverage_penalty": "summary", "beta": decoding["coverage_penalty"], "ban_unk_token": True},
        **{"block_ngram_repeat": decoding["block_ngrams"], "self_attn_type": "scaled-dot", "max_length_ratio": 0},
    }
    parser = ArgumentParser()
    opts.translate_opts(parser)
    options = parser.parse_args([*_options(settings), "-ignore_when_blocking", ".", "<n>"])
    ArgumentParser.validate_translate_opts(options)
    ArgumentParser._get_all_transform_translate(options)
    ArgumentParser._validate_transforms_opts(options)
    ArgumentParser.validate_translate_opts_dynamic(options)
    module = onmt.inference_engine  # which forgets to ask for the copy vocabulary
    module.build_dynamic_dataset_iter = partial(module.build_dynamic_dataset_iter, copy=True)
    engine, sources = module.InferenceEnginePY(options), [row["source"] for row in read("test")[: task["articles"]]]
    return lambda: [best[0] for best in engine.infer_list(sources)[1]]


if __name__ == "__main__":
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # for the checkpoint that this script has just written
    serve(train, beam, changed_beams)

"""Training against the clock, with the whole corpus on the device and every batch of one shape.

The model, its loss and the optimizer are Headwise's. The loop is not Trainer's, which counts steps and reads batches of
many shapes from the host. Between validations, the host waits for the device only once an epoch.
"""

import copy
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from gpu import matrix_rate, operations_per_article
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import get_ema_multi_avg_fn

from gpu_kit.plan import Recipe
from gpu_kit.token_ids import Padded
from headwise.config import CopyWarmup, Training
from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.models.devices import gpu_has_bfloat16
from headwise.models.summarizer import IGNORED
from headwise.models.word.base import WordModel
from headwise.models.word.vocabulary import END, PAD
from headwise.training.batches import Batch
from headwise.training.trainer import build_optimizer

AVERAGED_SHARE = 0.05  # the weights that are validated and kept are an average over about this share of the steps
WARMUP_SHARE = 0.2  # the copy warm-up may take at most this share of the time


class DeviceCorpus:
    def __init__(self, padded: Padded, device: torch.device) -> None:
        self.sources, self.labels = (torch.from_numpy(ids).to(device) for ids in (padded.sources, padded.labels))
        self.words, self.tokens = (padded.sources != PAD).sum(1), (padded.labels != IGNORED).sum(1)

    def __len__(self) -> int:
        return len(self.sources)

    def batch(self, rows: Tensor | slice) -> Batch:
        return _batch(self.sources[rows], self.labels[rows])

    def shuffled(self, size: int, seed: int) -> Iterator[tuple[np.ndarray, Batch]]:
        """Full batches with their rows, for ever. Each epoch leaves out the few articles that come last in it."""
        random = np.random.default_rng(seed)
        while True:
            order = random.permutation(len(self))[: len(self) // size * size].reshape(-1, size)
            for rows, on_device in zip(order, torch.from_numpy(order).to(self.sources.device), strict=True):
                yield rows, self.batch(on_device)

    def copy_batches(self, settings: CopyWarmup) -> Iterator[Batch]:
        """The copy warm-up: write out a random span of a random window of an article."""
        device, size = self.sources.device, (settings.batch_size, 1)
        window, span = (torch.arange(each, device=device) for each in (settings.window, settings.span))
        if not len(usable := torch.from_numpy(np.flatnonzero(self.words >= settings.window)).to(device)):
            raise HeadwiseError(f"No training article has the {settings.window} words of the copy warm-up's window.")
        starts = torch.from_numpy(self.words - settings.window + 1).to(device)
        while True:
            rows = usable[torch.randint(len(usable), size, device=device)]
            windows = self.sources[rows, torch.randint(1 << 30, size, device=device) % starts[rows] + window]
            spans = windows.gather(1, torch.randint(settings.window - settings.span + 1, size, device=device) + span)
            yield _batch(windows, functional.pad(spans, (0, 1), value=END))


def _batch(sources: Tensor, labels: Tensor) -> Batch:
    return {"input_ids": sources.long(), "labels": labels.long(), "attention_mask": sources != PAD}


@dataclass
class Trained:
    speed: dict[str, Any]
    curve: list[dict[str, float]] = field(default_factory=list)


class Learner:
    """A model, its optimizer, and a running average of its weights."""

    def __init__(self, model: WordModel, recipe: Recipe) -> None:
        self.model, self.recipe, self.steps = model.train(), recipe, 0
        self.averaged = copy.deepcopy(model).eval().requires_grad_(False)
        self.weights, self.averages = list(model.parameters()), list(self.averaged.parameters())
        self.optimizer = build_optimizer(
            model, Training(adam_beta2=recipe.adam_beta2, weight_decay=recipe.weight_decay)
        )
        self.bf16 = model.device.type == "cuda" and gpu_has_bfloat16()

    def loss(self, network: Callable[..., Any], batch: Batch) -> Tensor:
        with torch.autocast(batch["labels"].device.type, torch.bfloat16, enabled=self.bf16):
            return network(**batch)["loss"]

    def step(self, network: Callable[..., Any], batch: Batch, time_left: float) -> Tensor:
        """`time_left` is a share of the whole."""
        self.steps += 1
        for group in self.optimizer.param_groups:
            group["lr"] = self.recipe.learning_rate * min(self.steps / self.recipe.warmup_steps, max(0.0, time_left))
        (loss := self.loss(network, batch)).backward()
        torch.nn.utils.clip_grad_norm_(self.weights, self.recipe.max_grad_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        get_ema_multi_avg_fn(1 - 1 / max(1, AVERAGED_SHARE * self.steps))(self.averages, self.weights, None)
        return loss.detach()

    @torch.no_grad()
    def validation_loss(self, corpus: DeviceCorpus) -> float:
        size = self.recipe.batch_articles
        parts = [slice(start, start + size) for start in range(0, len(corpus), size)]
        total = sum(self.loss(self.averaged, corpus.batch(part)).item() * corpus.tokens[part].sum() for part in parts)
        return float(total / corpus.tokens.sum())


def train(
    model: WordModel,
    corpus: DeviceCorpus,
    validation: DeviceCorpus,
    recipe: Recipe,
    *,
    seed: int,
    seconds: float,
    deadline: float,
    compiled: bool,
) -> Trained:
    """Leaves in `model` the average with the lowest validation loss. Compiling comes before the `seconds`."""
    learner, batches = Learner(model, recipe), corpus.shuffled(recipe.batch_articles, seed)
    network = torch.compile(model, dynamic=False) if compiled else model
    preparing = _now()
    learner.loss(network, next(batches)[1]).backward()  # compiles, and lets the libraries choose their kernels
    learner.optimizer.zero_grad()
    started = _now()
    if (allowed := deadline - started) < seconds:
        if allowed < seconds / 10:
            raise HeadwiseError("The step has no time left to train. Run it again, or raise --minutes.")
        say(f"Warning: the step has time to train for {allowed:.0f} s, not {seconds:.0f}.")
        seconds = allowed

    def time_left() -> float:
        return 1 - (time.time() - started) / seconds

    for batch in itertools.islice(corpus.copy_batches(recipe.copy_warmup), recipe.copy_warmup.steps):
        if time_left() < 1 - WARMUP_SHARE:
            break
        learner.step(model, batch, time_left())  # its shape is not worth a second compilation
    warmup_steps, curve, best, kept = learner.steps, [], math.inf, dict[str, Tensor]()
    costs = operations_per_article(model.config, corpus.words, corpus.tokens)
    articles, operations, stepping = 0, 0.0, 0.0
    for until in np.linspace(max(0.0, time_left()), 0, recipe.validations + 1)[1:]:
        losses, since = list[Tensor](), _now()
        while not losses or time_left() > until:
            rows, batch = next(batches)
            losses.append(learner.step(network, batch, time_left()))
            articles, operations = articles + len(rows), operations + costs[rows].sum()
        stepping += _now() - since
        point = {"steps": learner.steps, "seconds": time.time() - started, "epochs": articles / len(corpus)}
        point |= {
            "train_loss": torch.stack(losses).mean().item(),
            "validation_loss": learner.validation_loss(validation),
        }
        say(", ".join(f"{name} {value:.5g}" for name, value in point.items()))
        curve.append(point)
        if not math.isfinite(point["validation_loss"]):
            say("Warning: the loss is not finite, so training ends here.")
            break
        if point["validation_loss"] < best:
            best, kept = point["validation_loss"], copy.deepcopy(learner.averaged.state_dict())
    if not kept:
        raise HeadwiseError("The loss was never finite.")
    model.load_state_dict(kept)
    limit = matrix_rate(model.device.type == "cuda")
    speed = {
        "loop": "kit",
        "compiled": compiled,
        "bf16": learner.bf16,
        "articles_per_batch": recipe.batch_articles,
        "articles_per_second": articles / stepping,
        "matrix_tflops": limit / 1e12,
        "share_of_matrix_rate": operations / stepping / limit,
        "first_pass_seconds": started - preparing,
        "train_seconds": curve[-1]["seconds"],
        "training_articles": len(corpus),
        "copy_warmup_steps": warmup_steps,
        "kept_steps": next(point["steps"] for point in curve if point["validation_loss"] == best),
        "validation_loss": best,
    }
    return Trained(speed, curve)


def _now() -> float:
    """Once the device has caught up."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.time()

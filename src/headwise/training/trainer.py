"""Hugging Face's Trainer, set up for ready-made batches and for losses that weigh every token alike."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import PrinterCallback, TrainingArguments

from headwise.config import Training
from headwise.console import say
from headwise.models.devices import gpu_has_bfloat16
from headwise.models.summarizer import IGNORED
from headwise.training.batches import Batch
from headwise.training.callbacks import Pace, ProgressCallback  # noqa: F401  (released under this module's name)
from headwise.training.failures import UnfitSettings, judging_settings, writing  # noqa: F401  (likewise)
from headwise.training.losses import Loss, own_loss
from headwise.training.restoring import RestoringTrainer
from headwise.training.schedule import learning_rate
from headwise.training.sharding import UNCOUNTED_LABELS, Batches, share_out

LOSS_POINTS = 200  # about how many the training curve gets, though never more than 100 steps apart


class _OneDevice(TrainingArguments):
    """A process has one device."""

    @property
    def n_gpu(self) -> int:
        """With more, DataParallel would merge ready-made batches."""
        return min(int(super().n_gpu), 1)

    @property
    def device(self) -> torch.device:
        """Under torchrun the processor is cpu:0, onto which torch cannot load a checkpoint."""
        device: torch.device = super().device
        return torch.device("cpu") if device.type == "cpu" else device


class BatchTrainer(RestoringTrainer):
    """Each item of its data sets is a whole batch, already in order."""

    def __init__(self, *args: Any, loss: Loss = own_loss, **kwargs: Any) -> None:
        super().__init__(*args, data_collator=_only_item, compute_metrics=_loss_per_token, **kwargs)
        self.batch_loss = loss
        self.model_accepts_loss_kwargs = True  # tells Trainer that compute_loss scales for accumulation itself
        self.remove_callback(PrinterCallback)

    def get_train_dataloader(self) -> DataLoader[Batch]:
        workers, pinned = self.args.dataloader_num_workers, self.args.dataloader_pin_memory
        in_order = DataLoader(self.train_dataset, collate_fn=_only_item, num_workers=workers, pin_memory=pinned)
        return self.accelerator.prepare(in_order)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        """A step is logged, validated and then saved, so Trainer's flags tell whether it failed in saving."""
        try:
            return super().train(*args, **kwargs)
        except Exception:
            saving = self.control.should_save and not self.control.should_evaluate
            with writing(Path(self.args.output_dir)) if saving else nullcontext():
                raise

    def compute_loss(self, model: nn.Module, inputs: Batch, num_items_in_batch: Tensor | None = None, **_: Any) -> Any:
        """`num_items_in_batch` counts a step's tokens in all processes, whose gradients are then averaged."""
        tokens = (inputs["labels"] != IGNORED).sum()
        if UNCOUNTED_LABELS in inputs:
            inputs["labels"] = inputs.pop(UNCOUNTED_LABELS)
        loss = self.batch_loss(model, inputs)
        return loss if num_items_in_batch is None else loss * (tokens * self.args.world_size) / num_items_in_batch

    @torch.no_grad()
    def prediction_step(self, model: nn.Module, inputs: Batch, *_: Any, **__: Any) -> tuple[None, Tensor, Tensor]:
        """A batch's summed loss and its tokens, where Trainer expects predictions and labels."""
        inputs = send_to_device(inputs, self.args.device)
        tokens = (inputs["labels"] != IGNORED).sum()[None]
        return None, self.compute_loss(model, inputs).float() * tokens, tokens

    def _save_rng_state(self, output_dir: str) -> None:
        """Wait for every process's random state, so that trainer_state.json is a checkpoint's last file.

        Trainer has no public hook between the two. tests/test_library_insides.py notices if this one goes.
        """
        super()._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()


def _only_item(items: Sequence[Batch]) -> Batch:
    (batch,) = items
    return batch


def _loss_per_token(sums: Any) -> dict[str, float]:
    return {"loss": float(sums.predictions.sum() / sums.label_ids.sum())}


def _lacks_bfloat16() -> bool:
    if not hasattr(torch.cpu, "get_capabilities"):  # an older torch cannot tell
        return False
    return not any(present for name, present in torch.cpu.get_capabilities().items() if "bf16" in name)


def build_optimizer(model: nn.Module, settings: Training) -> torch.optim.Optimizer:
    """Its learning rate is 1, for a schedule to scale. Biases and norms do not decay."""
    groups = [
        {"params": [weight for weight in model.parameters() if (weight.ndim > 1) == decays], "weight_decay": decay}
        for decays, decay in ((True, settings.weight_decay), (False, 0.0))
    ]
    return torch.optim.AdamW(groups, lr=1.0, betas=(0.9, settings.adam_beta2), eps=1e-9, fused=True)


def build_trainer(
    model: Any,
    course: Batches,
    validation: Batches,
    settings: Training,
    data_seed: int,
    work: Path,
    loss: Loss = own_loss,
) -> BatchTrainer:
    gpu = torch.cuda.is_available()
    bf16 = settings.precision == "bfloat16" if settings.precision else gpu_has_bfloat16()
    if bf16 and gpu and not gpu_has_bfloat16():
        say("Warning: this GPU only emulates bfloat16. `precision: float32` may be much faster.")
    if bf16 and not gpu and _lacks_bfloat16():
        say("Warning: this processor has no bfloat16 instructions. `precision: float32` may be many times as fast.")
    os.environ.pop("ACCELERATE_MIXED_PRECISION", None)  # Trainer keeps an earlier training's there, and it would win
    arguments = _OneDevice(
        output_dir=str(work),
        seed=data_seed,
        max_steps=settings.total_steps,
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        average_tokens_across_devices=True,
        max_grad_norm=settings.max_grad_norm,
        use_cpu=not gpu,
        bf16=bf16,
        dataloader_num_workers=4 if gpu else 0,
        dataloader_pin_memory=gpu,
        accelerator_config={"non_blocking": gpu},
        torch_compile=settings.compile,
        eval_strategy="steps",
        eval_steps=settings.validate_every,
        save_steps=settings.validate_every,
        save_total_limit=2,
        load_best_model_at_end=True,
        metric_for_best_model="loss",
        logging_steps=max(1, min(100, settings.total_steps // LOSS_POINTS)),
        logging_nan_inf_filter=False,  # it would hide a diverged loss, and waits for the GPU at every step
        label_names=["labels"],
        remove_unused_columns=False,
        report_to=[],
        disable_tqdm=True,
    )
    course, arguments.gradient_accumulation_steps = share_out(course, settings.accumulate, arguments.world_size)
    model.to(arguments.device)
    optimizer = build_optimizer(model, settings)
    width = model.get_input_embeddings().embedding_dim
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: learning_rate(done + 1, settings, width))
    arguments.use_cache = getattr(model.config, "use_cache", False)  # Trainer 5 writes it into the model's config
    trainer = BatchTrainer(
        model, arguments, train_dataset=course, eval_dataset=validation, optimizers=(optimizer, schedule), loss=loss
    )
    if arguments.process_index:  # Trainer seeds all alike, and each would drop the same units
        torch.manual_seed(data_seed + arguments.process_index * 0x9E3779B1)
    return trainer

"""Sets up Hugging Face's Trainer for ready-made batches and for losses that weigh every token alike."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import PrinterCallback, Trainer, TrainingArguments

from headwise.config import Training
from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.models.devices import gpu_has_bfloat16
from headwise.models.summarizer import IGNORED
from headwise.training.batches import Batch
from headwise.training.failures import writing
from headwise.training.optimizers import build_optimizer, learning_rate
from headwise.training.sharding import UNCOUNTED_LABELS, Batches, share_out
from headwise.training.trainee import Loss, own_loss

LOSS_POINTS = 200  # The training curve gets about this many points, though they are never more than 100 steps apart.


class _OneDevice(TrainingArguments):
    """Under these training arguments, each process uses exactly one device."""

    @property
    def n_gpu(self) -> int:
        """With more than one, DataParallel would merge ready-made batches."""
        return min(int(super().n_gpu), 1)

    @property
    def device(self) -> torch.device:
        """Under torchrun the processor is cpu:0, onto which torch cannot load a checkpoint."""
        device: torch.device = super().device
        return torch.device("cpu") if device.type == "cpu" else device


class BatchTrainer(Trainer):
    """This Trainer's data sets hold whole batches, already in order."""

    def __init__(self, *args: Any, loss: Loss = own_loss, **kwargs: Any) -> None:
        super().__init__(*args, data_collator=_only_item, compute_metrics=_loss_per_token, **kwargs)
        self.batch_loss = loss
        self.model_accepts_loss_kwargs = True  # This tells Trainer that compute_loss scales for accumulation itself.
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
        """Return a batch's summed loss and its number of tokens, where Trainer expects predictions and labels."""
        inputs = send_to_device(inputs, self.args.device)
        tokens = (inputs["labels"] != IGNORED).sum()[None]
        return None, self.compute_loss(model, inputs).float() * tokens, tokens

    def _save_rng_state(self, output_dir: str) -> None:
        """Wait for every process's random state, so that trainer_state.json is a checkpoint's last file.

        Trainer has no public hook between the two. tests/test_library_insides.py notices if this one goes.
        """
        super()._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Any] | None = None) -> None:
        """transformers 5 saves some families, such as Mixtral, under older names that Trainer does not read back."""
        folder, model = Path(output_dir or str(self.args.output_dir)), self.accelerator.unwrap_model(self.model)
        if self.args.should_save:
            model.save_pretrained(folder, state_dict=state_dict, save_original_format=False)
            torch.save(self.args, folder / "training_args.bin")

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        """Stop if a checkpoint lacks weights, where Trainer only warns. tests/test_restoring.py notices if this goes.

        Tied weights are one tensor, which is stored under one of its names. A fixed table need not be stored.
        """
        model: Any = self.model
        tensors, missing = model.state_dict(keep_vars=True), set(load_result.missing_keys)
        restored = {tensor.data_ptr() for name, tensor in tensors.items() if name not in missing}
        unsaved = set(model._keys_to_ignore_on_save or ())
        if lost := sorted(name for name in missing - unsaved if tensors[name].data_ptr() not in restored):
            raise HeadwiseError(
                f"A checkpoint in {self.args.output_dir} lacks {len(lost)} of the model's weights, such as {lost[0]}. "
                "Delete that folder to train from the start."
            )


def _only_item(items: Sequence[Batch]) -> Batch:
    (batch,) = items
    return batch


def _loss_per_token(sums: Any) -> dict[str, float]:
    return {"loss": float(sums.predictions.sum() / sums.label_ids.sum())}


def _lacks_bfloat16() -> bool:
    if not hasattr(torch.cpu, "get_capabilities"):  # An older torch cannot tell.
        return False
    return not any(present for name, present in torch.cpu.get_capabilities().items() if "bf16" in name)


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
    os.environ.pop("ACCELERATE_MIXED_PRECISION", None)  # Trainer leaves an earlier training's precision there.
    if gpu and settings.compile:  # Batches differ in shape, so compile for any shape from the start.
        os.environ.setdefault("ACCELERATE_DYNAMO_USE_DYNAMIC", "true")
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
        dataloader_persistent_workers=gpu,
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
        logging_nan_inf_filter=False,  # It would hide a diverged loss, and waits for the GPU at every step.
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
    arguments.use_cache = getattr(model.config, "use_cache", False)  # Trainer 5 writes it into the model's config.
    trainer = BatchTrainer(
        model, arguments, train_dataset=course, eval_dataset=validation, optimizers=(optimizer, schedule), loss=loss
    )
    if arguments.process_index:  # Trainer seeds all alike, and each would drop the same units.
        torch.manual_seed(data_seed + arguments.process_index * 0x9E3779B1)
    return trainer

"""Which of Trainer's checkpoints a stopped training can go on from."""

import shutil
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open

from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.files import read_json, write_json
from headwise.models.loading import TRAINING_FILE


def checkpoint_step(folder: str | Path) -> int:
    return int(Path(folder).name.removeprefix("checkpoint-"))


def last_whole_checkpoint(work: Path, processes: int, kept: Mapping[int, Path] | None = None) -> str | None:
    """Later checkpoints, which are cut off or rest on one that is, are deleted.

    `kept` has the folders of the weights that are kept along the way, by step. Those before a checkpoint must be whole.
    """
    for folder in sorted(work.glob("checkpoint-*"), key=checkpoint_step, reverse=True):
        passed = (each for step, each in (kept or {}).items() if step <= checkpoint_step(folder))
        if damaged := _damage(folder) or _damage(_best_so_far(folder)) or _damage_of_kept(passed):
            say(f"{damaged} is missing or cut off, so training cannot resume at step {checkpoint_step(folder)}.")
            shutil.rmtree(folder)
            continue
        say(f"Resuming at step {checkpoint_step(folder)}.")
        if (before := len(list(folder.glob("rng_state*.pth")))) != processes:
            say(f"It was saved by {before} processes, not {processes}: the batches stay, and dropout is drawn anew.")
        _follow_a_move(folder)
        return str(folder)
    return None


def _follow_a_move(folder: Path) -> None:
    """Trainer stores the best checkpoint's whole path, which is wrong once the study's folder has been moved."""
    state = folder / "trainer_state.json"
    write_json(
        moved := state.with_suffix(".new"), read_json(state) | {"best_model_checkpoint": str(_best_so_far(folder))}
    )
    moved.replace(state)


def _best_so_far(folder: Path) -> Path:
    """Trainer returns to this one at the end, and would keep the last weights if it were gone."""
    return folder.with_name(Path(read_json(folder / "trainer_state.json")["best_model_checkpoint"]).name)


def _damage(folder: Path) -> Path | None:
    """The first file that cannot be read to its end."""
    files = [folder / name for name in ("trainer_state.json", "optimizer.pt", "scheduler.pt")]
    for pattern, usual in (("*.safetensors", "model.safetensors"), ("rng_state*.pth", "rng_state.pth")):
        files += sorted(folder.glob(pattern)) or [folder / usual]
    return next((file for file in files if not _is_whole(file)), None)


def _damage_of_kept(folders: Iterable[Path]) -> Path | None:
    for folder in folders:
        weights = sorted(folder.glob("*.safetensors")) or [folder / "model.safetensors"]
        if damaged := next((file for file in (*weights, folder / TRAINING_FILE) if not _is_whole(file)), None):
            return damaged
    return None


def _is_whole(file: Path) -> bool:
    try:
        if file.suffix == ".json":
            return bool(read_json(file))
        if file.suffix == ".safetensors":
            with safe_open(file, "pt"):  # it checks the file's length against its header
                return True
        with zipfile.ZipFile(file) as archive:
            return archive.testzip() is None
    except (HeadwiseError, OSError, SafetensorError, zipfile.BadZipFile):
        return False

"""Where a training's checkpoints are: `checkpoint-N` folders, or a hub model's revisions."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from headwise.config import Loading
from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.files import read_json
from headwise.jobs.timeline.revisions import download, revisions_by_step
from headwise.models.checkpoint_files import read_object
from headwise.models.loading import OWN_TYPES, TRAINING_FILE, load_model, read_config, stored_loading
from headwise.models.summarizer import Summarizer
from headwise.results.ownership import listing
from headwise.results.stored import read_curves

MOST_REVISIONS = 50  # without a choice of steps: each is a download of the whole model
_FOLDER = re.compile(r"checkpoint-([0-9]{1,15})")
_LOSSES = {"loss": "train_loss", "eval_loss": "validation_loss"}


@dataclass(frozen=True)
class Checkpoint:
    step: int
    name: str  # a folder or a hub name
    revision: str | None = None
    loading: Loading = Loading()

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name

    def load(self) -> Summarizer:
        return load_model(download(self.name, self.revision) if self.revision else self.name, self.loading)


@dataclass(frozen=True)
class Series:
    """One training's checkpoints, by rising step."""

    source: str
    checkpoints: Sequence[Checkpoint]
    curves: pd.DataFrame  # the losses that training logged: step, curve, value
    base: str | None = None  # the model that was fine-tuned, if that is known


def open_series(
    source: str | Path,
    loading: Loading,
    *,
    base: str | Path | None = None,
    steps: Sequence[int] = (),
    revisions: Sequence[str] = (),
) -> Series:
    """Whatever can be refused without loading a model is refused here."""
    if local := Path(source).exists():
        if revisions:
            raise HeadwiseError(f"--revision is for a hub model, and {source} is a folder. Choose with --step.")
        found = _folders(Path(source), loading)
    else:
        found = [Checkpoint(step, str(source), name, loading) for step, name in revisions_by_step(source, revisions)]
        if len(found) > MOST_REVISIONS and not steps and not revisions:
            raise HeadwiseError(
                f"{source} has {len(found)} revisions, from step {found[0].step} to {found[-1].step}, and each is a "
                "download of the whole model. Choose some with --step or --revision."
            )
    if twice := [step for step, count in Counter(each.step for each in found).items() if count > 1]:
        names = " and ".join(str(each) for each in found if each.step == twice[0])
        raise HeadwiseError(f"{names} are both step {twice[0]}. A timeline takes one checkpoint for each step.")
    last = _chosen(found, [step for step in steps if step], source)[-1]
    start = _start(found[0], last, base, local)
    found = _chosen([start, *found] if start else found, [0, *steps] if base and steps else steps, source)
    if len(found) < 2:
        raise HeadwiseError(
            f"A timeline needs two checkpoints or more, and {source} gives only step {last.step}. Trainer keeps them "
            "all without save_total_limit, and --base adds the model that was fine-tuned as step 0."
        )
    if local:
        found = [each if each is start else _with_tokenizer(each, base) for each in found]
        found = [_like(each, found[-1]) if each is start else each for each in found]
    named = str(base) if base else start.name if start else _recorded_base(last)
    return Series(str(source), found, _curves(Path(source), last), named)


def _folders(folder: Path, loading: Loading) -> list[Checkpoint]:
    inside = sorted(each for each in folder.glob("checkpoint*") if each.is_dir())
    steps = {each: int(match[1]) for each in inside if (match := _FOLDER.fullmatch(each.name))}
    if not steps:
        advice = (
            "Name the folder above it." if _FOLDER.fullmatch(folder.name) else "In a study, set training.keep_every."
        )
        raise HeadwiseError(f"{folder} holds no checkpoint-N folders, as Trainer writes them. {advice}")
    if others := [each.name for each in inside if each not in steps]:
        say(f"Warning: left out of the timeline, since their names give no step: {listing(others)}.")
    return [Checkpoint(steps[each], each.as_posix(), None, loading) for each in sorted(steps, key=steps.__getitem__)]


def _chosen(found: Sequence[Checkpoint], steps: Sequence[int], source: object) -> list[Checkpoint]:
    if absent := sorted(set(steps) - {each.step for each in found}):
        known = listing([str(each.step) for each in found], 30)
        raise HeadwiseError(f"{source} has no checkpoint of step {absent[0]}. Its steps: {known}.")
    return [each for each in found if not steps or each.step in steps]


def _start(first: Checkpoint, last: Checkpoint, base: str | Path | None, local: bool) -> Checkpoint | None:
    """The base model as step 0, if that step is missing. An adapter names its own."""
    if base is not None:
        if first.step == 0:
            raise HeadwiseError(f"{first} is step 0 already. Leave --base out.")
        read_config(base)
        return Checkpoint(0, str(base), None, first.loading)
    if first.step and local and (config := read_config(last.name))["base"]:
        return Checkpoint(0, config["base"], config["revision"], first.loading)
    return None


def _with_tokenizer(checkpoint: Checkpoint, base: str | Path | None) -> Checkpoint:
    if (config := read_config(checkpoint.name))["model_type"] in OWN_TYPES:
        return checkpoint
    from headwise.models.hub.checkpoints import tokenizer_source

    tuned_from = config["base"] or (None if base is None else str(base))
    source = tokenizer_source(checkpoint.name, checkpoint.loading.tokenizer, tuned_from)
    return replace(checkpoint, loading=checkpoint.loading.model_copy(update={"tokenizer": source}))


def _like(start: Checkpoint, tuned: Checkpoint) -> Checkpoint:
    """Training began with the fine-tuned model's prompt and tokenizer."""
    return replace(start, loading=stored_loading(tuned.name, tuned.loading))


def _recorded_base(checkpoint: Checkpoint) -> str | None:
    record = Path(checkpoint.name) / TRAINING_FILE
    settings = read_object(record).get("settings") if record.is_file() else None
    return settings.get("checkpoint") if isinstance(settings, dict) else None


def _curves(folder: Path, last: Checkpoint) -> pd.DataFrame:
    """From a study's curves.csv, or from the log in Trainer's last checkpoint."""
    columns = ["step", "curve", "value"]
    if (folder / TRAINING_FILE).is_file() and (own := folder / "curves.csv").is_file():
        curves = read_curves(own)[columns]
        return curves[curves["curve"].isin(list(_LOSSES.values()))]
    state = Path(last.name) / "trainer_state.json"
    try:
        history = read_json(state)["log_history"] if state.is_file() else []
        rows = [
            (int(log["step"]), name, float(log[key])) for log in history for key, name in _LOSSES.items() if key in log
        ]
    except (KeyError, TypeError, ValueError, OverflowError):
        raise HeadwiseError(f"{state} has no log_history as Trainer writes it. Restore it, or delete it.") from None
    return pd.DataFrame(rows, columns=columns).astype({"step": int, "value": float})

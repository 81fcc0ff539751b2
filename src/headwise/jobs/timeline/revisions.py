"""A hub model's revisions as checkpoints, such as Pythia's `step1000`."""

import re
from collections.abc import Sequence
from pathlib import Path

from headwise.errors import HeadwiseError

_STEP = re.compile(r"(?:step|checkpoint)[-_]?([0-9]{1,15})(?![0-9.]*[kKmM](?![a-z]))(?![0-9])")
_GIVEN = re.compile(r"(.+)=([0-9]{1,15})")
_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.jinja", "model*.safetensors", "adapter_model.safetensors"]


def revisions_by_step(model: str | Path, asked: Sequence[str]) -> list[tuple[int, str]]:
    """Those asked for, each as NAME or NAME=STEP. By default every branch and tag whose name gives a step."""
    if asked:
        return sorted(map(_stepped, asked))
    from huggingface_hub import list_repo_refs

    try:
        refs = list_repo_refs(str(model))
    except Exception as error:  # the hub's client and its HTTP library each have errors of their own
        raise HeadwiseError(
            f"{model} is no folder, and the hub did not list its revisions: {_reason(error)} "
            "Correct the path, or name revisions with --revision."
        ) from None
    names = {ref.name for ref in (*refs.branches, *refs.tags)}
    if not (found := sorted((int(match[1]), name) for name in names if (match := _STEP.search(name)))):
        raise HeadwiseError(
            f"No revision of {model} names a step, as step1000 does. Give each as --revision NAME=STEP."
        )
    return found


def _stepped(revision: str) -> tuple[int, str]:
    if given := _GIVEN.fullmatch(revision):
        return int(given[2]), given[1]
    if not (match := _STEP.search(revision)):
        raise HeadwiseError(f"The revision {revision} does not say its step in digits. Give it as {revision}=STEP.")
    return int(match[1]), revision


def download(model: str, revision: str) -> Path:
    """Its folder in the hub's cache, without the optimizer's state or a second copy of the weights."""
    from huggingface_hub import snapshot_download

    def fetch(patterns: list[str]) -> Path:
        return Path(snapshot_download(model, revision=revision, allow_patterns=patterns, ignore_patterns="*/*"))

    try:
        folder = fetch(_FILES)
        return folder if any(folder.glob("*.safetensors")) else fetch(["pytorch_model*.bin", "adapter_model.bin"])
    except Exception as error:
        raise HeadwiseError(f"The hub did not deliver {model} at the revision {revision}: {_reason(error)}") from None


def _reason(error: Exception) -> str:
    return str(error).strip().split("\n")[0].rstrip(".") + "."
